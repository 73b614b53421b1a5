//! What a server does without keys. Each call takes any number of ciphertexts.

use super::Ring;
use super::ring::count;
use super::sample::{self, Seed};
use crate::Result;
use crate::error::{require, require_length};

impl Ring {
    /// What comes from outside must be reduced, as the arithmetic relies on it.
    pub(super) fn check_residues(&self, words: &[u32], primes: usize) -> Result<()> {
        let mut limbs = words.chunks(self.degree).zip(self.transforms[..primes].iter().cycle());
        let is_reduced = limbs.all(|(limb, transform)| {
            limb.iter().fold(0, |most, &x| x.max(most)) < transform.modulus.prime
        });
        require(is_reduced, "a residue is over its prime")
    }

    #[inline(always)]
    pub(super) fn add_to(&self, sum: &mut [u32], term: &[u32]) {
        let limbs = sum.chunks_exact_mut(self.degree).zip(term.chunks_exact(self.degree));
        for ((sum, term), transform) in limbs.zip(self.transforms[..self.levels()].iter().cycle()) {
            sum.iter_mut().zip(term).for_each(|(sum, &x)| *sum = transform.modulus.add(*sum, x));
        }
    }

    /// Gives bodies their masks. `first` is the first one's number among those of the seed.
    pub fn expand(
        &self,
        seed: &Seed,
        first: usize,
        bodies: &[u32],
        out: &mut [u32],
        threads: usize,
    ) -> Result<()> {
        let words = self.words();
        require_length(
            "the ciphertexts",
            out.len(),
            2 * words * count("the bodies", bodies.len(), words)?,
        )?;
        self.check_residues(bodies, self.levels())?;
        self.each(
            out,
            2 * words,
            threads,
            #[inline(always)]
            |number, out, _| {
                let (body, mask) = out.split_at_mut(words);
                body.copy_from_slice(&bodies[number * words..][..words]);
                sample::mask(self, seed, first.wrapping_add(number), mask);
            },
        );
        Ok(())
    }

    /// From integer coefficients to plaintexts.
    pub fn transform(&self, coefficients: &[i64], out: &mut [u32], threads: usize) -> Result<()> {
        require_length(
            "the plaintexts",
            out.len(),
            self.words() * count("the coefficients", coefficients.len(), self.degree)?,
        )?;
        self.each(
            out,
            self.words(),
            threads,
            #[inline(always)]
            |number, out, scratch| {
                self.lift(&coefficients[number * self.degree..][..self.degree], out, scratch)
            },
        );
        Ok(())
    }

    /// A matrix product: `[row][term]` plaintexts and `[column][term]` ciphertexts give `[row][column]`.
    pub fn multiply(
        &self,
        plaintexts: &[u32],
        ciphertexts: &[u32],
        terms: usize,
        out: &mut [u32],
        threads: usize,
    ) -> Result<()> {
        let (degree, words) = (self.degree, self.words());
        let rows = count("the plaintexts", plaintexts.len(), words.saturating_mul(terms))?;
        let columns = count("the ciphertexts", ciphertexts.len(), 2 * words * terms)?;
        require_length("the products", out.len(), (2 * words * rows).saturating_mul(columns))?;
        self.each(
            out,
            2 * words,
            threads,
            #[inline(always)]
            |task, out, _| {
                let plaintexts = &plaintexts[task / columns * terms * words..];
                let ciphertexts = &ciphertexts[task % columns * terms * 2 * words..];
                let mut sums = vec![0_u64; degree];
                for (limb, out) in out.chunks_exact_mut(degree).enumerate() {
                    let (prime, modulus) =
                        (limb % self.levels(), self.transforms[limb % self.levels()].modulus);
                    let pair = |term: usize| {
                        (
                            &plaintexts[term * words + prime * degree..][..degree],
                            &ciphertexts[term * 2 * words + limb * degree..][..degree],
                        )
                    };
                    sums.fill(0);
                    for first in (0..terms).step_by(4) {
                        if first + 4 <= terms {
                            let [(p0, c0), (p1, c1), (p2, c2), (p3, c3)] =
                                [0, 1, 2, 3].map(|i| pair(first + i));
                            for (i, sum) in sums[..degree].iter_mut().enumerate() {
                                let times =
                                    |p: &[u32], c: &[u32]| u64::from(p[i]) * u64::from(c[i]);
                                let products =
                                    [times(p0, c0), times(p1, c1), times(p2, c2), times(p3, c3)];
                                *sum = products
                                    .into_iter()
                                    .fold(modulus.fold(*sum), u64::wrapping_add);
                            }
                        } else {
                            for (plaintext, ciphertext) in (first..terms).map(pair) {
                                for ((sum, &p), &c) in
                                    sums.iter_mut().zip(plaintext).zip(ciphertext)
                                {
                                    *sum = sum.wrapping_add(u64::from(p) * u64::from(c));
                                }
                            }
                        }
                    }
                    out.iter_mut().zip(&sums).for_each(|(out, &sum)| *out = modulus.reduce(sum));
                }
            },
        );
        Ok(())
    }

    /// Divides by all the primes but the first, which leaves a reply that much smaller.
    pub fn shrink(&self, ciphertexts: &[u32], out: &mut [u32], threads: usize) -> Result<()> {
        let (degree, words) = (self.degree, self.words());
        require_length(
            "the replies",
            out.len(),
            2 * degree * count("the ciphertexts", ciphertexts.len(), 2 * words)?,
        )?;
        self.each(
            out,
            degree,
            threads,
            #[inline(always)]
            |number, out, scratch| {
                let mut polynomial = ciphertexts[number * words..][..words].to_vec();
                for dropped in (1..self.levels()).rev() {
                    let (kept, rest) = polynomial.split_at_mut(dropped * degree);
                    self.divide(kept, &mut rest[..degree], dropped, scratch);
                }
                out.copy_from_slice(&polynomial[..degree]);
            },
        );
        Ok(())
    }
}
