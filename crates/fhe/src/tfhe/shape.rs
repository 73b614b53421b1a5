use tfhe::core_crypto::prelude::*;

use super::SEED_BLOCK;
use crate::Result;
use crate::error::require;

/// The dimensions of a key set, within what the kernels can compute.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub(super) lwe_dimension: usize,
    pub(super) glwe_dimension: usize,
    pub(super) polynomial_size: usize,
    pub(super) rotation: Gadget,
    pub(super) keyswitch: Gadget,
}

/// A decomposition into `levels` signed digits of `base_log` bits.
#[derive(Clone, Copy, Debug)]
pub(super) struct Gadget {
    pub base_log: usize,
    pub levels: usize,
}

impl Gadget {
    fn new((base_log, levels): (usize, usize), most_bits: usize) -> Result<Self> {
        let fits = (1..=30).contains(&base_log)
            && (1..=most_bits).contains(&levels.saturating_mul(base_log));
        require(fits, "a decomposition is out of range")?;
        Ok(Self { base_log, levels })
    }

    pub fn base(self) -> DecompositionBaseLog {
        DecompositionBaseLog(self.base_log)
    }

    pub fn count(self) -> DecompositionLevelCount {
        DecompositionLevelCount(self.levels)
    }
}

impl Shape {
    /// `rotation` and `keyswitch` are each a base's logarithm and a number of levels.
    pub fn new(
        lwe_dimension: usize,
        glwe_dimension: usize,
        polynomial_size: usize,
        rotation: (usize, usize),
        keyswitch: (usize, usize),
    ) -> Result<Self> {
        require((1..=4096).contains(&lwe_dimension), "the LWE dimension is out of range")?;
        require((1..=4).contains(&glwe_dimension), "the GLWE dimension is out of range")?;
        require(
            polynomial_size.is_power_of_two() && (SEED_BLOCK..=65536).contains(&polynomial_size),
            "the polynomial size is not a power of two from 256 to 65536",
        )?;
        // The accumulator is a double, and the key switch works in 32 bits.
        let (rotation, keyswitch) = (Gadget::new(rotation, 52)?, Gadget::new(keyswitch, 32)?);
        Ok(Self { lwe_dimension, glwe_dimension, polynomial_size, rotation, keyswitch })
    }

    /// The dimension of the large key.
    pub fn dimension(&self) -> usize {
        self.glwe_dimension * self.polynomial_size
    }

    /// The 64-bit words in one ciphertext: the mask, then the body.
    pub fn words(&self) -> usize {
        self.dimension() + 1
    }

    pub(super) fn glwe_size(&self) -> usize {
        self.glwe_dimension + 1
    }

    /// The GLWE ciphertexts in one GGSW ciphertext.
    pub(super) fn ggsw_rows(&self) -> usize {
        self.glwe_size() * self.rotation.levels
    }
}
