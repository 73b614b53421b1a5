//! All that takes the secret key. Each call draws new seeds from the operating system.

use zeroize::Zeroizing;

use super::Ring;
use super::ring::count;
use super::sample::{self, Seed};
use crate::Result;
use crate::error::{require, require_length};

pub struct SecretKey {
    coefficients: Zeroizing<Vec<i8>>,
    pub(super) transformed: Zeroizing<Vec<u32>>,
    primes: Vec<u32>,
}

fn primes_of(ring: &Ring) -> Vec<u32> {
    ring.transforms.iter().map(|transform| transform.modulus.prime).collect()
}

impl SecretKey {
    /// Uniform over -1, 0 and 1.
    pub fn generate(ring: &Ring) -> Result<Self> {
        Self::new(
            ring,
            &sample::ternary(&mut sample::stream(&*sample::fresh_seed()?, 0), ring.degree),
        )
    }

    /// Exactly `weight` coefficients are -1 or 1. It is secure only under a very small modulus.
    pub fn generate_sparse(ring: &Ring, weight: usize) -> Result<Self> {
        require(weight <= ring.degree / 2, "the weight is too large")?;
        let mut random = sample::stream(&*sample::fresh_seed()?, 0);
        Self::new(ring, &sample::sparse(&mut random, ring.degree, weight))
    }

    pub fn new(ring: &Ring, coefficients: &[i8]) -> Result<Self> {
        require_length("the secret key", coefficients.len(), ring.degree)?;
        require(coefficients.iter().all(|x| (-1..=1).contains(x)), "the secret key isn't ternary")?;
        let mut transformed = Zeroizing::new(vec![0; ring.transforms.len() * ring.degree]);
        ring.lift(coefficients, &mut transformed, &mut Zeroizing::new(vec![0; ring.degree]));
        Ok(Self {
            coefficients: Zeroizing::new(coefficients.to_vec()),
            transformed,
            primes: primes_of(ring),
        })
    }

    pub fn coefficients(&self) -> &[i8] {
        &self.coefficients
    }

    pub(super) fn check(&self, ring: &Ring) -> Result<()> {
        require(
            self.coefficients.len() == ring.degree && self.primes == primes_of(ring),
            "the key is another ring's",
        )
    }

    /// Writes `message + error - mask * secret`, for as many primes as `body` has room for.
    #[inline(always)]
    fn seal(
        &self,
        ring: &Ring,
        message: &[i64],
        [masks, errors]: [&Seed; 2],
        number: usize,
        body: &mut [u32],
        scratch: &mut [u32],
    ) {
        let (mut noisy, mut mask) = (Zeroizing::new(message.to_vec()), vec![0; body.len()]);
        sample::add_errors(&mut sample::stream(errors, number), &mut noisy);
        ring.lift(&noisy, body, scratch);
        sample::mask(ring, masks, number, &mut mask);
        for (limb, (transform, body)) in
            ring.transforms.iter().zip(body.chunks_exact_mut(ring.degree)).enumerate()
        {
            let (modulus, first) = (transform.modulus, limb * ring.degree);
            for ((x, &a), &s) in body.iter_mut().zip(&mask[first..]).zip(&self.transformed[first..])
            {
                *x = modulus.sub(*x, modulus.mul(a, s));
            }
        }
    }

    /// Of messages given by their coefficients. Returns the seed of all their masks.
    pub fn encrypt(
        &self,
        ring: &Ring,
        messages: &[i64],
        bodies: &mut [u32],
        threads: usize,
    ) -> Result<Seed> {
        self.check(ring)?;
        require_length(
            "the bodies",
            bodies.len(),
            count("the messages", messages.len(), ring.degree)? * ring.words(),
        )?;
        let (masks, errors) = (*sample::fresh_seed()?, sample::fresh_seed()?);
        ring.each(
            bodies,
            ring.words(),
            threads,
            #[inline(always)]
            |number, body, scratch| {
                let message = &messages[number * ring.degree..][..ring.degree];
                self.seal(ring, message, [&masks, &errors], number, body, scratch);
            },
        );
        Ok(masks)
    }

    /// Of ciphertexts that have only the first prime.
    pub fn decrypt(
        &self,
        ring: &Ring,
        ciphertexts: &[u32],
        messages: &mut [i64],
        threads: usize,
    ) -> Result<()> {
        self.check(ring)?;
        require_length(
            "the ciphertexts",
            ciphertexts.len(),
            2 * ring.degree * count("the messages", messages.len(), ring.degree)?,
        )?;
        let (transform, modulus) = (&ring.transforms[0], ring.transforms[0].modulus);
        ring.each(
            messages,
            ring.degree,
            threads,
            #[inline(always)]
            |number, message, scratch| {
                let (body, mask) = ciphertexts[2 * number * ring.degree..].split_at(ring.degree);
                let (values, residues) = scratch.split_at_mut(ring.degree);
                for (((x, &b), &a), &s) in
                    values.iter_mut().zip(body).zip(mask).zip(&*self.transformed)
                {
                    *x = modulus.reduce(u64::from(a) * u64::from(s) + u64::from(b));
                }
                transform.backward(values, residues);
                for (out, &x) in message.iter_mut().zip(&*residues) {
                    *out = i64::from(x)
                        - if x > modulus.prime / 2 { i64::from(modulus.prime) } else { 0 };
                }
            },
        );
        Ok(())
    }

    /// Writes a [`super::RotationKey`]'s bodies, `[digit][prime][N]`, and returns its seed.
    pub fn rotation_key(&self, ring: &Ring, steps: usize, bodies: &mut [u32]) -> Result<Seed> {
        self.check(ring)?;
        let size = ring.words() + ring.degree;
        require_length("the key", bodies.len(), ring.levels() * size)?;
        let (masks, errors) = (*sample::fresh_seed()?, sample::fresh_seed()?);
        let (permutation, special) =
            (ring.permutation(steps)?, ring.transforms[ring.levels()].modulus.prime);
        ring.each(bodies, size, 1, |digit, body, scratch| {
            self.seal(ring, &vec![0; ring.degree], [&masks, &errors], digit, body, scratch);
            // The rotated secret, times the special prime, goes into the digit's own prime alone.
            let (modulus, first) = (ring.transforms[digit].modulus, digit * ring.degree);
            for (x, &source) in body[first..].iter_mut().zip(&permutation) {
                *x = modulus
                    .add(*x, modulus.mul(self.transformed[first + source as usize], special));
            }
        });
        Ok(masks)
    }
}
