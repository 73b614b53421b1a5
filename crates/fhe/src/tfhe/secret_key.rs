//! Everything that touches a secret key. The noise is always the security curve's.

use rayon::prelude::*;
use tfhe::core_crypto::prelude::*;
use zeroize::Zeroizing;

use super::random::{
    SeedPair, crate_seed, draw_seeds, encryption_generator, fresh_seed, with_generator,
};
use super::seeded::{check_seed_count, is_negated};
use super::{SEED_BLOCK, Seed, SeededKeysMut, Shape, noise};
use crate::error::{require, require_length};
use crate::{Job, Result};

pub struct SecretKey {
    shape: Shape,
    pub(super) small: Zeroizing<Vec<u32>>,
    pub(super) large: Zeroizing<Vec<u64>>,
}

fn gaussian(variance: f64) -> Gaussian<f64> {
    Gaussian::from_dispersion_parameter(Variance(variance), 0.0)
}

impl SecretKey {
    pub fn generate(shape: Shape) -> Result<Self> {
        let mut small = Zeroizing::new(vec![0u32; shape.lwe_dimension]);
        let mut large = Zeroizing::new(vec![0u64; shape.dimension()]);
        with_generator!(G => {
            let mut generator = SecretRandomGenerator::<G>::new(crate_seed(fresh_seed()?));
            generate_binary_lwe_secret_key(&mut LweSecretKey::from_container(&mut small[..]), &mut generator);
            generate_binary_lwe_secret_key(&mut LweSecretKey::from_container(&mut large[..]), &mut generator);
        });
        Ok(Self { shape, small, large })
    }

    /// From one byte a coefficient: the small key's, then the large key's.
    pub fn from_bits(shape: Shape, bits: &[u8]) -> Result<Self> {
        require_length("the secret key", bits.len(), shape.lwe_dimension + shape.dimension())?;
        require(bits.iter().all(|&bit| bit <= 1), "the secret key is not binary")?;
        let (small, large) = bits.split_at(shape.lwe_dimension);
        let small = Zeroizing::new(small.iter().map(|&bit| bit.into()).collect());
        let large = Zeroizing::new(large.iter().map(|&bit| bit.into()).collect());
        Ok(Self { shape, small, large })
    }

    pub fn to_bits(&self) -> Vec<u8> {
        let small = self.small.iter().map(|&bit| bit as u8);
        small.chain(self.large.iter().map(|&bit| bit as u8)).collect()
    }

    fn large_key_noise(&self) -> Gaussian<f64> {
        gaussian(noise::large_key_variance(self.shape.dimension() as f64))
    }

    /// Encrypts points of the torus under the large key. Each block is the start of one polynomial,
    /// whose mask all its values share; the rest of that body is dropped.
    pub fn encrypt(
        &self,
        values: &[u64],
        seeds: &mut [Seed],
        bodies: &mut [u64],
        entropy: Option<Seed>,
        job: &Job,
    ) -> Result<()> {
        check_seed_count(seeds.len(), values.len())?;
        require_length("the output", bodies.len(), values.len())?;
        job.expect(values.len());
        let size = self.shape.polynomial_size;
        let key = GlweSecretKey::from_container(&self.large[..], PolynomialSize(size));
        let pairs = draw_seeds(seeds.len(), entropy)?;
        let blocks =
            (&pairs[..], seeds, values.par_chunks(SEED_BLOCK), bodies.par_chunks_mut(SEED_BLOCK));
        blocks.into_par_iter().try_for_each(|(pair, seed, values, bodies)| {
            let mut message = Zeroizing::new(vec![0; size]);
            for (place, (out, value)) in message.iter_mut().zip(values).enumerate() {
                *out = if is_negated(&pair.0, place) { value.wrapping_neg() } else { *value };
            }
            let mut whole = self.shape.empty_polynomial_ciphertext();
            with_generator!(G => encrypt_glwe_ciphertext(
                &key,
                &mut whole,
                &PlaintextList::from_container(&message[..]),
                self.large_key_noise(),
                &mut encryption_generator::<G>(pair, seed),
            ));
            bodies.copy_from_slice(&whole.get_body().as_ref()[..values.len()]);
            job.advance(values.len())
        })
    }

    /// Decrypts to points of the torus, noise included.
    pub fn decrypt(&self, ciphertexts: &[u64], values: &mut [u64]) -> Result<()> {
        require_length("the input", ciphertexts.len(), values.len() * self.shape.words())?;
        let key = LweSecretKey::from_container(&self.large[..]);
        for (words, value) in ciphertexts.chunks_exact(self.shape.words()).zip(values) {
            let ciphertext = LweCiphertext::from_container(words, CiphertextModulus::new_native());
            *value = decrypt_lwe_ciphertext(&key, &ciphertext).0;
        }
        Ok(())
    }

    pub fn write_evaluation_keys(
        &self,
        keys: &mut SeededKeysMut,
        entropy: Option<Seed>,
        job: &Job,
    ) -> Result<()> {
        keys.view().check(&self.shape)?;
        job.expect(keys.rotation_seeds.len() + keys.keyswitch_seeds.len());
        let pairs = draw_seeds(keys.rotation_seeds.len() + keys.keyswitch_seeds.len(), entropy)?;
        let (rotation, keyswitch) = pairs.split_at(keys.rotation_seeds.len());
        self.write_keyswitch_key(keyswitch, keys.keyswitch_seeds, keys.keyswitch_bodies, job)?;
        self.write_rotation_key(rotation, keys.rotation_seeds, keys.rotation_bodies, job)
    }

    fn write_keyswitch_key(
        &self,
        pairs: &[SeedPair],
        seeds: &mut [Seed],
        bodies: &mut [u32],
        job: &Job,
    ) -> Result<()> {
        let gadget = self.shape.keyswitch;
        let small = LweSecretKey::from_container(&self.small[..]);
        let noise = gaussian(noise::small_key_variance(self.shape.lwe_dimension as f64));
        let bodies = bodies.par_chunks_mut(SEED_BLOCK * gadget.levels);
        let blocks = (pairs, seeds, bodies, self.large.par_chunks(SEED_BLOCK));
        blocks.into_par_iter().try_for_each(|(pair, seed, bodies, large)| {
            with_generator!(G => {
                let mut generator = encryption_generator::<G>(pair, seed);
                let mut block = SeededLweKeyswitchKey::from_container(
                    bodies,
                    gadget.base(),
                    gadget.count(),
                    small.lwe_dimension().to_lwe_size(),
                    crate_seed(*seed).into(),
                    CiphertextModulus::new_native(),
                );
                generate_seeded_lwe_keyswitch_key_with_pre_seeded_generator(
                    &LweSecretKey::from_container(large),
                    &small,
                    &mut block,
                    noise,
                    &mut generator,
                );
            });
            job.advance(1)
        })
    }

    fn write_rotation_key(
        &self,
        pairs: &[SeedPair],
        seeds: &mut [Seed],
        bodies: &mut [u64],
        job: &Job,
    ) -> Result<()> {
        let size = PolynomialSize(self.shape.polynomial_size);
        let large = GlweSecretKey::from_container(&self.large[..], size);
        let bodies = bodies.par_chunks_mut(self.shape.ggsw_rows() * size.0);
        (pairs, seeds, bodies, &self.small[..]).into_par_iter().try_for_each(
            |(pair, seed, bodies, &bit)| {
                with_generator!(G => {
                    let mut generator = encryption_generator::<G>(pair, seed);
                    let mut ggsw = SeededGgswCiphertext::from_container(
                        bodies,
                        GlweSize(self.shape.glwe_size()),
                        size,
                        self.shape.rotation.base(),
                        crate_seed(*seed).into(),
                        CiphertextModulus::new_native(),
                    );
                    encrypt_constant_seeded_ggsw_ciphertext_with_pre_seeded_generator(
                        &large,
                        &mut ggsw,
                        Cleartext(bit.into()),
                        self.large_key_noise(),
                        &mut generator,
                    );
                });
                job.advance(1)
            },
        )
    }
}
