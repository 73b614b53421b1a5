//! The compact form of keys and inputs: bodies, and the seeds that their masks grow from.
//!
//! Each block has a seed of its own, so that blocks are made and expanded independently.

use memmap2::MmapMut;
use rayon::prelude::*;
use tfhe::core_crypto::prelude::*;

use super::Shape;
use super::pieces::zeroed_pages;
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

    /// The words of the switching key for block `index` of the large key.
    pub(super) fn keyswitch_block(&self, shape: &Shape, index: usize) -> Result<MmapMut> {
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
        let size = small.to_lwe_size();
        let mut memory = zeroed_pages(length * size.0 * size_of::<u32>())?;
        let words: &mut [u32] = bytemuck::cast_slice_mut(&mut memory);
        let mut whole =
            LweKeyswitchKey::from_container(words, gadget.base(), gadget.count(), size, modulus);
        with_generator!(G => decompress_seeded_lwe_keyswitch_key::<_, _, _, G>(&mut whole, &seeded));
        Ok(memory)
    }
}

pub(super) fn check_seed_count(seeds: usize, values: usize) -> Result<()> {
    require(seeds == values.div_ceil(SEED_BLOCK), "the seeds don't match the number of values")
}

impl Shape {
    pub(super) fn empty_polynomial_ciphertext(&self) -> GlweCiphertextOwned<u64> {
        let (columns, size) = (GlweSize(self.glwe_size()), PolynomialSize(self.polynomial_size));
        GlweCiphertext::new(0, columns, size, CiphertextModulus::new_native())
    }
}

/// A block's ciphertexts have shifts of one mask, so rounding them errs alike. Values are negated at
/// random before encryption and again after it, and their errors then add up as independent ones do.
pub(super) fn is_negated(seed: &Seed, place: usize) -> bool {
    let hash =
        (u128::from_le_bytes(*seed) as u64 ^ place as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (hash ^ hash >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 63 == 1
}

/// Grows the picked ones of some seeded values into whole ciphertexts.
pub fn expand(
    shape: &Shape,
    seeds: &[Seed],
    bodies: &[u64],
    picks: &[usize],
    mut out: &mut [u64],
    job: &Job,
) -> Result<()> {
    check_seed_count(seeds.len(), bodies.len())?;
    require(picks.iter().all(|&pick| pick < bodies.len()), "there is no such value")?;
    require_length("the output", out.len(), picks.len() * shape.words())?;
    job.expect(picks.len());
    let mut blocks = Vec::new();
    for some in picks.chunk_by(|a, b| a / SEED_BLOCK == b / SEED_BLOCK) {
        let own;
        (own, out) = out.split_at_mut(some.len() * shape.words());
        blocks.push((some, own));
    }
    blocks.into_par_iter().try_for_each(|(picks, out)| {
        let (mut whole, modulus) =
            (shape.empty_polynomial_ciphertext(), CiphertextModulus::new_native());
        let mut body = vec![0; shape.polynomial_size];
        picks.iter().for_each(|&pick| body[pick % SEED_BLOCK] = bodies[pick]);
        let seed = seeds[picks[0] / SEED_BLOCK];
        let seeded = SeededGlweCiphertext::from_container(
            body,
            whole.glwe_size(),
            crate_seed(seed).into(),
            modulus,
        );
        with_generator!(G => decompress_seeded_glwe_ciphertext::<_, _, _, G>(&mut whole, &seeded));
        for (pick, out) in picks.iter().zip(out.chunks_exact_mut(shape.words())) {
            let (mut out, degree) =
                (LweCiphertext::from_container(out, modulus), pick % SEED_BLOCK);
            extract_lwe_sample_from_glwe_ciphertext(&whole, &mut out, MonomialDegree(degree));
            if is_negated(&seed, degree) {
                lwe_ciphertext_opposite_assign(&mut out);
            }
        }
        job.advance(picks.len())
    })
}
