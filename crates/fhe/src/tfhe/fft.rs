//! The negacyclic Fourier transform.
//!
//! A real polynomial modulo X^N + 1 is a complex one modulo X^(N/2) - i, with the upper half as
//! its imaginary part. Each pass splits a modulus X^(rm) - w^r into the r moduli X^m - w u, for the
//! r-th roots of unity u. That needs no twist, and one set of twiddles serves a whole block.
//! When a block is down to one vector, a transpose lets the last split work across vectors too.
//! The spectrum stays in whatever order that leaves, as products don't mind.

use std::f64::consts::{FRAC_1_SQRT_2, TAU};

use bytemuck::Zeroable;
use pulp::Simd;

use super::simd::{Aligned, Complex, add, mul, mul_conjugate, splat, sub, transpose};
use crate::Result;

type Scalar = [f64; 2];

pub(super) struct Fft {
    /// The twiddle of a first pass of radix 2, where the number of halvings is odd.
    halving: Option<Scalar>,
    /// For each pass of radix 4, for each block: w, w^2 and w^3.
    passes: Vec<Vec<[Scalar; 3]>>,
    /// For each transposed group: the powers of w from 1 to lanes - 1, a block to a lane.
    leaves: Aligned,
}

/// The point of the unit circle at `turns`, a dyadic fraction, by way of the first octant so that
/// the rounding of 2 pi isn't magnified.
fn unit(turns: f64) -> Scalar {
    let quarters = (4.0 * turns).round();
    let (sin, cos) = (TAU * (turns - quarters / 4.0)).sin_cos();
    [[cos, sin], [-sin, cos], [-cos, -sin], [sin, -cos]][quarters as usize % 4]
}

fn split(blocks: &[f64], radix: usize) -> Vec<f64> {
    let children = |&turns: &f64| (0..radix).map(move |u| (turns + u as f64) / radix as f64);
    blocks.iter().flat_map(children).collect()
}

impl Fft {
    pub fn new(polynomial_size: usize, lanes: usize) -> Result<Self> {
        let vectors = polynomial_size / 2 / lanes;
        let mut blocks = vec![0.25];
        let halving = (vectors.ilog2() % 2 == 1).then(|| {
            blocks = split(&blocks, 2);
            unit(0.125)
        });
        let mut passes = Vec::new();
        while blocks.len() < vectors {
            let powers = |&turns: &f64| [1.0, 2.0, 3.0].map(|power| unit(turns * power / 4.0));
            passes.push(blocks.iter().map(powers).collect());
            blocks = split(&blocks, 4);
        }
        let mut leaves = Aligned::zeroed::<Scalar>(vectors * (lanes - 1))?;
        let mut cells = leaves.view_mut::<f64>().iter_mut();
        for group in blocks.chunks(lanes) {
            for (power, part) in (1..lanes).flat_map(|power| [(power, 0), (power, 1)]) {
                for (turns, cell) in group.iter().zip(&mut cells) {
                    *cell = unit(turns * power as f64 / lanes as f64)[part];
                }
            }
        }
        Ok(Self { halving, passes, leaves })
    }

    #[inline(always)]
    pub fn forward<S: Simd>(&self, s: S, data: &mut [Complex<S>]) {
        if let Some(twiddle) = self.halving {
            halve::<S, false>(s, data, twiddle);
        }
        for twiddles in &self.passes[..self.passes.len() - 1] {
            quarter::<S, false>(s, data, twiddles);
        }
        self.finish::<S, false>(s, data);
    }

    /// Undoes `forward`, but for a factor of N/2.
    #[inline(always)]
    pub fn inverse<S: Simd>(&self, s: S, data: &mut [Complex<S>]) {
        self.finish::<S, true>(s, data);
        for twiddles in self.passes[..self.passes.len() - 1].iter().rev() {
            quarter::<S, true>(s, data, twiddles);
        }
        if let Some(twiddle) = self.halving {
            halve::<S, true>(s, data, twiddle);
        }
    }

    /// The last pass across vectors and the pass within them, in one trip through the registers.
    #[inline(always)]
    fn finish<S: Simd, const INVERSE: bool>(&self, s: S, data: &mut [Complex<S>]) {
        let lanes = S::F64_LANES;
        let span = lanes.max(4);
        let twiddles = self.passes[self.passes.len() - 1].chunks_exact(span / 4);
        let leaves = self.leaves.view::<Complex<S>>();
        let leaves_per_span = span / lanes * (lanes - 1);
        for (i, (block, twiddles)) in data.chunks_exact_mut(span).zip(twiddles).enumerate() {
            let leaves = &leaves[i * leaves_per_span..][..leaves_per_span];
            let mut registers = [Complex::<S>::zeroed(); 8];
            let x = &mut registers[..span];
            x.copy_from_slice(block);
            if INVERSE {
                within_vectors::<S, true>(s, x, leaves);
            }
            for (x, w) in x.as_chunks_mut::<4>().0.iter_mut().zip(twiddles) {
                *x = radix4::<S, INVERSE>(s, *x, [splat(s, w[0]), splat(s, w[1]), splat(s, w[2])]);
            }
            if !INVERSE {
                within_vectors::<S, false>(s, x, leaves);
            }
            block.copy_from_slice(x);
        }
    }
}

#[inline(always)]
fn halve<S: Simd, const INVERSE: bool>(s: S, data: &mut [Complex<S>], twiddle: Scalar) {
    let (low, high) = data.split_at_mut(data.len() / 2);
    let w = splat(s, twiddle);
    for (a, b) in low.iter_mut().zip(high) {
        [*a, *b] = radix2::<S, INVERSE>(s, [*a, *b], w);
    }
}

#[inline(always)]
fn quarter<S: Simd, const INVERSE: bool>(s: S, data: &mut [Complex<S>], twiddles: &[[Scalar; 3]]) {
    let size = data.len() >> twiddles.len().trailing_zeros();
    for (block, w) in data.chunks_exact_mut(size).zip(twiddles) {
        let w = [splat(s, w[0]), splat(s, w[1]), splat(s, w[2])];
        let (a, rest) = block.split_at_mut(size / 4);
        let (b, rest) = rest.split_at_mut(size / 4);
        let (c, d) = rest.split_at_mut(size / 4);
        for (((a, b), c), d) in a.iter_mut().zip(b).zip(c).zip(d) {
            [*a, *b, *c, *d] = radix4::<S, INVERSE>(s, [*a, *b, *c, *d], w);
        }
    }
}

#[inline(always)]
fn within_vectors<S: Simd, const INVERSE: bool>(s: S, x: &mut [Complex<S>], w: &[Complex<S>]) {
    let lanes = S::F64_LANES;
    for (group, x) in x.chunks_exact_mut(lanes).enumerate() {
        if !INVERSE {
            transpose::<S>(x);
        }
        match x {
            [a, b] => [*a, *b] = radix2::<S, INVERSE>(s, [*a, *b], w[group]),
            [a, b, c, d] => {
                [*a, *b, *c, *d] = radix4::<S, INVERSE>(s, [*a, *b, *c, *d], [w[0], w[1], w[2]]);
            }
            [_, _, _, _, _, _, _, _] => radix8::<S, INVERSE>(s, x, w),
            _ => {}
        }
        if INVERSE {
            transpose::<S>(x);
        }
    }
}

#[inline(always)]
fn radix2<S: Simd, const INVERSE: bool>(
    s: S,
    [a, b]: [Complex<S>; 2],
    w: Complex<S>,
) -> [Complex<S>; 2] {
    if INVERSE {
        [add(s, a, b), mul_conjugate(s, sub(s, a, b), w)]
    } else {
        let b = mul(s, b, w);
        [add(s, a, b), sub(s, a, b)]
    }
}

#[inline(always)]
fn dft4<S: Simd, const INVERSE: bool>(s: S, [a, b, c, d]: [Complex<S>; 4]) -> [Complex<S>; 4] {
    let (even, odd) = (add(s, a, c), add(s, b, d));
    let (p, q) = (sub(s, a, c), sub(s, b, d));
    let plus = [s.sub_f64s(p[0], q[1]), s.add_f64s(p[1], q[0])];
    let minus = [s.add_f64s(p[0], q[1]), s.sub_f64s(p[1], q[0])];
    let (second, fourth) = if INVERSE { (minus, plus) } else { (plus, minus) };
    [add(s, even, odd), second, sub(s, even, odd), fourth]
}

#[inline(always)]
fn radix4<S: Simd, const INVERSE: bool>(
    s: S,
    x: [Complex<S>; 4],
    w: [Complex<S>; 3],
) -> [Complex<S>; 4] {
    if INVERSE {
        let [a, b, c, d] = dft4::<S, true>(s, x);
        [a, mul_conjugate(s, b, w[0]), mul_conjugate(s, c, w[1]), mul_conjugate(s, d, w[2])]
    } else {
        dft4::<S, false>(s, [x[0], mul(s, x[1], w[0]), mul(s, x[2], w[1]), mul(s, x[3], w[2])])
    }
}

#[inline(always)]
fn radix8<S: Simd, const INVERSE: bool>(s: S, x: &mut [Complex<S>], w: &[Complex<S>]) {
    let h = FRAC_1_SQRT_2;
    let eighths = [splat(s, [h, h]), splat(s, [0.0, 1.0]), splat(s, [-h, h])];
    if INVERSE {
        let even = dft4::<S, true>(s, [x[0], x[1], x[2], x[3]]);
        let odd = radix4::<S, true>(s, [x[4], x[5], x[6], x[7]], eighths);
        for i in 0..4 {
            [x[i], x[i + 4]] = [add(s, even[i], odd[i]), sub(s, even[i], odd[i])];
        }
        for i in 1..8 {
            x[i] = mul_conjugate(s, x[i], w[i - 1]);
        }
    } else {
        for i in 1..8 {
            x[i] = mul(s, x[i], w[i - 1]);
        }
        for i in 0..4 {
            [x[i], x[i + 4]] = [add(s, x[i], x[i + 4]), sub(s, x[i], x[i + 4])];
        }
        let even = dft4::<S, false>(s, [x[0], x[1], x[2], x[3]]);
        let odd = radix4::<S, false>(s, [x[4], x[5], x[6], x[7]], eighths);
        x[..4].copy_from_slice(&even);
        x[4..].copy_from_slice(&odd);
    }
}
