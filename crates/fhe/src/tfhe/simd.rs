//! The choice of vector instructions, and the small helpers that the kernels share.

use bytemuck::{Pod, Zeroable};
use pulp::{Simd, WithSimd};

use crate::{Error, Result};

/// An instruction set. A prepared key is laid out for the one it was made with.
#[derive(Clone, Copy, Debug)]
pub enum Isa {
    Detected(pulp::Arch),
    /// Emulated vectors of this many doubles, so that any machine tests every layout.
    #[cfg(test)]
    Emulated(usize),
}

impl Isa {
    pub fn detect() -> Self {
        Self::Detected(pulp::Arch::new())
    }

    pub(super) fn run<Op: WithSimd>(self, op: Op) -> Op::Output {
        match self {
            Self::Detected(arch) => arch.dispatch(op),
            #[cfg(test)]
            Self::Emulated(lanes) => match lanes {
                2 => pulp::Scalar128b.vectorize(op),
                8 => pulp::Scalar512b.vectorize(op),
                _ => pulp::Scalar.vectorize(op),
            },
        }
    }

    /// Doubles in a vector.
    pub(super) fn lanes(self) -> usize {
        struct Lanes;
        impl WithSimd for Lanes {
            type Output = usize;
            fn with_simd<S: Simd>(self, _: S) -> usize {
                S::F64_LANES
            }
        }
        self.run(Lanes)
    }
}

/// A cache line, which is also the widest vector.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
struct Line([u8; 64]);

/// Zeroed memory that can be viewed as vectors of any width.
pub(super) struct Aligned(Vec<Line>);

impl Aligned {
    pub fn zeroed<T>(length: usize) -> Result<Self> {
        let bytes = length * size_of::<T>();
        let lines = bytemuck::try_zeroed_vec(bytes.div_ceil(size_of::<Line>()));
        lines.map(Self).map_err(|()| Error::OutOfMemory(bytes))
    }

    #[inline(always)]
    pub fn view<T: Pod>(&self) -> &[T] {
        bytemuck::cast_slice(&self.0)
    }

    #[inline(always)]
    pub fn view_mut<T: Pod>(&mut self) -> &mut [T] {
        bytemuck::cast_slice_mut(&mut self.0)
    }
}

/// A vector of complex numbers: the real parts, then the imaginary ones.
pub(super) type Complex<S> = [<S as Simd>::f64s; 2];

#[inline(always)]
pub(super) fn splat<S: Simd>(s: S, [re, im]: [f64; 2]) -> Complex<S> {
    [s.splat_f64s(re), s.splat_f64s(im)]
}

#[inline(always)]
pub(super) fn add<S: Simd>(s: S, a: Complex<S>, b: Complex<S>) -> Complex<S> {
    [s.add_f64s(a[0], b[0]), s.add_f64s(a[1], b[1])]
}

#[inline(always)]
pub(super) fn sub<S: Simd>(s: S, a: Complex<S>, b: Complex<S>) -> Complex<S> {
    [s.sub_f64s(a[0], b[0]), s.sub_f64s(a[1], b[1])]
}

#[inline(always)]
pub(super) fn mul<S: Simd>(s: S, a: Complex<S>, b: Complex<S>) -> Complex<S> {
    [
        s.negate_mul_add_e_f64s(a[1], b[1], s.mul_f64s(a[0], b[0])),
        s.mul_add_e_f64s(a[1], b[0], s.mul_f64s(a[0], b[1])),
    ]
}

/// `a` times the conjugate of `b`.
#[inline(always)]
pub(super) fn mul_conjugate<S: Simd>(s: S, a: Complex<S>, b: Complex<S>) -> Complex<S> {
    [
        s.mul_add_e_f64s(a[1], b[1], s.mul_f64s(a[0], b[0])),
        s.negate_mul_add_e_f64s(a[0], b[1], s.mul_f64s(a[1], b[0])),
    ]
}

#[inline(always)]
pub(super) fn mul_add<S: Simd>(s: S, a: Complex<S>, b: Complex<S>, c: Complex<S>) -> Complex<S> {
    [
        s.negate_mul_add_e_f64s(a[1], b[1], s.mul_add_e_f64s(a[0], b[0], c[0])),
        s.mul_add_e_f64s(a[1], b[0], s.mul_add_e_f64s(a[0], b[1], c[1])),
    ]
}

/// Adding this pushes a double's fraction out of its mantissa. Good below 2^51.
const ROUNDER: f64 = (3u64 << 51) as f64;

/// The integer nearest to `x * factor`.
#[inline(always)]
pub(super) fn round_product<S: Simd>(s: S, x: S::f64s, factor: S::f64s) -> S::f64s {
    let rounder = s.splat_f64s(ROUNDER);
    s.sub_f64s(s.mul_add_e_f64s(x, factor, rounder), rounder)
}

/// `x` modulo 1, from -1/2 to 1/2.
#[inline(always)]
pub(super) fn wrap<S: Simd>(s: S, x: S::f64s) -> S::f64s {
    let rounder = s.splat_f64s(ROUNDER);
    s.sub_f64s(x, s.sub_f64s(s.add_f64s(x, rounder), rounder))
}

/// Transposes the real parts, and the imaginary parts, of as many vectors as there are lanes.
#[inline(always)]
pub(super) fn transpose<S: Simd>(vectors: &mut [Complex<S>]) {
    let lanes = S::F64_LANES;
    let cells: &mut [f64] = bytemuck::cast_slice_mut(&mut vectors[..lanes]);
    for part in 0..2 {
        for row in 0..lanes {
            for column in 0..row {
                cells.swap((2 * row + part) * lanes + column, (2 * column + part) * lanes + row);
            }
        }
    }
}
