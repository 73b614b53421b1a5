//! Changes of modulus: the digits of a key switch, the raise of a bootstrap, and every division.

use super::sums::Sums;
use super::{Input, Output};
use crate::Result;
use crate::ckks::Ring;
use crate::ckks::modulus::Modulus;
use crate::ckks::ntt::Transform;
use crate::error::{require, require_length};

/// Coefficients are converted in blocks that stay in the first cache.
const BLOCK: usize = 512;

/// The product of some primes, without the one at `skipped`.
fn product(modulus: Modulus, primes: &[&Transform], skipped: Option<usize>) -> u32 {
    let kept = primes.iter().enumerate().filter(|&(number, _)| Some(number) != skipped);
    kept.fold(1, |x, (_, transform)| modulus.mul(x, transform.modulus.prime))
}

/// A polynomial with centred coefficients, in the terms of the Chinese remainder theorem.
struct Centred<'a> {
    primes: &'a [&'a Transform],
    /// For each prime, the multiple of the other primes' product.
    shares: &'a [u32],
    /// How often their sum holds the whole modulus.
    excess: Vec<u32>,
}

impl<'a> Centred<'a> {
    /// Rounding in single precision may miss by one modulus at its very edge, which does no harm.
    #[inline(always)]
    fn new(primes: &'a [&'a Transform], shares: &'a [u32], degree: usize) -> Self {
        let mut turns = vec![0.5_f32; degree];
        for (transform, shares) in primes.iter().zip(shares.chunks_exact(degree)) {
            let unit = 1.0 / transform.modulus.prime as f32;
            turns.iter_mut().zip(shares).for_each(|(sum, &x)| *sum += x as i32 as f32 * unit);
        }
        // Adding 2^23 leaves the whole part in the low bits, without a saturating cast.
        let excess = turns.into_iter().map(|x| (x.floor() + 8_388_608.0).to_bits() & 0xff);
        Self { primes, shares, excess: excess.collect() }
    }

    #[inline(always)]
    fn write(&self, target: &Transform, out: &mut [u32], scratch: &mut [u32]) {
        let (modulus, degree) = (target.modulus, out.len());
        let cofactors: Vec<_> =
            (0..self.primes.len()).map(|i| product(modulus, self.primes, Some(i))).collect();
        let whole = modulus.sub(0, product(modulus, self.primes, None));
        let block = BLOCK.min(degree);
        let mut sums = Sums::new(block, modulus);
        for start in (0..degree).step_by(block) {
            for (shares, &cofactor) in self.shares.chunks_exact(degree).zip(&cofactors) {
                sums.add_multiples(&shares[start..][..block], cofactor);
            }
            sums.add_multiples(&self.excess[start..][..block], whole);
            sums.take(&mut scratch[start..][..block]);
        }
        target.forward(&mut scratch[..degree], out);
    }
}

impl Ring {
    /// Each group of primes holds one polynomial. `limb` counts through all the groups.
    fn with_centred<'a>(
        &self,
        groups: &[&[&Transform]],
        limb: impl Fn(usize) -> &'a [u32] + Sync,
        threads: usize,
        work: impl FnOnce(&[Centred]),
    ) {
        let owners: Vec<_> =
            groups.iter().flat_map(|group| (0..group.len()).map(move |i| (group, i))).collect();
        let mut shares = vec![0; owners.len() * self.degree];
        self.each(
            &mut shares,
            self.degree,
            threads,
            #[inline(always)]
            |task, out, scratch| {
                let ((group, own), values) = (owners[task], &mut scratch[..self.degree]);
                let modulus = group[own].modulus;
                values.copy_from_slice(limb(task));
                let factor = modulus.inverse(product(modulus, group, Some(own)));
                group[own].backward_times(values, factor, out);
            },
        );
        let (mut rest, mut centred) = (&shares[..], Vec::new());
        crate::ckks::vectorized(
            #[inline(always)]
            || {
                for group in groups {
                    let own;
                    (own, rest) = rest.split_at(group.len() * self.degree);
                    centred.push(Centred::new(group, own, self.degree));
                }
            },
        );
        work(&centred);
    }

    /// Cuts one part of `x` into digits of `digit` primes, and writes each for a wider run of
    /// primes, as `[digit][prime][N]`. `firsts` are those of `x` and of the result.
    pub fn extend(
        &self,
        [first, out_first]: [usize; 2],
        x: Input,
        part: usize,
        digit: usize,
        out: &mut [u32],
        threads: usize,
    ) -> Result<()> {
        let own: Vec<_> = self.primes_of(first, &x)?.iter().collect();
        require(part < x.parts() && digit > 0, "there is no such digit")?;
        let groups: Vec<_> = own.chunks(digit).collect();
        let count = crate::ckks::ring::count("the digits", out.len(), groups.len() * self.degree)?;
        let targets = self.run(out_first, count)?;
        self.with_centred(
            &groups,
            |prime| x.limb(prime, part),
            threads,
            |digits| {
                self.each(
                    out,
                    self.degree,
                    threads,
                    #[inline(always)]
                    |task, out, scratch| {
                        let (number, target) = (task / count, task % count);
                        match (out_first + target).checked_sub(first) {
                            Some(prime) if prime < own.len() && prime / digit == number => {
                                out.copy_from_slice(x.limb(prime, part))
                            }
                            _ => digits[number].write(&targets[target], out, scratch),
                        }
                    },
                )
            },
        );
        Ok(())
    }

    /// Divides by the first `low` primes of `x` and by those beyond the result's, and rounds.
    pub fn divide_by_ends(
        &self,
        first: usize,
        x: Input,
        low: usize,
        out: Output,
        threads: usize,
    ) -> Result<()> {
        let (all, parts) = (self.primes_of(first, &x)?, x.parts());
        let kept = self.primes_of(first.saturating_add(low), &out)?;
        require_length("the quotient's parts", out.parts(), parts)?;
        require(kept.len() < all.len() && low + kept.len() <= all.len(), "there is no divisor")?;
        let places: Vec<_> = (0..low).chain(low + kept.len()..all.len()).collect();
        let dropped: Vec<_> = places.iter().map(|&place| &all[place]).collect();
        self.with_centred(
            &vec![&dropped[..]; parts],
            |task| x.limb(places[task % places.len()], task / places.len()),
            threads,
            |remainders| {
                self.each(
                    out.words,
                    self.degree,
                    threads,
                    #[inline(always)]
                    |task, out, scratch| {
                        let (prime, part) = (task / parts, task % parts);
                        let modulus = kept[prime].modulus;
                        let inverse =
                            modulus.factor(modulus.inverse(product(modulus, &dropped, None)));
                        remainders[part].write(&kept[prime], out, scratch);
                        for (y, &x) in out.iter_mut().zip(x.limb(low + prime, part)) {
                            *y = modulus.times(modulus.sub(x, *y), inverse);
                        }
                    },
                )
            },
        );
        Ok(())
    }
}
