//! Operations on any run of the ring's primes, from which the caller builds deep circuits.
//!
//! An operand is `[prime][part][word]`: a plaintext has one part, a ciphertext two and a product
//! three. With the special primes listed first, every modulus that a circuit needs is such a run.
//! `tests/packed/test_limbs.py` checks them against big integers.

mod arithmetic;
mod convert;
mod keys;
mod sums;

use super::Ring;
use super::ntt::{ROWS, Transform};
use crate::Result;
use crate::error::require;

pub use keys::Switch;

const MOST_PARTS: usize = 3;

/// A polynomial in X^g has only N/g different words, and an operand may hold just those.
pub struct Limbs<Words> {
    pub words: Words,
    pub shape: [usize; 3],
}

pub type Input<'a> = Limbs<&'a [u32]>;
pub type Output<'a> = Limbs<&'a mut [u32]>;

impl<Words: AsRef<[u32]>> Limbs<Words> {
    fn primes(&self) -> usize {
        self.shape[0]
    }

    fn parts(&self) -> usize {
        self.shape[1]
    }

    fn limb(&self, prime: usize, part: usize) -> &[u32] {
        let [_, parts, size] = self.shape;
        &self.words.as_ref()[(prime * parts + part) * size..][..size]
    }

    /// One of the transform's rows. Neighbouring rows of a short operand are the same.
    #[inline(always)]
    fn row(&self, prime: usize, part: usize, row: usize, width: usize) -> &[u32] {
        &self.limb(prime, part)[row * (self.shape[2] / width) / ROWS * width..][..width]
    }

    fn check(&self, ring: &Ring, least_primes: usize, least_size: usize) -> Result<()> {
        let [primes, parts, size] = self.shape;
        let fits = (least_primes.max(1)..=ring.transforms.len()).contains(&primes)
            && (1..=MOST_PARTS).contains(&parts)
            && size.is_power_of_two()
            && (least_size..=ring.degree).contains(&size);
        require(
            fits && self.words.as_ref().len() == primes * parts * size,
            "an operand doesn't fit the ring",
        )
    }
}

impl Ring {
    fn width(&self) -> usize {
        self.degree / ROWS
    }

    fn run(&self, first: usize, count: usize) -> Result<&[Transform]> {
        let end = first.saturating_add(count);
        require(count > 0 && end <= self.transforms.len(), "the ring has no such primes")?;
        Ok(&self.transforms[first..end])
    }

    /// The primes of an operand that has all its words.
    fn primes_of(&self, first: usize, x: &Limbs<impl AsRef<[u32]>>) -> Result<&[Transform]> {
        x.check(self, 1, self.degree)?;
        self.run(first, x.primes())
    }
}
