//! Seeded ciphertexts and switching keys. Bodies are `[number][prime][N]`.

use zeroize::Zeroizing;

use super::{Input, Output};
use crate::Result;
use crate::ckks::ring::{MOST_PRIMES, count};
use crate::ckks::sample::{self, Seed};
use crate::ckks::{Ring, SecretKey};
use crate::error::{require, require_length};

/// What a key is for. It turns `part * source` into a ciphertext.
pub struct Switch<'a> {
    pub source: &'a SecretKey,
    pub squared: bool,
    /// The result is under the right key once X has become this power of X.
    pub power: usize,
    /// The key's first primes, which a switch divides by.
    pub specials: usize,
    /// The primes in a digit.
    pub digit: usize,
}

impl Ring {
    /// Each prime of each polynomial has a stream of its own. Files rely on these very streams.
    #[inline(always)]
    fn write_mask(&self, seed: &Seed, number: usize, prime: usize, out: &mut [u32]) {
        let mut random = sample::stream(seed, number.wrapping_mul(MOST_PRIMES) + prime);
        sample::uniform(&mut random, self.transforms[prime].modulus.prime, out);
    }

    /// Gives a body its mask. `number` is its place among the seed's.
    pub fn with_mask(
        &self,
        first: usize,
        seed: &Seed,
        number: usize,
        body: &[u32],
        out: Output,
        threads: usize,
    ) -> Result<()> {
        self.primes_of(first, &out)?;
        require_length("the ciphertext's parts", out.parts(), 2)?;
        require_length("the body", 2 * body.len(), out.words.len())?;
        self.each(
            out.words,
            2 * self.degree,
            threads,
            #[inline(always)]
            |prime, out, _| {
                let (own, mask) = out.split_at_mut(self.degree);
                own.copy_from_slice(&body[prime * self.degree..][..self.degree]);
                self.write_mask(seed, number, first + prime, mask);
            },
        );
        Ok(())
    }

    /// Writes `message + error - mask * secret` for each message, and returns the masks' seed.
    fn seal_limbs(
        &self,
        first: usize,
        secret: &[u32],
        mut messages: Zeroizing<Vec<i64>>,
        bodies: &mut [u32],
        threads: usize,
    ) -> Result<Seed> {
        count("the messages", messages.len(), self.degree)?;
        let primes = self.run(first, count("the bodies", bodies.len(), messages.len())?)?;
        let (masks, errors) = (*sample::fresh_seed()?, sample::fresh_seed()?);
        self.each(
            &mut messages,
            self.degree,
            threads,
            #[inline(always)]
            |number, message, _| sample::add_errors(&mut sample::stream(&errors, number), message),
        );
        self.each(
            bodies,
            self.degree,
            threads,
            #[inline(always)]
            |task, body, scratch| {
                let (number, prime) = (task / primes.len(), task % primes.len());
                let (modulus, words) = (primes[prime].modulus, &mut scratch[..self.degree]);
                modulus.residues(&messages[number * self.degree..], words);
                primes[prime].forward(words, body);
                self.write_mask(&masks, number, first + prime, words);
                let secret = &secret[(first + prime) * self.degree..];
                for ((x, &a), &s) in body.iter_mut().zip(&*words).zip(secret) {
                    *x = modulus.sub(*x, modulus.mul(a, s));
                }
            },
        );
        Ok(masks)
    }
}

impl SecretKey {
    /// Of messages given by their coefficients.
    pub fn encrypt_limbs(
        &self,
        ring: &Ring,
        first: usize,
        messages: &[i64],
        bodies: &mut [u32],
        threads: usize,
    ) -> Result<Seed> {
        self.check(ring)?;
        let messages = Zeroizing::new(messages.to_vec());
        ring.seal_limbs(first, &self.transformed, messages, bodies, threads)
    }

    /// Of one ciphertext with two primes.
    pub fn decrypt_limbs(
        &self,
        ring: &Ring,
        first: usize,
        x: Input,
        out: &mut [i64],
    ) -> Result<()> {
        self.check(ring)?;
        let (primes, degree) = (ring.primes_of(first, &x)?, ring.degree);
        require(x.shape[..2] == [2, 2] && out.len() == degree, "the ciphertext has another size")?;
        let [low, high] = [0, 1].map(|prime| {
            let (modulus, secret) =
                (primes[prime].modulus, &self.transformed[(first + prime) * degree..]);
            let terms = x.limb(prime, 0).iter().zip(x.limb(prime, 1)).zip(secret);
            let phase = terms
                .map(|((&b, &a), &s)| modulus.reduce(u64::from(a) * u64::from(s) + u64::from(b)));
            let mut residues = Zeroizing::new(vec![0; degree]);
            primes[prime].backward(&mut Zeroizing::new(phase.collect::<Vec<_>>()), &mut residues);
            residues
        });
        let (p, q) = (primes[0].modulus.prime, primes[1].modulus);
        let (inverse, whole) = (q.inverse(p), i64::from(p) * i64::from(q.prime));
        for ((out, &a), &b) in out.iter_mut().zip(&*low).zip(&*high) {
            let multiple = q.mul(q.sub(b, q.reduce(a.into())), inverse);
            let value = i64::from(a) + i64::from(p) * i64::from(multiple);
            *out = value - whole * i64::from(value > whole / 2);
        }
        Ok(())
    }

    /// Writes the bodies of a key whose results are under this secret, one for each digit.
    pub fn switching_key(
        &self,
        ring: &Ring,
        first: usize,
        switch: &Switch,
        primes: usize,
        bodies: &mut [u32],
        threads: usize,
    ) -> Result<Seed> {
        [self, switch.source].iter().try_for_each(|key| key.check(ring))?;
        let (run, degree, specials) = (ring.run(first, primes)?, ring.degree, switch.specials);
        require((1..primes).contains(&specials) && switch.digit > 0, "a key has no digits")?;
        let digits = (primes - specials).div_ceil(switch.digit);
        require_length("the key", bodies.len(), digits * primes * degree)?;
        let (from, mut moved) = (ring.automorphism(switch.power)?, self.transformed.clone());
        for (limb, moved) in
            self.transformed.chunks_exact(degree).zip(moved.chunks_exact_mut(degree))
        {
            limb.iter().zip(&from).for_each(|(&x, &place)| moved[place as usize] = x);
        }
        let zeros = Zeroizing::new(vec![0; digits * degree]);
        let seed = ring.seal_limbs(first, &moved, zeros, bodies, threads)?;
        // The source, times the special primes, goes into each digit's own primes alone.
        ring.each(
            bodies,
            degree,
            threads,
            #[inline(always)]
            |task, body, _| {
                let (prime, modulus) = (task % primes, run[task % primes].modulus);
                if prime >= specials && (prime - specials) / switch.digit == task / primes {
                    let divisors = run[..specials].iter().map(|special| special.modulus.prime);
                    let factor = modulus.factor(divisors.fold(1, |x, y| modulus.mul(x, y)));
                    let source = &switch.source.transformed[(first + prime) * degree..];
                    for (x, &s) in body.iter_mut().zip(source) {
                        let s = if switch.squared { modulus.mul(s, s) } else { s };
                        *x = modulus.add(*x, modulus.times(s, factor));
                    }
                }
            },
        );
        Ok(seed)
    }
}
