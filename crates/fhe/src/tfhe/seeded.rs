//! The compact form of keys and inputs: bodies, and the seeds that their masks grow from.
//!
//! Each block has a seed of its own, so that blocks are made and expanded independently.

use rayon::prelude::*;
use tfhe::core_crypto::prelude::*;

use super::Shape;
use super::random::{crate_seed, with_generator};
use crate::error::{require, require_length};
use crate::{Job, Result};

pub type Seed = [u8; 16];

/// Ciphertexts, or coefficients of the large key, that share a seed.
pub const SEED_BLOCK: usize = 256;

/// Evaluation keys as they travel.
#[derive(Clone, Copy)]
pub struct SeededKeys<'a> {
    /// One for each coefficient of the small key.
    pub rotation_seeds: &'a [Seed],
    pub rotation_bodies: &'a [u64],
    /// One for each block of the large key.
    pub keyswitch_seeds: &'a [Seed],
    pub keyswitch_bodies: &'a [u32],
}

/// Room for [`SeededKeys`].
pub struct SeededKeysMut<'a> {
    pub rotation_seeds: &'a mut [Seed],
    pub rotation_bodies: &'a mut [u64],
    pub keyswitch_seeds: &'a mut [Seed],
    pub keyswitch_bodies: &'a mut [u32],
}

impl SeededKeysMut<'_> {
    pub fn view(&self) -> SeededKeys<'_> {
        SeededKeys {
            rotation_seeds: self.rotation_seeds,
            rotation_bodies: self.rotation_bodies,
            keyswitch_seeds: self.keyswitch_seeds,
            keyswitch_bodies: self.keyswitch_bodies,
        }
    }
}

impl SeededKeys<'_> {
    pub(super) fn check(&self, shape: &Shape) -> Result<()> {
        let (small, large) = (shape.lwe_dimension, shape.dimension());
        let rotation = small * shape.ggsw_rows() * shape.polynomial_size;
        let keyswitch = large * shape.keyswitch.levels;
        require_length("the rotation key's seed list", self.rotation_seeds.len(), small)?;
        require_length("the rotation key", self.rotation_bodies.len(), rotation)?;
        require_length("the switching key", self.keyswitch_bodies.len(), keyswitch)?;
        require_length(
            "the switching key's seed list",
            self.keyswitch_seeds.len(),
            large / SEED_BLOCK,
        )
    }

    /// The encryption of coefficient `index` of the small key.
    pub(super) fn ggsw(&self, shape: &Shape, index: usize) -> GgswCiphertextOwned<u64> {
        let length = shape.ggsw_rows() * shape.polynomial_size;
        let (glwe_size, size) =
            (GlweSize(shape.glwe_size()), PolynomialSize(shape.polynomial_size));
        let (gadget, modulus) = (shape.rotation, CiphertextModulus::new_native());
        let seeded = SeededGgswCiphertext::from_container(
            &self.rotation_bodies[index * length..][..length],
            glwe_size,
            size,
            gadget.base(),
            crate_seed(self.rotation_seeds[index]).into(),
            modulus,
        );
        let mut whole =
            GgswCiphertext::new(0, glwe_size, size, gadget.base(), gadget.count(), modulus);
        with_generator!(G => decompress_seeded_ggsw_ciphertext::<_, _, _, G>(&mut whole, &seeded));
        whole
    }

    /// The part of the switching key for block `index` of the large key.
    pub(super) fn keyswitch_block(&self, shape: &Shape, index: usize) -> LweKeyswitchKeyOwned<u32> {
        let (gadget, modulus) = (shape.keyswitch, CiphertextModulus::new_native());
        let (length, small) = (SEED_BLOCK * gadget.levels, LweDimension(shape.lwe_dimension));
        let seeded = SeededLweKeyswitchKey::from_container(
            &self.keyswitch_bodies[index * length..][..length],
            gadget.base(),
            gadget.count(),
            small.to_lwe_size(),
            crate_seed(self.keyswitch_seeds[index]).into(),
            modulus,
        );
        let block = LweDimension(SEED_BLOCK);
        let mut whole =
            LweKeyswitchKey::new(0, gadget.base(), gadget.count(), block, small, modulus);
        with_generator!(G => decompress_seeded_lwe_keyswitch_key::<_, _, _, G>(&mut whole, &seeded));
        whole
    }
}

pub(super) fn check_seed_count(seeds: usize, values: usize) -> Result<()> {
    require(seeds == values.div_ceil(SEED_BLOCK), "the seeds don't match the number of values")
}

/// Grows seeded ciphertexts into whole ones.
pub fn expand(
    shape: &Shape,
    seeds: &[Seed],
    bodies: &[u64],
    out: &mut [u64],
    job: &Job,
) -> Result<()> {
    check_seed_count(seeds.len(), bodies.len())?;
    require_length("the output", out.len(), bodies.len() * shape.words())?;
    job.expect(bodies.len());
    let (size, modulus) = (LweSize(shape.words()), CiphertextModulus::new_native());
    let blocks = (seeds, bodies.par_chunks(SEED_BLOCK), out.par_chunks_mut(SEED_BLOCK * size.0));
    blocks.into_par_iter().try_for_each(|(&seed, bodies, out)| {
        let seeded = SeededLweCiphertextList::from_container(bodies, size, crate_seed(seed).into(), modulus);
        let mut whole = LweCiphertextList::from_container(out, size, modulus);
        with_generator!(G => decompress_seeded_lwe_ciphertext_list::<_, _, _, G>(&mut whole, &seeded));
        job.advance(bodies.len())
    })
}
