//! The inner loops of a product, for each way that weights are stored.

use std::marker::PhantomData;

use bytemuck::{Pod, from_bytes};
use half::f16;

use super::quantized::{Format, SCALE_BYTES};
use super::tile::{Ahead, NEAR, accumulate};
use crate::simd::{Block, Bytes, Floats, LANES, Nibbles, Simd};

pub const STREAMS: usize = 4;

/// A product's source and weights. A panel is given by its place among the weights.
pub trait Panels<S: Simd>: Sync {
    /// The most rows of a tile.
    const ROWS: usize;
    /// For one item of a run.
    const CYCLES: usize;
    const SOURCE_BYTES: usize;

    /// From one panel to the next.
    fn length(&self) -> usize;
    fn ahead(&self, panel: usize, passes: usize) -> Ahead;
    /// Adds the products of several rows and one panel.
    fn tile<const R: usize>(
        &self,
        s: S,
        sums: &mut [S::Vector; R],
        starts: &[usize; R],
        panel: usize,
        ahead: &mut Ahead,
    );
    /// Adds the products of one row and several panels.
    fn row(&self, s: S, sums: &mut [S::Vector; STREAMS], start: usize, panels: [usize; STREAMS]);
}

pub struct FloatPanels<'a> {
    pub source: &'a [f32],
    pub weights: &'a [f32],
    pub segments: &'a [usize],
    pub run: usize,
}

impl FloatPanels<'_> {
    #[inline(always)]
    fn lines(&self, panel: usize, segment: usize) -> &[Floats] {
        &self.weights[panel + segment * self.run * LANES..].as_chunks().0[..self.run]
    }
}

impl<S: Simd> Panels<S> for FloatPanels<'_> {
    const ROWS: usize = S::ROWS;
    const CYCLES: usize = 1;
    const SOURCE_BYTES: usize = size_of::<f32>();

    #[inline(always)]
    fn length(&self) -> usize {
        self.segments.len() * self.run * LANES
    }

    #[inline(always)]
    fn ahead(&self, panel: usize, passes: usize) -> Ahead {
        Ahead::after(
            &self.weights[panel..][..Panels::<S>::length(self)],
            passes,
            size_of::<Floats>(),
        )
    }

    #[inline(always)]
    fn tile<const R: usize>(
        &self,
        s: S,
        sums: &mut [S::Vector; R],
        starts: &[usize; R],
        panel: usize,
        ahead: &mut Ahead,
    ) {
        for (segment, &offset) in self.segments.iter().enumerate() {
            accumulate(s, sums, &self.source[offset..], starts, self.lines(panel, segment), ahead);
        }
    }

    #[inline(always)]
    fn row(&self, s: S, sums: &mut [S::Vector; STREAMS], start: usize, panels: [usize; STREAMS]) {
        for (segment, offset) in self.segments.iter().enumerate() {
            let lines = panels.map(|panel| self.lines(panel, segment));
            for (k, &x) in self.source[start + offset..][..self.run].iter().enumerate() {
                for (sum, lines) in sums.iter_mut().zip(lines) {
                    s.prefetch(lines[k].as_ptr().cast::<u8>().wrapping_add(NEAR));
                    *sum = s.mul_add(s.splat(x), s.load(&lines[k]), *sum);
                }
            }
        }
    }
}

/// One block of a panel's weights.
pub trait Codes: Pod + Sync {
    fn dot<S: Simd, const R: usize>(&self, s: S, rows: [&Block; R]) -> [S::Vector; R];
}

impl Codes for Nibbles {
    #[inline(always)]
    fn dot<S: Simd, const R: usize>(&self, s: S, rows: [&Block; R]) -> [S::Vector; R] {
        s.dot4(self, rows)
    }
}

impl Codes for Bytes {
    #[inline(always)]
    fn dot<S: Simd, const R: usize>(&self, s: S, rows: [&Block; R]) -> [S::Vector; R] {
        s.dot8(self, rows)
    }
}

pub struct QuantizedPanels<'a, C> {
    source: &'a [Block],
    weights: &'a [u8],
    segments: &'a [usize],
    run: usize,
    blocks_in_group: usize,
    run_bytes: usize,
    codes: PhantomData<C>,
}

/// Steps through a run's blocks.
struct Cursor {
    /// Offsets in the run.
    scales: usize,
    codes: usize,
    end: usize,
    left_in_group: usize,
}

impl Cursor {
    const START: Self = Self { scales: 0, codes: 0, end: 0, left_in_group: 0 };

    #[inline(always)]
    fn advance<C>(&mut self, blocks_in_group: usize) {
        if self.left_in_group == 0 {
            (self.scales, self.left_in_group) = (self.end, blocks_in_group);
            self.end += SCALE_BYTES;
        }
        (self.codes, self.end) = (self.end, self.end + size_of::<C>());
        self.left_in_group -= 1;
    }

    #[inline(always)]
    fn add_products<S: Simd, C: Codes, const R: usize>(
        &self,
        s: S,
        run: &[u8],
        rows: [&Block; R],
        sums: &mut [S::Vector; R],
    ) {
        let dots = from_bytes::<C>(&run[self.codes..][..size_of::<C>()]).dot(s, rows);
        let scales = s.widen(&bytemuck::pod_read_unaligned::<[f16; LANES]>(
            &run[self.scales..][..SCALE_BYTES],
        ));
        for r in 0..R {
            sums[r] = s.mul_add(dots[r], s.mul(scales, s.splat(rows[r].scale)), sums[r]);
        }
    }
}

impl<'a, C> QuantizedPanels<'a, C> {
    pub fn new(
        format: Format,
        source: &'a [Block],
        weights: &'a [u8],
        segments: &'a [usize],
        run: usize,
    ) -> Self {
        let (blocks_in_group, run_bytes) = (format.blocks, format.bytes(run));
        Self { source, weights, segments, run, blocks_in_group, run_bytes, codes: PhantomData }
    }
}

impl<S: Simd, C: Codes> Panels<S> for QuantizedPanels<'_, C> {
    const ROWS: usize = 6;
    const CYCLES: usize = 24;
    const SOURCE_BYTES: usize = size_of::<Block>();

    #[inline(always)]
    fn length(&self) -> usize {
        self.segments.len() * self.run_bytes
    }

    #[inline(always)]
    fn ahead(&self, panel: usize, passes: usize) -> Ahead {
        Ahead::after(
            &self.weights[panel..][..Panels::<S>::length(self)],
            passes,
            self.run_bytes.div_ceil(self.run),
        )
    }

    #[inline(always)]
    fn tile<const R: usize>(
        &self,
        s: S,
        sums: &mut [S::Vector; R],
        starts: &[usize; R],
        panel: usize,
        ahead: &mut Ahead,
    ) {
        for (segment, offset) in self.segments.iter().enumerate() {
            let rows = starts.map(|start| &self.source[start + offset..][..self.run]);
            let (run, mut cursor) =
                (&self.weights[panel + segment * self.run_bytes..], Cursor::START);
            for k in 0..self.run {
                cursor.advance::<C>(self.blocks_in_group);
                ahead.advance::<2>(s);
                let mut blocks = [&rows[0][k]; R];
                for (block, row) in blocks.iter_mut().zip(rows) {
                    *block = &row[k];
                }
                cursor.add_products::<S, C, R>(s, run, blocks, sums);
            }
        }
    }

    #[inline(always)]
    fn row(&self, s: S, sums: &mut [S::Vector; STREAMS], start: usize, panels: [usize; STREAMS]) {
        for (segment, offset) in self.segments.iter().enumerate() {
            let runs = panels
                .map(|panel| &self.weights[panel + segment * self.run_bytes..][..self.run_bytes]);
            let mut cursor = Cursor::START;
            for block in &self.source[start + offset..][..self.run] {
                cursor.advance::<C>(self.blocks_in_group);
                for (sum, run) in sums.iter_mut().zip(runs) {
                    for line in (0..=size_of::<C>()).step_by(64) {
                        s.prefetch(run.as_ptr().wrapping_add(cursor.codes + NEAR + line));
                    }
                    cursor.add_products::<S, C, 1>(s, run, [block], std::array::from_mut(sum));
                }
            }
        }
    }
}
