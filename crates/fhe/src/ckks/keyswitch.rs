//! Rotations. A key switch has one digit for each prime, and divides by the special prime.

use super::Ring;
use super::modulus::PRODUCTS_PER_FOLD;
use super::ring::count;
use super::sample::{self, Seed};
use crate::Result;
use crate::error::{require, require_length};

/// Moves slots down by a fixed number of steps.
pub struct RotationKey {
    /// `[part][digit][prime][N]`, with the inverse permutation applied. A rotation can then permute
    /// its two results, rather than all its digits.
    parts: [Vec<u32>; 2],
    permutation: Vec<u32>,
}

impl RotationKey {
    pub fn new(ring: &Ring, steps: usize, seed: &Seed, bodies: &[u32]) -> Result<Self> {
        let size = ring.words() + ring.degree;
        require_length("a key", bodies.len(), ring.levels() * size)?;
        ring.check_residues(bodies, ring.transforms.len())?;
        let (mut masks, permutation) = (vec![0; bodies.len()], ring.permutation(steps)?);
        masks
            .chunks_exact_mut(size)
            .enumerate()
            .for_each(|(digit, mask)| sample::mask(ring, seed, digit, mask));
        let parts = [bodies, &masks].map(|part| {
            let mut moved = vec![0; part.len()];
            for (limb, moved) in
                part.chunks_exact(ring.degree).zip(moved.chunks_exact_mut(ring.degree))
            {
                limb.iter().zip(&permutation).for_each(|(&x, &place)| moved[place as usize] = x);
            }
            moved
        });
        Ok(Self { parts, permutation })
    }
}

impl Ring {
    fn digit_words(&self) -> usize {
        self.levels() * (self.words() + self.degree)
    }

    fn check_key(&self, key: &RotationKey) -> Result<()> {
        require(
            key.permutation.len() == self.degree && key.parts[0].len() == self.digit_words(),
            "a key is another ring's",
        )
    }

    /// One prime's residues of a mask, as small integers, transformed for all the primes.
    #[inline(always)]
    fn write_digit(&self, mask: &[u32], digit: usize, out: &mut [u32], scratch: &mut [u32]) {
        let (own, limb) = (&self.transforms[digit], &mask[digit * self.degree..][..self.degree]);
        let (residues, coefficients) = scratch.split_at_mut(self.degree);
        residues.copy_from_slice(limb);
        own.backward(residues, coefficients);
        for (number, (transform, out)) in
            self.transforms.iter().zip(out.chunks_exact_mut(self.degree)).enumerate()
        {
            if number == digit {
                out.copy_from_slice(limb);
            } else {
                residues
                    .iter_mut()
                    .zip(&*coefficients)
                    .for_each(|(out, &x)| *out = transform.modulus.adopt(x, own.modulus.prime));
                transform.forward(residues, out);
            }
        }
    }

    /// Writes the rotation of the ciphertext that has this body and these digits of its mask.
    #[inline(always)]
    fn switch(
        &self,
        body: &[u32],
        digits: &[u32],
        key: &RotationKey,
        out: &mut [u32],
        scratch: &mut [u32],
    ) {
        let (degree, size) = (self.degree, self.words() + self.degree);
        let (mut sums, mut wide) = (vec![0_u64; degree], vec![0; size]);
        for (part, (keys, out)) in
            key.parts.iter().zip(out.chunks_exact_mut(self.words())).enumerate()
        {
            for (limb, (transform, wide)) in
                self.transforms.iter().zip(wide.chunks_exact_mut(degree)).enumerate()
            {
                sums.fill(0);
                for digit in 0..self.levels() {
                    let first = digit * size + limb * degree;
                    for ((sum, &x), &k) in sums.iter_mut().zip(&digits[first..]).zip(&keys[first..])
                    {
                        *sum = sum.wrapping_add(u64::from(x) * u64::from(k));
                    }
                    if (digit + 1) % PRODUCTS_PER_FOLD == 0 {
                        sums.iter_mut().for_each(|sum| *sum = transform.modulus.fold(*sum));
                    }
                }
                wide.iter_mut()
                    .zip(&sums)
                    .for_each(|(out, &sum)| *out = transform.modulus.reduce(sum));
            }
            let (kept, last) = wide.split_at_mut(self.words());
            self.divide(kept, last, self.levels(), scratch);
            if part == 0 {
                self.add_to(kept, body);
            }
            for (limb, out) in kept.chunks_exact(degree).zip(out.chunks_exact_mut(degree)) {
                out.iter_mut()
                    .zip(&key.permutation)
                    .for_each(|(out, &place)| *out = limb[place as usize & (degree - 1)]);
            }
        }
    }

    /// For each ciphertext: itself, and then its rotation by each key. Those share its digits.
    pub fn rotations(
        &self,
        ciphertexts: &[u32],
        keys: &[&RotationKey],
        out: &mut [u32],
        threads: usize,
    ) -> Result<()> {
        let (words, each) = (self.words(), keys.len() + 1);
        count("the ciphertexts", ciphertexts.len(), 2 * words)?;
        require_length("the rotations", out.len(), ciphertexts.len() * each)?;
        keys.iter().try_for_each(|key| self.check_key(key))?;
        // A few at a time keep their digits in the cache.
        let together = 2 * words * 4 * threads.max(1);
        for (ciphertexts, out) in ciphertexts.chunks(together).zip(out.chunks_mut(together * each))
        {
            let of = |number: usize| ciphertexts[2 * words * number..][..2 * words].split_at(words);
            let mut digits =
                vec![0; ciphertexts.len() / (2 * words) * self.digit_words() * keys.len().min(1)];
            self.each(
                &mut digits,
                words + self.degree,
                threads,
                #[inline(always)]
                |task, out, scratch| {
                    self.write_digit(of(task / self.levels()).1, task % self.levels(), out, scratch)
                },
            );
            self.each(
                out,
                2 * words,
                threads,
                #[inline(always)]
                |task, out, scratch| match (task / each, task % each) {
                    (number, 0) => {
                        out.copy_from_slice(&ciphertexts[2 * words * number..][..2 * words])
                    }
                    (number, key) => self.switch(
                        of(number).0,
                        &digits[number * self.digit_words()..],
                        keys[key - 1],
                        out,
                        scratch,
                    ),
                },
            );
        }
        Ok(())
    }

    /// Sums each run of ciphertexts, with the second rotated once, the third twice, and so on.
    pub fn sum_rotating(
        &self,
        terms: &[u32],
        key: &RotationKey,
        out: &mut [u32],
        threads: usize,
    ) -> Result<()> {
        let size = 2 * self.words();
        count("the sums", out.len(), size)?;
        let run = count("the terms", terms.len(), out.len())?;
        self.check_key(key)?;
        self.each(
            out,
            size,
            threads,
            #[inline(always)]
            |number, sum, scratch| {
                let (earlier, last) =
                    terms[number * run * size..][..run * size].split_at((run - 1) * size);
                let (mut digits, mut rotated) = (vec![0; self.digit_words()], vec![0; size]);
                sum.copy_from_slice(last);
                for term in earlier.chunks_exact(size).rev() {
                    let (body, mask) = sum.split_at(self.words());
                    for (digit, out) in
                        digits.chunks_exact_mut(self.words() + self.degree).enumerate()
                    {
                        self.write_digit(mask, digit, out, scratch);
                    }
                    self.switch(body, &digits, key, &mut rotated, scratch);
                    sum.copy_from_slice(term);
                    self.add_to(sum, &rotated);
                }
            },
        );
        Ok(())
    }
}
