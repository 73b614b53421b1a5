//! Dense layers and convolutions alike: each row is read in segments, straight from the image.

use std::ops::Range;

use serde::Deserialize;

use super::quantized::{Format, Panel};
use super::tile::{Ahead, Finish, Finisher, accumulate, tiles};
use crate::DType::{Block as Blocks, Float32};
use crate::error::{LARGEST, Result, product, require};
use crate::native::check::Checker;
use crate::native::context::{Context, Target, stretch};
use crate::native::plan::View;
use crate::simd::{Block, Bytes, Floats, LANES, Nibbles, Simd};

/// A band's rows stay in the cache while the panels pass by.
const BAND: usize = 144;
const BAND_BYTES: usize = 200_000;
const QUANTIZED_ROWS: usize = 4;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Product {
    /// The rows of all groups, group by group; and so for the target.
    source: View,
    target: View,
    /// For each group, its panels: `[panel][segment][run]` lines of floats, or as `format` says.
    weights: View,
    /// Offsets from a row's place, at each of which `run` floats or blocks are read.
    segments: Vec<usize>,
    run: usize,
    columns: usize,
    /// Whether the samples are the outermost axis of the groups, rather than of a group's rows.
    by_group: bool,
    format: Option<Format>,
    finish: Finish,
}

/// The places of some rows of one group.
struct Band {
    group: usize,
    rows: usize,
    sources: [usize; BAND],
    targets: [usize; BAND],
    residuals: [usize; BAND],
}

impl Product {
    pub fn check(&self, c: &mut Checker) -> Result {
        let panels = product([self.columns])?.div_ceil(LANES);
        let lines = product([panels, self.segments.len(), self.run])?;
        let reach =
            self.segments.iter().fold(0, |most, &offset| offset.min(LARGEST).max(most)) + self.run;
        let (rows, groups) = match self.format {
            None => (
                c.reads(&self.source, Float32, reach)?,
                c.reads(&self.weights, Float32, lines * LANES)?,
            ),
            Some(format) => (
                c.reads(&self.source, Blocks, reach)?,
                format.check(c, &self.weights, lines / self.run, self.run)?,
            ),
        };
        let fits =
            c.writes(&self.target, Float32, self.columns)? == rows && rows.is_multiple_of(groups);
        require(fits, "a product's views differ in length")?;
        c.divides(if self.by_group { groups } else { rows / groups })?;
        self.finish.check(c, groups, rows, self.columns)
    }

    pub fn run<S: Simd>(&self, s: S, cx: &Context) -> Result {
        let (target, finish) = (cx.write(&self.target), self.finish.prepare(cx));
        let Some(format) = self.format else {
            let (source, weights) = (cx.read(&self.source), cx.read(&self.weights));
            self.in_bands(
                s,
                cx,
                (1, 4),
                #[inline(always)]
                |band, panels| self.floats(s, source, weights, band, panels, target, finish),
            );
            return Ok(());
        };
        let (source, weights) = (cx.read(&self.source), cx.read(&self.weights));
        self.in_bands(
            s,
            cx,
            (24, size_of::<Block>()),
            #[inline(always)]
            |band, panels| match format.bits {
                4 => self.quantized::<S, Nibbles>(
                    s, format, source, weights, band, panels, target, finish,
                ),
                _ => self.quantized::<S, Bytes>(
                    s, format, source, weights, band, panels, target, finish,
                ),
            },
        );
        Ok(())
    }

    /// `each` is the cycles and the bytes of one item of a run.
    #[inline(always)]
    fn in_bands<S: Simd>(
        &self,
        s: S,
        cx: &Context,
        each: (usize, usize),
        work: impl Fn(&Band, Range<usize>) + Sync,
    ) {
        let (all_groups, panels) = (self.weights.len(), self.columns.div_ceil(LANES));
        let (all_rows, depth) = (self.target.len() / all_groups, self.segments.len() * self.run);
        let (groups, rows) = match self.by_group {
            true => (cx.share(all_groups), all_rows),
            false => (all_groups, cx.share(all_rows)),
        };
        let cycles = (groups * (rows + 3)).saturating_mul(panels * (depth * each.0 + 8));
        let tasks = cx.tasks_for(cycles).div_ceil(groups);
        // Bands are whole dozens, which every size of tile divides.
        let (dozens, fitting) = (rows.div_ceil(12), BAND_BYTES / (depth * each.1));
        let mut bands = dozens.div_ceil(fitting.clamp(60, BAND) / 12);
        if rows > self.columns {
            bands = bands.max(tasks.min(dozens));
        }
        let cuts = tasks.div_ceil(bands).min(panels);
        cx.each(
            s,
            groups * bands * cuts,
            #[inline(always)]
            |task, _| {
                let (group, own) =
                    (task / (bands * cuts), stretch(dozens, bands, task / cuts % bands));
                let (first, rows) =
                    (group * all_rows + 12 * own.start, rows.min(12 * own.end) - 12 * own.start);
                let mut band = Band {
                    group,
                    rows,
                    sources: [0; BAND],
                    targets: [0; BAND],
                    residuals: [0; BAND],
                };
                self.source.places(first, &mut band.sources[..rows]);
                self.target.places(first, &mut band.targets[..rows]);
                if let Some(view) = &self.finish.residual {
                    view.places(first, &mut band.residuals[..rows]);
                }
                work(&band, stretch(panels, cuts, task % cuts));
            },
        );
    }

    #[inline(always)]
    #[allow(clippy::too_many_arguments)]
    fn floats<S: Simd>(
        &self,
        s: S,
        source: &[f32],
        weights: &[f32],
        band: &Band,
        panels: Range<usize>,
        target: Target<f32>,
        finish: Finisher,
    ) {
        let lines: &[Floats] = weights[self.weights.at(band.group)..].as_chunks().0;
        let depth = self.segments.len() * self.run;
        for number in panels {
            let (panel, column) = (&lines[number * depth..][..depth], number * LANES);
            let mut ahead = Ahead::after(panel, band.rows.div_ceil(S::ROWS), size_of::<Floats>());
            let bias = finish.bias(s, band.group, column);
            tiles!(band.rows, S::ROWS, |first, const R| {
                let (mut sums, starts) = ([bias; R], band.starts::<R>(first));
                for (number, &offset) in self.segments.iter().enumerate() {
                    let lines = &panel[number * self.run..][..self.run];
                    accumulate(s, &mut sums, &source[offset..], starts, lines, &mut ahead);
                }
                self.store(s, sums, band, first, column, target, finish);
            });
        }
    }

    #[inline(always)]
    #[allow(clippy::too_many_arguments)]
    fn quantized<S: Simd, P: Panel>(
        &self,
        s: S,
        format: Format,
        source: &[Block],
        weights: &[u8],
        band: &Band,
        panels: Range<usize>,
        target: Target<f32>,
        finish: Finisher,
    ) {
        let (weights, bytes) = (&weights[self.weights.at(band.group)..], format.bytes(self.run));
        let depth = self.segments.len() * bytes;
        for number in panels {
            let (panel, column) = (&weights[number * depth..][..depth], number * LANES);
            let mut ahead =
                Ahead::after(panel, band.rows.div_ceil(QUANTIZED_ROWS), bytes.div_ceil(self.run));
            let bias = finish.bias(s, band.group, column);
            tiles!(band.rows, QUANTIZED_ROWS, |first, const R| {
                let (mut sums, starts) = ([bias; R], band.starts::<R>(first));
                for (number, &offset) in self.segments.iter().enumerate() {
                    let rows = starts.map(|start| &source[start + offset..][..self.run]);
                    format.accumulate::<S, P, R>(s, &mut sums, rows, &panel[number * bytes..], &mut ahead);
                }
                self.store(s, sums, band, first, column, target, finish);
            });
        }
    }

    #[inline(always)]
    #[allow(clippy::too_many_arguments)]
    fn store<S: Simd, const R: usize>(
        &self,
        s: S,
        sums: [S::Vector; R],
        band: &Band,
        first: usize,
        column: usize,
        target: Target<f32>,
        finish: Finisher,
    ) {
        let (targets, residuals) = (&band.targets[first..][..R], &band.residuals[first..][..R]);
        if self.columns - column >= LANES {
            for r in 0..R {
                finish.store(
                    s,
                    sums[r],
                    residuals[r] + column,
                    target.row(targets[r] + column, LANES),
                );
            }
        } else {
            // A copy, as indexing the sums in a loop that isn't unrolled would keep them in memory.
            let mut copies = [[0.0; LANES]; R];
            for r in 0..R {
                copies[r] = s.floats(sums[r]);
            }
            for (r, sums) in std::hint::black_box(&copies).iter().enumerate() {
                let out = target.row(targets[r] + column, self.columns - column);
                finish.store(s, s.load(sums), residuals[r] + column, out);
            }
        }
    }
}

impl Band {
    #[inline(always)]
    fn starts<const R: usize>(&self, first: usize) -> &[usize; R] {
        &self.sources[first..].as_chunks().0[0]
    }
}
