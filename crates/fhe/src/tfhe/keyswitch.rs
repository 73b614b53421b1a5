//! The switch from the large key to the small one, as a matrix product modulo 2^32.

use bytemuck::Zeroable;
use pulp::{Simd, WithSimd};
use tfhe::core_crypto::prelude::*;

use super::pieces::Pieces;
use super::simd::{Aligned, Isa};
use super::{SEED_BLOCK, SeededKeys, Shape};
use crate::{Job, Result};

/// Columns of the key that are stored together: one cache line.
const PANEL: usize = 16;
/// Ciphertexts whose sums are held in registers together.
const GROUP: usize = 4;

pub(super) struct KeyswitchKey {
    shape: Shape,
    isa: Isa,
    /// For each block of the large key: `[panel][coefficient][level][column]`.
    blocks: Pieces,
}

fn panels(shape: &Shape) -> usize {
    (shape.lwe_dimension + 1).div_ceil(PANEL)
}

impl KeyswitchKey {
    pub fn prepare(shape: Shape, keys: &SeededKeys, isa: Isa, job: &Job) -> Result<Self> {
        let rows = SEED_BLOCK * shape.keyswitch.levels;
        let fill = |index, lines: &mut [[u32; PANEL]]| {
            job.advance(1)?;
            let key = keys.keyswitch_block(&shape, index)?;
            let key: &[u32] = bytemuck::cast_slice(&key);
            for (row, words) in key.chunks(shape.lwe_dimension + 1).enumerate() {
                for (panel, words) in words.chunks(PANEL).enumerate() {
                    lines[panel * rows + row][..words.len()].copy_from_slice(words);
                }
            }
            Ok(())
        };
        let blocks = Pieces::filled(keys.keyswitch_seeds.len(), panels(&shape) * rows, fill)?;
        Ok(Self { shape, isa, blocks })
    }

    pub fn switch(&self, ciphertexts: &[u64], job: &Job) -> Result<Vec<LweCiphertextOwned<u32>>> {
        let (shape, gadget) = (&self.shape, self.shape.keyswitch);
        let groups = (ciphertexts.len() / shape.words()).div_ceil(GROUP);
        let rows = SEED_BLOCK * gadget.levels;
        let decomposer = SignedDecomposer::<u64>::new(gadget.base(), gadget.count());
        let mut digits = vec![[0u32; GROUP]; groups * rows];
        let mut sums = Aligned::zeroed::<[u32; PANEL]>(panels(shape) * groups * GROUP)?;
        for index in 0..shape.dimension() / SEED_BLOCK {
            for (i, ciphertext) in ciphertexts.chunks(shape.words()).enumerate() {
                let mask = &ciphertext[index * SEED_BLOCK..][..SEED_BLOCK];
                let cells = digits[i / GROUP * rows..].chunks_exact_mut(gadget.levels);
                for (&word, cells) in mask.iter().zip(cells) {
                    for (cell, term) in cells.iter_mut().zip(decomposer.decompose(word)) {
                        cell[i % GROUP] = term.value() as u32;
                    }
                }
            }
            let block = self.blocks.view(index);
            self.isa.run(Product { block, digits: &digits, rows, sums: &mut sums });
            job.advance(0)?;
        }
        let sums = sums.view::<[u32; PANEL]>();
        let switched = ciphertexts.chunks(shape.words()).enumerate().map(|(i, ciphertext)| {
            let sum = sums[i..].iter().step_by(groups * GROUP).flatten();
            let mut words: Vec<u32> =
                sum.take(shape.lwe_dimension + 1).map(|w| w.wrapping_neg()).collect();
            let body = (ciphertext[shape.dimension()].wrapping_add(1 << 31) >> 32) as u32;
            words[shape.lwe_dimension] = words[shape.lwe_dimension].wrapping_add(body);
            LweCiphertext::from_container(words, CiphertextModulus::new_native())
        });
        Ok(switched.collect())
    }
}

struct Product<'a> {
    block: &'a [[u32; PANEL]],
    /// `[group][row][ciphertext]`.
    digits: &'a [[u32; GROUP]],
    rows: usize,
    /// `[panel][group][ciphertext][column]`.
    sums: &'a mut Aligned,
}

impl WithSimd for Product<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, s: S) {
        let width = PANEL / S::U32_LANES;
        let mut tiles = self.sums.view_mut::<S::u32s>().chunks_exact_mut(GROUP * width);
        for panel in bytemuck::cast_slice::<_, S::u32s>(self.block).chunks_exact(self.rows * width)
        {
            for (digits, tile) in self.digits.chunks_exact(self.rows).zip(&mut tiles) {
                let mut sums = [[S::u32s::zeroed(); PANEL]; GROUP];
                for (line, digits) in panel.chunks_exact(width).zip(digits) {
                    for (sums, &digit) in sums.iter_mut().zip(digits) {
                        let digit = s.splat_u32s(digit);
                        for (sum, &key) in sums.iter_mut().zip(line) {
                            *sum = s.add_u32s(*sum, s.mul_u32s(key, digit));
                        }
                    }
                }
                for (totals, sums) in tile.chunks_exact_mut(width).zip(&sums) {
                    for (total, &sum) in totals.iter_mut().zip(sums) {
                        *total = s.add_u32s(*total, sum);
                    }
                }
            }
        }
    }
}
