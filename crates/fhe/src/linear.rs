//! Integer linear maps over ciphertexts, as block-sparse matrix products modulo 2^64.

use rayon::prelude::*;

use crate::error::{require, require_length};
use crate::{Job, Result};

/// Words of a ciphertext that are summed in registers at a time.
const TILE: usize = 32;
/// Output channels that share one pass over the inputs.
const CHANNELS_PER_TASK: usize = 16;

/// A block-sparse matrix whose blocks are shared, as a convolution shares its kernel.
pub struct BlockMap<'a> {
    /// `[block][output channel][input channel]`.
    pub blocks: &'a [i32],
    pub out_channels: usize,
    pub in_channels: usize,
    /// `[output position, input position, block]`, sorted by output position.
    pub links: &'a [[i32; 3]],
}

impl BlockMap<'_> {
    /// Adds the map of `input` to `output`. Both are `[position][sample][channel][word]`.
    pub fn accumulate(
        &self,
        input: &[u64],
        output: &mut [u64],
        samples: usize,
        words: usize,
        job: &Job,
    ) -> Result<()> {
        let in_positions = positions(input.len(), [samples, self.in_channels, words])?;
        let out_positions = positions(output.len(), [samples, self.out_channels, words])?;
        self.check(out_positions, in_positions)?;
        job.expect(output.len());
        let arch = pulp::Arch::new();
        output.par_chunks_mut(self.out_channels * words).enumerate().try_for_each(|(i, site)| {
            let (position, sample) = (i / samples, i % samples);
            let start = self.links.partition_point(|link| (link[0] as usize) < position);
            let end = self.links.partition_point(|link| (link[0] as usize) <= position);
            let tasks = site.par_chunks_mut(CHANNELS_PER_TASK * words).enumerate();
            tasks.try_for_each(|(task, rows)| {
                let terms: Vec<Terms> = (0..rows.len() / words)
                    .map(|row| {
                        let channel = task * CHANNELS_PER_TASK + row;
                        self.terms(&self.links[start..end], channel, sample, samples, words)
                    })
                    .collect();
                arch.dispatch(Sum { terms: &terms, input, rows, words });
                job.advance(rows.len())
            })
        })
    }

    fn check(&self, out_positions: usize, in_positions: usize) -> Result<()> {
        let block_size = self.out_channels * self.in_channels;
        let block_count = self.blocks.len() / block_size;
        require_length("the weights", self.blocks.len(), block_count * block_size)?;
        let limits = [out_positions, in_positions, block_count];
        let in_range = |link: &[i32; 3]| {
            link.iter().zip(limits).all(|(&i, limit)| usize::try_from(i).is_ok_and(|i| i < limit))
        };
        require(self.links.iter().all(in_range), "a link is out of range")?;
        require(self.links.is_sorted_by_key(|link| link[0]), "the links are not sorted")
    }

    fn terms(
        &self,
        links: &[[i32; 3]],
        channel: usize,
        sample: usize,
        samples: usize,
        words: usize,
    ) -> Terms {
        let mut terms = Terms::default();
        for &[_, position, block] in links {
            let row = (block as usize * self.out_channels + channel) * self.in_channels;
            let first = (position as usize * samples + sample) * self.in_channels;
            for (i, &weight) in self.blocks[row..][..self.in_channels].iter().enumerate() {
                let term = ((first + i) * words, weight.unsigned_abs());
                match weight.signum() {
                    1 => terms.added.push(term),
                    -1 => terms.subtracted.push(term),
                    _ => {}
                }
            }
        }
        terms
    }
}

fn positions(length: usize, inner: [usize; 3]) -> Result<usize> {
    let size = inner.iter().try_fold(1usize, |size, &n| size.checked_mul(n)).unwrap_or(0);
    require(size > 0 && length.is_multiple_of(size), "the ciphertexts don't fit the map")?;
    Ok(length / size)
}

/// Offsets into the input, with magnitudes: an unsigned 32-bit factor saves a multiplication.
#[derive(Default)]
struct Terms {
    added: Vec<(usize, u32)>,
    subtracted: Vec<(usize, u32)>,
}

struct Sum<'a> {
    terms: &'a [Terms],
    input: &'a [u64],
    rows: &'a mut [u64],
    words: usize,
}

impl Sum<'_> {
    #[inline(always)]
    fn columns<const WIDTH: usize>(&mut self, column: usize) {
        for (terms, row) in self.terms.iter().zip(self.rows.chunks_exact_mut(self.words)) {
            let added = weighted_sum::<WIDTH>(&terms.added, &self.input[column..]);
            let subtracted = weighted_sum::<WIDTH>(&terms.subtracted, &self.input[column..]);
            for (i, word) in row[column..][..WIDTH].iter_mut().enumerate() {
                *word = word.wrapping_add(added[i]).wrapping_sub(subtracted[i]);
            }
        }
    }
}

#[inline(always)]
fn weighted_sum<const WIDTH: usize>(terms: &[(usize, u32)], input: &[u64]) -> [u64; WIDTH] {
    let mut sum = [0u64; WIDTH];
    for &(offset, weight) in terms {
        for (total, word) in sum.iter_mut().zip(&input[offset..][..WIDTH]) {
            *total = total.wrapping_add(word.wrapping_mul(u64::from(weight)));
        }
    }
    sum
}

impl pulp::WithSimd for Sum<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: pulp::Simd>(mut self, _: S) {
        let tiled = self.words - self.words % TILE;
        for column in (0..tiled).step_by(TILE) {
            self.columns::<TILE>(column);
        }
        for column in tiled..self.words {
            self.columns::<1>(column);
        }
    }
}
