//! What treats each prime apart. `first` is the number of the operands' first prime.

use super::sums::Sums;
use super::{Input, Output};
use crate::Result;
use crate::ckks::Ring;
use crate::ckks::ntt::ROWS;
use crate::ckks::ring::count;
use crate::error::{require, require_length};

impl Ring {
    /// From `[count][size]` coefficients of polynomials in X^(N/size) to `[count][prime][size]`.
    pub fn plaintexts(
        &self,
        first: usize,
        coefficients: &[i64],
        size: usize,
        out: &mut [u32],
        threads: usize,
    ) -> Result<()> {
        let fits = size.is_power_of_two() && (self.width()..=self.degree).contains(&size);
        require(fits, "a plaintext's size doesn't fit the ring")?;
        count("the coefficients", coefficients.len(), size)?;
        let primes = self.run(first, count("the plaintexts", out.len(), coefficients.len())?)?;
        self.each(
            out,
            size,
            threads,
            #[inline(always)]
            |task, out, scratch| {
                let (transform, residues) = (&primes[task % primes.len()], &mut scratch[..size]);
                transform.modulus.residues(&coefficients[task / primes.len() * size..], residues);
                transform.forward(residues, out);
            },
        );
        Ok(())
    }

    /// The sum of the pairs' products, as polynomials in the secret. Further primes are ignored.
    pub fn sum_products(
        &self,
        first: usize,
        pairs: &[(Input, Input)],
        out: Output,
        threads: usize,
    ) -> Result<()> {
        let (primes, parts, width) = (self.primes_of(first, &out)?, out.parts(), self.width());
        for (left, right) in pairs {
            [left, right].iter().try_for_each(|x| x.check(self, primes.len(), width))?;
            require(left.parts() + right.parts() <= parts + 1, "a product has too many parts")?;
        }
        self.each(
            out.words,
            parts * self.degree,
            threads,
            #[inline(always)]
            |prime, out, _| {
                let mut sums: Vec<_> =
                    (0..parts).map(|_| Sums::new(width, primes[prime].modulus)).collect();
                for row in 0..ROWS {
                    for (left, right) in pairs {
                        for i in 0..left.parts() {
                            for j in 0..right.parts() {
                                sums[i + j].add_products(
                                    left.row(prime, i, row, width),
                                    right.row(prime, j, row, width),
                                );
                            }
                        }
                    }
                    for (sums, out) in sums.iter_mut().zip(out.chunks_exact_mut(self.degree)) {
                        sums.take(&mut out[row * width..][..width]);
                    }
                }
            },
        );
        Ok(())
    }

    /// Adds the first `parts` parts of `term`, times a factor that is given by its residues.
    pub fn add_multiple(
        &self,
        first: usize,
        term: Input,
        parts: usize,
        factors: &[u32],
        out: Output,
        threads: usize,
    ) -> Result<()> {
        let (primes, width) = (self.primes_of(first, &out)?, self.width());
        term.check(self, primes.len(), width)?;
        require_length("the factors", factors.len(), primes.len())?;
        require(parts <= term.parts().min(out.parts()), "a sum has too few parts")?;
        self.each(
            out.words,
            out.shape[1] * self.degree,
            threads,
            #[inline(always)]
            |prime, out, _| {
                let modulus = primes[prime].modulus;
                let factor = modulus.factor(factors[prime] % modulus.prime);
                for (row, out) in out.chunks_exact_mut(width).take(parts * ROWS).enumerate() {
                    for (x, &y) in
                        out.iter_mut().zip(term.row(prime, row / ROWS, row % ROWS, width))
                    {
                        *x = modulus.add(*x, modulus.times(y, factor));
                    }
                }
            },
        );
        Ok(())
    }

    /// Applies a permutation from [`Ring::automorphism`].
    pub fn permute(&self, x: &[u32], from: &[u32], out: &mut [u32], threads: usize) -> Result<()> {
        count("the words", x.len(), self.degree)?;
        require_length("the permutation", from.len(), self.degree)?;
        require_length("the result", out.len(), x.len())?;
        self.each(
            out,
            self.degree,
            threads,
            #[inline(always)]
            |number, out, _| {
                let limb = &x[number * self.degree..][..self.degree];
                for (out, &place) in out.iter_mut().zip(from) {
                    *out = limb[place as usize & (limb.len() - 1)];
                }
            },
        );
        Ok(())
    }
}
