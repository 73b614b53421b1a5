//! Weights of 4 or 8 bits in groups, and activations in blocks of 8 bits.

use bytemuck::from_bytes;
use half::f16;
use serde::Deserialize;

use super::movement::from_start;
use crate::DType::{self, Float32, Int64, Uint8};
use crate::error::{Result, product, require};
use crate::native::check::Checker;
use crate::native::context::Context;
use crate::native::plan::View;
use crate::simd::math::ROUNDER;
use crate::simd::{BLOCK, Block, LANES, Simd};

pub const SCALE_BYTES: usize = size_of::<[f16; LANES]>();
/// A block whose values are all below this becomes zeros, as 127 over it could overflow.
const NEGLIGIBLE: f32 = 1e-30;

/// A run of a panel is a list of groups. Each is its 16 scales, and then its blocks of weights.
#[derive(Clone, Copy, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Format {
    pub bits: usize,
    /// In a group; the last one of a run may have fewer.
    pub blocks: usize,
}

impl Format {
    /// Of a panel's run of so many blocks.
    #[inline(always)]
    pub fn bytes(self, run: usize) -> usize {
        run * self.block_bytes() + run.div_ceil(self.blocks) * SCALE_BYTES
    }

    fn block_bytes(self) -> usize {
        BLOCK * LANES * self.bits / 8
    }

    /// Each place of `weights` begins `runs` runs. Returns the number of places.
    pub fn check(self, c: &mut Checker, weights: &View, runs: usize, run: usize) -> Result<usize> {
        require(
            [4, 8].contains(&self.bits) && (1..=8).contains(&self.blocks),
            "a format is unknown",
        )?;
        let is_even = weights.axes.iter().all(|axis| axis.1.is_multiple_of(2));
        require(is_even && weights.offset.is_multiple_of(2), "its scales are not aligned")?;
        c.reads(weights, Uint8, product([runs, self.bytes(product([run])?)])?)
    }
}

/// Rounds rows of floats to blocks. The last block of a row is filled up with zeros.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Quantize {
    source: View,
    target: View,
    width: usize,
}

#[inline(always)]
fn quantize(values: &[f32; BLOCK]) -> Block {
    // Magnitudes order as their bits do, and a NaN comes out on top and so spreads.
    let peak = f32::from_bits(values.iter().fold(0, |most, x| most.max(x.abs().to_bits())));
    let factor = if peak > NEGLIGIBLE { 127.0 / peak } else { 0.0 };
    let (mut codes, mut sum) = ([0; BLOCK], 0);
    for (code, x) in codes.iter_mut().zip(values) {
        *code = (x * factor + ROUNDER).to_bits() as i8;
        sum += i32::from(*code);
    }
    Block { codes, scale: peak / 127.0, offset: -8 * sum }
}

impl Quantize {
    pub fn check(&self, c: &mut Checker) -> Result {
        let rows = c.reads(&self.source, Float32, self.width)?;
        let written = c.writes_samples(&self.target, DType::Block, self.width.div_ceil(BLOCK))?;
        require(written == rows, "a step's views differ in length")
    }

    pub fn run<S: Simd>(&self, s: S, cx: &Context) -> Result {
        let (source, target) = (cx.read::<f32>(&self.source), cx.write::<Block>(&self.target));
        cx.split(
            s,
            cx.share(self.target.len()),
            self.width + 20,
            #[inline(always)]
            |rows, _| {
                for row in rows {
                    let (whole, rest) = source[self.source.at(row)..][..self.width].as_chunks();
                    let out = target.row(self.target.at(row), self.width.div_ceil(BLOCK));
                    for (block, values) in out.iter_mut().zip(whole) {
                        *block = quantize(values);
                    }
                    if !rest.is_empty() {
                        let mut padded = [0.0; BLOCK];
                        padded[..rest.len()].copy_from_slice(rest);
                        out[whole.len()] = quantize(&padded);
                    }
                }
            },
        );
        Ok(())
    }
}

/// Looks up columns of packed weights, so that an embedding can share them with a dense layer.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Unpack {
    weights: View,
    indices: View,
    target: View,
    format: Format,
    columns: usize,
    width: usize,
}

impl Unpack {
    pub fn check(&self, c: &mut Checker) -> Result {
        let panels = product([self.columns])?.div_ceil(LANES);
        self.format.check(c, &self.weights, panels, self.width.div_ceil(BLOCK))?;
        let rows = c.writes_samples(&self.target, Float32, self.width)?;
        c.reads_exactly(rows, &self.indices, Int64, 1)
    }

    pub fn run(&self, _: impl Simd, cx: &Context) -> Result {
        let (weights, indices) = (cx.read::<u8>(&self.weights), cx.read::<i64>(&self.indices));
        let (format, target) = (self.format, cx.write::<f32>(&self.target));
        for row in 0..cx.share(self.target.len()) {
            let column = from_start(indices[self.indices.at(row)], self.columns)?;
            let (start, lane) =
                (column / LANES * format.bytes(self.width.div_ceil(BLOCK)), column % LANES);
            let panel = &weights[self.weights.offset + start..];
            for (block, out) in
                target.row(self.target.at(row), self.width).chunks_mut(BLOCK).enumerate()
            {
                let group = &panel[block / format.blocks * format.bytes(format.blocks)..];
                let scale = from_bytes::<f16>(&group[2 * lane..][..2]).to_f32();
                let codes =
                    &group[SCALE_BYTES + block % format.blocks * format.block_bytes() + 4 * lane..];
                for (k, out) in out.iter_mut().enumerate() {
                    let code = match format.bits {
                        4 => (codes[k / 8 * 64 + k % 4] >> (k & 4) & 15) as i8 - 8,
                        _ => codes[k / 4 * 64 + k % 4] as i8,
                    };
                    *out = scale * f32::from(code);
                }
            }
        }
        Ok(())
    }
}
