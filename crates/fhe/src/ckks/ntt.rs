//! The negacyclic number-theoretic transform, with Harvey's lazy butterflies.
//!
//! The last stages pair values that lie within one vector. So the data is transposed before them,
//! and stays so: every loop then runs over long contiguous rows, in any width of vector.

use super::modulus::{Factor, Modulus, below};
use super::vectorized;

/// The rows after the transposition.
pub const ROWS: usize = 32;
pub const SMALLEST_DEGREE: usize = 2 * ROWS;

/// Roots of unity in the order of their use. Two lists vectorize better than one of pairs.
struct Roots {
    values: Vec<u32>,
    quotients: Vec<u32>,
}

pub struct Transform {
    pub modulus: Modulus,
    forward: Roots,
    backward: Roots,
    inverse_degree: u32,
}

fn reversed(index: usize, degree: usize) -> usize {
    index.reverse_bits() >> (usize::BITS - degree.ilog2())
}

/// A transformed polynomial's word at `place` is its value at this power of the root.
pub fn exponent_at(place: usize, degree: usize) -> usize {
    let width = degree / ROWS;
    2 * reversed(place % width * ROWS + place / width, degree) + 1
}

#[inline(always)]
fn transpose<const HEIGHT: usize>(columns: &[u32], rows: &mut [u32]) {
    let columns = columns.as_chunks::<HEIGHT>().0;
    for (row, out) in rows.chunks_exact_mut(columns.len()).enumerate() {
        out.iter_mut().zip(columns).for_each(|(out, column)| *out = column[row % HEIGHT]);
    }
}

impl Roots {
    fn new(modulus: Modulus, root: u32, degree: usize) -> Self {
        let powers: Vec<_> =
            std::iter::successors(Some(1), |&x| Some(modulus.mul(x, root))).take(degree).collect();
        let width = degree / ROWS;
        // A stage of `blocks` blocks has the roots from that index on.
        let value = |index: usize| {
            let blocks = 1 << index.max(1).ilog2();
            let (row, column) = ((index.max(1) - blocks) / width, index % width);
            let source =
                if index < width { index } else { blocks + column * (blocks / width) + row };
            powers[reversed(source, degree)]
        };
        let values: Vec<_> = (0..degree).map(value).collect();
        Self { quotients: values.iter().map(|&x| modulus.factor(x).quotient).collect(), values }
    }

    /// A stage before the transposition: each block has one root.
    #[inline(always)]
    fn wide_stage(
        &self,
        data: &mut [u32],
        blocks: usize,
        butterfly: impl Fn(u32, u32, Factor) -> (u32, u32),
    ) {
        let half = data.len() / blocks / 2;
        for (index, block) in (blocks..).zip(data.chunks_exact_mut(2 * half)) {
            let root = Factor { value: self.values[index], quotient: self.quotients[index] };
            let (low, high) = block.split_at_mut(half);
            for (x, y) in low.iter_mut().zip(high) {
                (*x, *y) = butterfly(*x, *y, root);
            }
        }
    }

    /// A stage after it: each column has its own.
    #[inline(always)]
    fn narrow_stage(
        &self,
        data: &mut [u32],
        blocks: usize,
        butterfly: impl Fn(u32, u32, Factor) -> (u32, u32),
    ) {
        let width = self.values.len() / ROWS;
        let half = data.len() / (blocks / width) / 2;
        for (first, group) in (blocks..).step_by(width).zip(data.chunks_exact_mut(2 * half)) {
            let (values, quotients) =
                (&self.values[first..][..width], &self.quotients[first..][..width]);
            let (low, high) = group.split_at_mut(half);
            for (low, high) in low.chunks_exact_mut(width).zip(high.chunks_exact_mut(width)) {
                for (((x, y), &value), &quotient) in
                    low.iter_mut().zip(high).zip(values).zip(quotients)
                {
                    (*x, *y) = butterfly(*x, *y, Factor { value, quotient });
                }
            }
        }
    }
}

impl Transform {
    /// The prime is 1 modulo twice the degree. The root is fixed by the prime, as files rely on it.
    pub fn new(prime: u32, degree: usize) -> Self {
        let modulus = Modulus::new(prime);
        let non_residue =
            (2..prime).find(|&x| modulus.power(x, prime / 2) == prime - 1).unwrap_or(1);
        let root = modulus.power(non_residue, prime / (2 * degree as u32));
        Self {
            modulus,
            forward: Roots::new(modulus, root, degree),
            backward: Roots::new(modulus, modulus.inverse(root), degree),
            inverse_degree: modulus.inverse(degree as u32),
        }
    }

    /// Uses up `coefficients`. Those of a polynomial in X^g give every g-th row.
    #[inline(never)]
    pub fn forward(&self, coefficients: &mut [u32], out: &mut [u32]) {
        let (modulus, twice) = (self.modulus, 2 * self.modulus.prime);
        let width = self.forward.values.len() / ROWS;
        let rows = out.len() / width;
        let butterfly = |x: u32, y: u32, root| {
            let (x, y) = (below(x, twice), modulus.times_lazily(y, root));
            (x.wrapping_add(y), x.wrapping_add(twice).wrapping_sub(y))
        };
        vectorized(
            #[inline(always)]
            || {
                for stage in 0..width.ilog2() {
                    self.forward.wide_stage(coefficients, 1 << stage, butterfly);
                }
                match rows {
                    ROWS => transpose::<ROWS>(coefficients, out),
                    16 => transpose::<16>(coefficients, out),
                    8 => transpose::<8>(coefficients, out),
                    4 => transpose::<4>(coefficients, out),
                    2 => transpose::<2>(coefficients, out),
                    _ => out.copy_from_slice(coefficients),
                }
                for stage in 0..rows.ilog2() {
                    self.forward.narrow_stage(out, width << stage, butterfly);
                }
                out.iter_mut().for_each(|x| *x = below(below(*x, twice), modulus.prime));
            },
        );
    }

    /// Uses up `values`.
    pub fn backward(&self, values: &mut [u32], out: &mut [u32]) {
        self.backward_times(values, 1, out);
    }

    #[inline(never)]
    pub fn backward_times(&self, values: &mut [u32], factor: u32, out: &mut [u32]) {
        let factor = self.modulus.factor(self.modulus.mul(factor, self.inverse_degree));
        let (modulus, twice, width) = (self.modulus, 2 * self.modulus.prime, out.len() / ROWS);
        let butterfly = |x: u32, y: u32, root| {
            (
                below(x.wrapping_add(y), twice),
                modulus.times_lazily(x.wrapping_add(twice).wrapping_sub(y), root),
            )
        };
        vectorized(
            #[inline(always)]
            || {
                for stage in (0..ROWS.ilog2()).rev() {
                    self.backward.narrow_stage(values, width << stage, butterfly);
                }
                for (row, values) in values.chunks_exact(width).enumerate() {
                    out.as_chunks_mut::<ROWS>()
                        .0
                        .iter_mut()
                        .zip(values)
                        .for_each(|(column, &x)| column[row % ROWS] = x);
                }
                for stage in (0..width.ilog2()).rev() {
                    self.backward.wide_stage(out, 1 << stage, butterfly);
                }
                out.iter_mut().for_each(|x| *x = modulus.times(*x, factor));
            },
        );
    }
}
