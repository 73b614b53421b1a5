//! Lookups: the one operation that needs the evaluation keys.

use rayon::prelude::*;
use tfhe::core_crypto::prelude::*;

use super::keyswitch::KeyswitchKey;
use super::rotation::{RotationKey, Switched};
use super::{Isa, SeededKeys, Shape};
use crate::error::{require, require_length};
use crate::{Job, Result};

/// The most ciphertexts that share one pass over the keys.
const BATCH: usize = 32;

/// Tables over half the torus, with entries in turns. The other half gives their negatives.
pub struct Tables<'a> {
    /// `[table][entry]`. Ciphertext `i` uses table `i` modulo their number.
    pub entries: &'a [f64],
    /// A power of two, up to the polynomial size.
    pub length: usize,
    /// The ciphertexts are numbered from here. Different numbers give independent noise.
    pub first_identity: u64,
}

/// Evaluation keys, expanded and laid out for the kernels.
pub struct EvaluationKey {
    shape: Shape,
    pub(super) keyswitch: KeyswitchKey,
    rotation: RotationKey,
}

impl EvaluationKey {
    pub fn prepare(shape: Shape, keys: &SeededKeys, isa: Isa, job: &Job) -> Result<Self> {
        keys.check(&shape)?;
        job.expect(keys.rotation_seeds.len() + keys.keyswitch_seeds.len());
        let keyswitch = KeyswitchKey::prepare(shape, keys, isa, job)?;
        Ok(Self { shape, keyswitch, rotation: RotationKey::prepare(shape, keys, isa, job)? })
    }

    /// Replaces each ciphertext by a new one of the table entry that its phase falls in.
    pub fn lookup(&self, ciphertexts: &mut [u64], tables: &Tables, job: &Job) -> Result<()> {
        let (words, length, first) = (self.shape.words(), tables.length, tables.first_identity);
        let count = ciphertexts.len() / words;
        require_length("the input", ciphertexts.len(), count * words)?;
        let fits = length.is_power_of_two() && length <= self.shape.polynomial_size;
        require(fits, "a table's length is not a power of two up to the polynomial size")?;
        let whole = !tables.entries.is_empty() && tables.entries.len().is_multiple_of(length);
        require(whole, "the tables are not whole")?;
        require(tables.entries.iter().all(|entry| entry.is_finite()), "a table is not finite")?;
        job.expect(count * self.shape.lwe_dimension);
        let tables: Vec<&[f64]> = tables.entries.chunks(length).collect();

        // Equal batches, and equally many for each thread.
        let batches = count.div_ceil(BATCH).next_multiple_of(rayon::current_num_threads());
        let batch = count.div_ceil(batches.max(1)).max(1);
        let batches = ciphertexts.par_chunks_mut(batch * words).with_max_len(1).enumerate();
        batches.try_for_each(|(index, ciphertexts)| {
            let small = self.keyswitch.switch(ciphertexts, job)?;
            let identities = (index * batch..).map(|i| first.wrapping_add(i as u64));
            let inputs =
                small.into_iter().zip(identities).map(|(c, id)| self.switch_modulus(c, id));
            let inputs: Vec<_> = inputs.collect();
            let chosen = (0..inputs.len()).map(|i| tables[(index * batch + i) % tables.len()]);
            self.rotation.rotate(&inputs, &chosen.collect::<Vec<_>>(), ciphertexts, job)
        })
    }

    /// The centred switch shifts by half a step, so it rounds the phase down, not to nearest.
    fn switch_modulus(&self, ciphertext: LweCiphertextOwned<u32>, identity: u64) -> Switched {
        let log_modulus =
            PolynomialSize(self.shape.polynomial_size).to_blind_rotation_input_modulus_log();
        let switched =
            lwe_ciphertext_centered_binary_modulus_switch::<u32, usize, _>(ciphertext, log_modulus);
        Switched { mask: switched.mask().collect(), body: switched.body(), identity }
    }
}
