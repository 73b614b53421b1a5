//! The ring and its primes, and what all operations on it share.

use std::sync::{Mutex, PoisonError};
use std::thread;

use super::ntt::{SMALLEST_DEGREE, Transform, exponent_at};
use super::vectorized;
use crate::Result;
use crate::error::require;

const LARGEST_DEGREE: usize = 1 << 17;
pub(super) const MOST_PRIMES: usize = 64;

/// Outside [`super::limbs`], ciphertexts use all the primes but the last, which is for keys.
pub struct Ring {
    pub(super) degree: usize,
    pub(super) transforms: Vec<Transform>,
}

impl Ring {
    pub fn new(degree: usize, primes: &[u32]) -> Result<Self> {
        let is_sized =
            degree.is_power_of_two() && (SMALLEST_DEGREE..=LARGEST_DEGREE).contains(&degree);
        require(
            is_sized && (2..=MOST_PRIMES).contains(&primes.len()),
            "the ring's size is out of range",
        )?;
        for (number, &prime) in primes.iter().enumerate() {
            let is_prime = prime > 2 && (2..=prime.isqrt()).all(|divisor| prime % divisor != 0);
            let fits = prime < 1 << 30 && prime as usize % (2 * degree) == 1;
            require(
                is_prime && fits && !primes[..number].contains(&prime),
                "a prime doesn't fit the ring",
            )?;
        }
        Ok(Self {
            degree,
            transforms: primes.iter().map(|&prime| Transform::new(prime, degree)).collect(),
        })
    }

    /// The primes of a ciphertext.
    pub(super) fn levels(&self) -> usize {
        self.transforms.len() - 1
    }

    /// The words of one of a ciphertext's polynomials.
    pub(super) fn words(&self) -> usize {
        self.levels() * self.degree
    }

    /// For each word of a polynomial in which X has become an odd power of X, the word that it was.
    pub fn automorphism(&self, power: usize) -> Result<Vec<u32>> {
        require(power % 2 == 1 && power < 2 * self.degree, "there is no such automorphism")?;
        let (degree, mut place_of) = (self.degree, vec![0; self.degree]);
        (0..degree).for_each(|place| place_of[exponent_at(place, degree) / 2] = place as u32);
        let source = |place| place_of[((exponent_at(place, degree) * power) >> 1) & (degree - 1)];
        Ok((0..degree).map(source).collect())
    }

    /// The one that moves the slots `steps` down.
    pub(super) fn permutation(&self, steps: usize) -> Result<Vec<u32>> {
        self.automorphism(
            (0..steps % self.degree).fold(1, |power, _| power * 5 % (2 * self.degree)),
        )
    }

    /// Transforms integer coefficients, for as many primes as `out` has room for.
    #[inline(always)]
    pub(super) fn lift<T: Copy + Into<i64>>(
        &self,
        coefficients: &[T],
        out: &mut [u32],
        scratch: &mut [u32],
    ) {
        for (transform, out) in self.transforms.iter().zip(out.chunks_exact_mut(self.degree)) {
            for (residue, &x) in scratch.iter_mut().zip(coefficients) {
                *residue = transform.modulus.reduce_signed(x.into());
            }
            transform.forward(&mut scratch[..self.degree], out);
        }
    }

    /// Divides `[kept, last]` by the prime numbered `dropped`, which is `last`'s, and rounds.
    #[inline(always)]
    pub(super) fn divide(
        &self,
        kept: &mut [u32],
        last: &mut [u32],
        dropped: usize,
        scratch: &mut [u32],
    ) {
        let (remainder, residues) = scratch[..2 * self.degree].split_at_mut(self.degree);
        let divisor = self.transforms[dropped].modulus.prime;
        self.transforms[dropped].backward(last, remainder);
        for (transform, limb) in self.transforms.iter().zip(kept.chunks_exact_mut(self.degree)) {
            let modulus = transform.modulus;
            residues
                .iter_mut()
                .zip(&*remainder)
                .for_each(|(out, &x)| *out = modulus.adopt(x, divisor));
            transform.forward(residues, last);
            let inverse = modulus.factor(modulus.inverse(divisor));
            limb.iter_mut()
                .zip(&*last)
                .for_each(|(x, &y)| *x = modulus.times(modulus.sub(*x, y), inverse));
        }
    }

    /// Calls `work` for each of `out`'s pieces of `size`, with its number and two polynomials of
    /// scratch space, with vector instructions on. Threads last for one call, so forking is safe.
    #[inline(always)]
    pub(super) fn each<T: Send>(
        &self,
        out: &mut [T],
        size: usize,
        threads: usize,
        work: impl Fn(usize, &mut [T], &mut [u32]) + Sync,
    ) {
        let helpers = threads.min(out.len() / size).saturating_sub(1);
        let pieces = Mutex::new(out.chunks_exact_mut(size).enumerate());
        let next = || pieces.lock().unwrap_or_else(PoisonError::into_inner).next();
        let drain = || {
            let mut scratch = zeroize::Zeroizing::new(vec![0; 2 * self.degree]);
            while let Some((number, piece)) = next() {
                vectorized(
                    #[inline(always)]
                    || work(number, piece, &mut scratch),
                );
            }
        };
        thread::scope(|scope| {
            // A thread that the system refuses only costs time.
            (0..helpers).for_each(|_| drop(thread::Builder::new().spawn_scoped(scope, drain)));
            drain();
        });
    }
}

/// How many whole pieces of `size` there are.
pub(super) fn count(what: &str, length: usize, size: usize) -> Result<usize> {
    require(
        size > 0 && length > 0 && length.is_multiple_of(size),
        &format!("{what} don't fit the ring"),
    )?;
    Ok(length / size)
}
