//! Blind rotation of a batch of tables.
//!
//! The batch takes each step together, so a piece of the key is read from memory once for all of
//! it. Accumulators are doubles, in turns of the torus: digits come from rounding, and nothing is
//! converted to or from integers until the end.

use bytemuck::Zeroable;
use pulp::{Simd, WithSimd};
use tfhe::core_crypto::prelude::*;

use super::fft::Fft;
use super::pieces::Pieces;
use super::simd::{Aligned, Complex, Isa, mul_add, round_product, wrap};
use super::{SeededKeys, Shape};
use crate::{Job, Result};

const TURN: f64 = (1u128 << 64) as f64;
/// Doubles after each polynomial. In an accumulator they continue it, negated, so that a vector
/// can be read across the end. Between spectra they keep the rows out of each other's cache sets.
const PADDING: usize = 16;

/// A ciphertext under the small key, modulo 2N.
pub(super) struct Switched {
    pub mask: Vec<usize>,
    pub body: usize,
    /// Differs between any two ciphertexts whose results may be summed.
    pub identity: u64,
}

pub(super) struct RotationKey {
    shape: Shape,
    isa: Isa,
    fft: Fft,
    /// For each coefficient of the small key: `[frequency][polynomial][level][column]`.
    steps: Pieces,
    /// A GLWE ciphertext, in turns, of less than the decomposition can see.
    zero: Vec<f64>,
}

impl RotationKey {
    pub fn prepare(shape: Shape, keys: &SeededKeys, isa: Isa, job: &Job) -> Result<Self> {
        let fft = Fft::new(shape.polynomial_size, isa.lanes())?;
        let length = shape.ggsw_rows() * shape.glwe_size() * shape.polynomial_size;
        let steps = Pieces::filled(shape.lwe_dimension, length, |index, step| {
            job.advance(1)?;
            isa.run(Transform { shape: &shape, fft: &fft, ggsw: keys.ggsw(&shape, index), step })
        })?;
        // The body's row at the finest level, which the crate stores first.
        let row = shape.glwe_size() * shape.polynomial_size;
        let ggsw = keys.ggsw(&shape, 0);
        let words = &ggsw.as_ref()[shape.glwe_dimension * row..][..row];
        let zero = words.iter().map(|&word| word as i64 as f64 / TURN).collect();
        Ok(Self { shape, isa, fft, steps, zero })
    }

    /// Writes a ciphertext of `tables[i]` at the phase of `inputs[i]`, for each `i`.
    pub fn rotate(
        &self,
        inputs: &[Switched],
        tables: &[&[f64]],
        out: &mut [u64],
        job: &Job,
    ) -> Result<()> {
        let shape = &self.shape;
        let stride = shape.polynomial_size + PADDING;
        let length = shape.glwe_size() * stride;
        let mut accumulators = Aligned::zeroed::<f64>(inputs.len() * length)?;
        let accumulators = accumulators.view_mut::<f64>();
        let mut spectra = Aligned::zeroed::<f64>(shape.ggsw_rows() * stride)?;
        for ((accumulator, input), table) in accumulators.chunks_mut(length).zip(inputs).zip(tables)
        {
            load_table(&mut accumulator[length - stride..], table, input.body);
            self.scramble(accumulator, input.identity);
        }
        for index in 0..shape.lwe_dimension {
            self.isa.run(Step { key: self, index, inputs, accumulators, spectra: &mut spectra });
            job.advance(inputs.len())?;
        }
        for (accumulator, out) in accumulators.chunks(length).zip(out.chunks_mut(shape.words())) {
            extract(accumulator, shape.polynomial_size, out);
        }
        Ok(())
    }

    /// Adds an encryption of zero that depends on `identity`. The noise formula assumes random
    /// digits, which a bare table lacks; and equal inputs would otherwise get equal noise.
    fn scramble(&self, accumulator: &mut [f64], identity: u64) {
        let size = self.shape.polynomial_size;
        let hash = identity.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let hash = (hash ^ hash >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        // One is even and one is odd, so they can't cancel.
        let shifts = [(hash >> 44) as usize & !1, (hash >> 24) as usize & 0xf_ffff | 1];
        for (polynomial, zero) in accumulator.chunks_mut(size + PADDING).zip(self.zero.chunks(size))
        {
            for (i, coefficient) in polynomial.iter_mut().enumerate() {
                for at in shifts.map(|shift| i + shift) {
                    let term = zero[at & (size - 1)];
                    *coefficient += if at & size == 0 { term } else { -term };
                }
            }
        }
    }
}

/// Fills `body`, and its padding, with the table stretched to N entries and divided by X^shift.
fn load_table(body: &mut [f64], table: &[f64], shift: usize) {
    let size = body.len() - PADDING;
    let stretch = (size / table.len()).ilog2();
    for (i, coefficient) in body.iter_mut().enumerate() {
        let entry = table[((i + shift) & (size - 1)) >> stretch];
        let entry = entry - entry.round();
        *coefficient = if (i + shift) & size == 0 { entry } else { -entry };
    }
}

/// The accumulator's constant coefficient, as a ciphertext under the large key.
fn extract(accumulator: &[f64], size: usize, out: &mut [u64]) {
    let word = |turns: f64| (turns * TURN) as i64 as u64;
    // The last chunk of `out` is the body alone.
    for (polynomial, out) in accumulator.chunks(size + PADDING).zip(out.chunks_mut(size)) {
        out[0] = word(polynomial[0]);
        for (out, &coefficient) in out[1..].iter_mut().zip(polynomial[..size].iter().rev()) {
            *out = word(-coefficient);
        }
    }
}

/// Takes one GGSW ciphertext to the Fourier domain, with the inverse transform's factor.
struct Transform<'a> {
    shape: &'a Shape,
    fft: &'a Fft,
    ggsw: GgswCiphertextOwned<u64>,
    step: &'a mut [f64],
}

impl WithSimd for Transform<'_> {
    type Output = Result<()>;

    #[inline(always)]
    fn with_simd<S: Simd>(self, s: S) -> Result<()> {
        let (size, lanes) = (self.shape.polynomial_size, S::F64_LANES);
        let (columns, levels) = (self.shape.glwe_size(), self.shape.rotation.levels);
        let count = self.shape.ggsw_rows() * columns;
        let scale = 2.0 / (TURN * size as f64);
        let step: &mut [Complex<S>] = bytemuck::cast_slice_mut(self.step);
        let mut spectrum = Aligned::zeroed::<f64>(size)?;
        for (index, polynomial) in self.ggsw.as_ref().chunks(size).enumerate() {
            let (low, high) = polynomial.split_at(size / 2);
            let vectors = spectrum.view_mut::<f64>().chunks_exact_mut(2 * lanes);
            for ((vector, low), high) in vectors.zip(low.chunks(lanes)).zip(high.chunks(lanes)) {
                for (cell, &word) in vector.iter_mut().zip(low.iter().chain(high)) {
                    *cell = word as i64 as f64 * scale;
                }
            }
            self.fft.forward(s, spectrum.view_mut());
            // The crate stores `[level][polynomial][column]`, with the finest level first.
            let level = levels - 1 - index / (columns * columns);
            let slot = (index / columns % columns * levels + level) * columns + index % columns;
            let frequencies = step.chunks_exact_mut(count);
            for (frequency, &value) in frequencies.zip(spectrum.view::<Complex<S>>()) {
                frequency[slot] = value;
            }
        }
        Ok(())
    }
}

/// Multiplies each accumulator by X^(a s), for one coefficient s of the small key.
struct Step<'a> {
    key: &'a RotationKey,
    index: usize,
    inputs: &'a [Switched],
    accumulators: &'a mut [f64],
    spectra: &'a mut Aligned,
}

impl WithSimd for Step<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, s: S) {
        let RotationKey { shape, fft, steps, .. } = self.key;
        let (size, levels) = (shape.polynomial_size, shape.rotation.levels);
        let (vectors, pitch) = (size / 2 / S::F64_LANES, (size + PADDING) / 2 / S::F64_LANES);
        let base = (1u64 << shape.rotation.base_log) as f64;
        let key = steps.view::<Complex<S>>(self.index);
        let spectra = self.spectra.view_mut::<Complex<S>>();
        let accumulators = self.accumulators.chunks_exact_mut(shape.glwe_size() * (size + PADDING));
        for (accumulator, input) in accumulators.zip(self.inputs) {
            let polynomials = accumulator.chunks_exact(size + PADDING);
            for (polynomial, rows) in polynomials.zip(spectra.chunks_exact_mut(levels * pitch)) {
                let shift = input.mask[self.index];
                if levels == 1 {
                    difference::<S, true>(s, polynomial, shift, base, &mut rows[..vectors]);
                } else {
                    difference::<S, false>(s, polynomial, shift, base, &mut rows[..vectors]);
                    decompose(s, rows, pitch, base);
                }
                for row in rows.chunks_exact_mut(pitch) {
                    fft.forward(s, &mut row[..vectors]);
                }
            }
            match shape.glwe_size() {
                2 => multiply::<S, 2>(s, spectra, pitch, key),
                3 => multiply::<S, 3>(s, spectra, pitch, key),
                4 => multiply::<S, 4>(s, spectra, pitch, key),
                _ => multiply::<S, 5>(s, spectra, pitch, key),
            }
            let polynomials = accumulator.chunks_exact_mut(size + PADDING);
            for (polynomial, row) in polynomials.zip(spectra.chunks_exact_mut(pitch)) {
                fft.inverse(s, &mut row[..vectors]);
                accumulate(s, polynomial, &row[..vectors]);
            }
        }
    }
}

/// Writes `(X^shift - 1) * polynomial` modulo 1 to `out`; with `DIGIT`, its leading digit.
#[inline(always)]
fn difference<S: Simd, const DIGIT: bool>(
    s: S,
    polynomial: &[f64],
    shift: usize,
    base: f64,
    out: &mut [Complex<S>],
) {
    let (size, lanes) = (polynomial.len() - PADDING, S::F64_LANES);
    let base = s.splat_f64s(base);
    // Both halves are read in two straight runs, which break at the same vector.
    let seam = (shift % (size / 2)).div_ceil(lanes);
    for (start, end) in [(0, seam), (seam, out.len())] {
        let length = (end - start) * lanes;
        let run = |half: usize| {
            let to = half * size / 2 + start * lanes;
            let from = to + 2 * size - shift;
            let sign = if from & size == 0 { -1.0 } else { 1.0 };
            (&polynomial[from & (size - 1)..][..length], &polynomial[to..][..length], sign)
        };
        let ((low_moved, low, low_sign), (high_moved, high, high_sign)) = (run(0), run(1));
        let signs = [s.splat_f64s(low_sign), s.splat_f64s(high_sign)];
        let low = low_moved.chunks_exact(lanes).zip(low.chunks_exact(lanes));
        let high = high_moved.chunks_exact(lanes).zip(high.chunks_exact(lanes));
        for ((out, low), high) in out[start..end].iter_mut().zip(low).zip(high) {
            for (part, (moved, kept)) in [low, high].into_iter().enumerate() {
                // This is the difference negated; `accumulate` subtracts.
                let x = wrap(s, s.mul_add_e_f64s(load::<S>(moved), signs[part], load::<S>(kept)));
                out[part] = if DIGIT { round_product(s, x, base) } else { x };
            }
        }
    }
}

#[inline(always)]
fn load<S: Simd>(values: &[f64]) -> S::f64s {
    bytemuck::pod_read_unaligned(bytemuck::cast_slice(values))
}

/// Replaces the fractions in the first row by their balanced digits, one level to a row.
#[inline(always)]
fn decompose<S: Simd>(s: S, rows: &mut [Complex<S>], pitch: usize, base: f64) {
    let base = s.splat_f64s(base);
    let mut rows: &mut [S::f64s] = rows.as_flattened_mut();
    while rows.len() > 2 * pitch {
        let (row, rest) = rows.split_at_mut(2 * pitch);
        let is_last = rest.len() == 2 * pitch;
        for (x, next) in row.iter_mut().zip(rest.iter_mut()) {
            let digit = round_product(s, *x, base);
            let remainder = s.sub_f64s(s.mul_f64s(*x, base), digit);
            *x = digit;
            *next = if is_last { round_product(s, remainder, base) } else { remainder };
        }
        rows = rest;
    }
}

/// Replaces the first `COLUMNS` spectra by the product of all of them with the key's matrix.
#[inline(always)]
fn multiply<S: Simd, const COLUMNS: usize>(
    s: S,
    spectra: &mut [Complex<S>],
    pitch: usize,
    key: &[Complex<S>],
) {
    let rows = spectra.len() / pitch;
    for (frequency, matrix) in key.as_chunks::<COLUMNS>().0.chunks_exact(rows).enumerate() {
        let mut sums = [Complex::<S>::zeroed(); COLUMNS];
        for (row, entries) in matrix.iter().enumerate() {
            let digit = spectra[row * pitch + frequency];
            for (sum, &entry) in sums.iter_mut().zip(entries) {
                *sum = mul_add(s, digit, entry, *sum);
            }
        }
        for (column, sum) in sums.into_iter().enumerate() {
            spectra[column * pitch + frequency] = sum;
        }
    }
}

#[inline(always)]
fn accumulate<S: Simd>(s: S, polynomial: &mut [f64], product: &[Complex<S>]) {
    let vectors: &mut [S::f64s] = bytemuck::cast_slice_mut(polynomial);
    let (low, rest) = vectors.split_at_mut(product.len());
    let (high, padding) = rest.split_at_mut(product.len());
    for ((low, high), [re, im]) in low.iter_mut().zip(high).zip(product) {
        *low = wrap(s, s.sub_f64s(*low, *re));
        *high = wrap(s, s.sub_f64s(*high, *im));
    }
    padding[0] = s.neg_f64s(low[0]);
}
