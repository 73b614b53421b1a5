//! What the products share: a few rows times a panel of 16 columns, and what follows the sums.

use half::f16;
use half::slice::HalfFloatSliceExt;
use serde::Deserialize;

use crate::DType::Float32;
use crate::Result;
use crate::native::check::Checker;
use crate::native::context::Context;
use crate::native::plan::View;
use crate::simd::{LANES, Simd};

/// A type that a panel can be stored in.
pub trait Stored: bytemuck::Pod + Send + Sync {
    fn convert(values: &mut [f32], out: &mut [Self]);
    fn load<S: Simd>(s: S, line: &[Self; LANES]) -> S::Vector;
}

impl Stored for f32 {
    fn convert(values: &mut [f32], out: &mut [f32]) {
        out.copy_from_slice(values);
    }

    #[inline(always)]
    fn load<S: Simd>(s: S, line: &[f32; LANES]) -> S::Vector {
        s.load(line)
    }
}

impl Stored for f16 {
    fn convert(values: &mut [f32], out: &mut [f16]) {
        values.iter_mut().for_each(|x| *x = x.clamp(-65504.0, 65504.0));
        out.convert_from_f32_slice(values);
    }

    #[inline(always)]
    fn load<S: Simd>(s: S, line: &[f16; LANES]) -> S::Vector {
        s.widen(line)
    }
}

/// How far ahead, in bytes, a single pass over memory asks for it.
pub const NEAR: usize = 768;

/// Brings the next panel into the cache, a little at each step of the work on this one.
#[derive(Clone, Copy)]
pub struct Ahead {
    address: *const u8,
    step: usize,
}

impl Ahead {
    /// `panel` is about to be read `passes` times, in steps of `bytes`.
    #[inline(always)]
    pub fn after<T>(panel: &[T], passes: usize, bytes: usize) -> Self {
        let distance = if passes == 1 { NEAR } else { size_of_val(panel) };
        Self {
            address: panel.as_ptr().cast::<u8>().wrapping_add(distance),
            step: bytes.div_ceil(passes),
        }
    }

    /// For a step of up to `LINES` cache lines.
    #[inline(always)]
    pub fn advance<const LINES: usize>(&mut self, s: impl Simd) {
        for line in 0..LINES {
            s.prefetch(self.address.wrapping_add(64 * line));
        }
        self.address = self.address.wrapping_add(self.step);
    }
}

/// Adds to `sums` the products of a panel and the rows that begin at `starts`.
#[inline(always)]
#[allow(unsafe_code)]
pub fn accumulate<S: Simd, T: Stored, const R: usize>(
    s: S,
    sums: &mut [S::Vector; R],
    source: &[f32],
    starts: &[usize; R],
    panel: &[[T; LANES]],
    ahead: &mut Ahead,
) {
    let mut rows = [source; R];
    for (row, &start) in rows.iter_mut().zip(starts) {
        *row = &source[start..start + panel.len()];
    }
    for (k, line) in panel.iter().enumerate() {
        ahead.advance::<1>(s);
        let weights = T::load(s, line);
        for (sum, row) in sums.iter_mut().zip(rows) {
            // SAFETY: each row was cut to the panel's length.
            *sum = s.mul_add(s.splat(unsafe { *row.get_unchecked(k) }), weights, *sum);
        }
    }
}

/// The rows of the next tile. A tile of one or two would wait on its own sums, so it is avoided.
#[inline(always)]
pub fn next_rows(left: usize, most: usize) -> usize {
    match (left, most) {
        (12.., 12) => 12,
        (7 | 8, 6..) => 4,
        _ => left.min(most).min(6),
    }
}

/// Runs `$body` for tiles that cover `$count` rows, with their first row and their size.
macro_rules! tiles {
    ($count:expr, $most:expr, |$first:ident, const $rows:ident| $body:expr) => {{
        let mut $first = 0;
        while $first < $count {
            let rows = $crate::native::steps::tile::next_rows($count - $first, $most);
            tiles!(@pick rows, $most, $rows, $body, 1 2 3 4 5 6 12);
            $first += rows;
        }
    }};
    (@pick $found:ident, $most:expr, $rows:ident, $body:expr, $($size:literal)*) => {
        $(if const { $size <= $most } && $found == $size {
            const $rows: usize = $size;
            $body;
        })*
    };
}
pub(super) use tiles;

/// A bias, a residual and a clamp, applied while the sums are in registers.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Finish {
    /// A row for each group, padded to whole panels.
    pub bias: Option<View>,
    /// A row for each of the target's.
    pub residual: Option<View>,
    low: Option<f32>,
    high: Option<f32>,
}

#[derive(Clone, Copy)]
pub struct Finisher<'a> {
    bias: Option<(&'a View, &'a [f32])>,
    residual: Option<&'a [f32]>,
    low: f32,
    high: f32,
}

impl Finish {
    pub fn check(&self, c: &mut Checker, groups: usize, rows: usize, columns: usize) -> Result {
        if let Some(bias) = &self.bias {
            c.reads_exactly(groups, bias, Float32, columns.next_multiple_of(LANES))?;
        }
        self.residual.iter().try_for_each(|view| c.reads_exactly(rows, view, Float32, columns))
    }

    pub fn prepare<'a>(&'a self, cx: &'a Context) -> Finisher<'a> {
        Finisher {
            bias: self.bias.as_ref().map(|view| (view, cx.read(view))),
            residual: self.residual.as_ref().map(|view| cx.read(view)),
            low: self.low.unwrap_or(f32::NEG_INFINITY),
            high: self.high.unwrap_or(f32::INFINITY),
        }
    }
}

impl Finisher<'_> {
    #[inline(always)]
    pub fn bias<S: Simd>(&self, s: S, group: usize, column: usize) -> S::Vector {
        match self.bias {
            Some((view, bias)) => s.load_some(&bias[view.at(group) + column..][..LANES]),
            None => s.splat(0.0),
        }
    }

    /// `sums` include the bias. `residual` is the place of the first one's residual, if there is one.
    #[inline(always)]
    pub fn store<S: Simd>(&self, s: S, mut sums: S::Vector, residual: usize, out: &mut [f32]) {
        if let Some(values) = self.residual {
            sums = s.add(sums, s.load_some(&values[residual..residual + out.len()]));
        }
        s.store_some(s.min(s.splat(self.high), s.max(s.splat(self.low), sums)), out);
    }
}
