//! A plan as Python writes it. Offsets, lengths and strides count elements, unless they say bytes.

use std::ops::Range;

use serde::Deserialize;

use super::steps::Step;
use crate::DType;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Plan {
    /// Every step is written for this many samples, which are the outermost axis of its work.
    pub capacity: usize,
    /// In bytes.
    pub arena: usize,
    pub buffers: Vec<Buffer>,
    pub inputs: Vec<usize>,
    pub outputs: Vec<usize>,
    pub steps: Vec<Step>,
}

#[derive(Clone, Copy, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
pub enum Place {
    Weights,
    Arena,
    /// In the arena, and alive from run to run.
    Kept,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Buffer {
    pub place: Place,
    pub dtype: DType,
    /// In bytes.
    pub start: usize,
    pub length: usize,
}

impl Buffer {
    pub fn span(&self) -> Range<usize> {
        self.start..self.start + self.length * self.dtype.size()
    }
}

/// A list of places in a buffer: of elements, or of the starts of rows.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct View {
    pub buffer: usize,
    pub offset: usize,
    /// A count and a stride for each, the outermost first. There is at least one.
    pub axes: Vec<(usize, usize)>,
}

impl View {
    pub fn len(&self) -> usize {
        self.axes.iter().map(|axis| axis.0).product()
    }

    /// A checked view has fewer than 2^32 places, and dividing in 32 bits is much quicker.
    #[inline(always)]
    pub fn at(&self, index: usize) -> usize {
        let (mut rest, mut place) = (index as u32, self.offset);
        for &(count, stride) in self.axes[1..].iter().rev() {
            place += (rest % count as u32) as usize * stride;
            rest /= count as u32;
        }
        place + rest as usize * self.axes[0].1
    }

    /// Calls `visit` with how many came before, a place, a count and a stride, until `range` is done.
    #[inline(always)]
    pub fn runs(&self, range: Range<usize>, mut visit: impl FnMut(usize, usize, usize, usize)) {
        let (count, stride) = self.axes[self.axes.len() - 1];
        let (lines, line_stride) = if let [.., outer, _] = self.axes[..] { outer } else { (1, 0) };
        let (mut index, mut column) = (range.start, range.start % count);
        while index < range.end {
            let mut place = self.at(index - column);
            for _ in index / count % lines..lines {
                let length = (count - column).min(range.end - index);
                visit(index - range.start, place + column * stride, length, stride);
                (index, column, place) = (index + length, 0, place + line_stride);
                if index == range.end {
                    break;
                }
            }
        }
    }

    /// Fills `out` with the places from `first` on.
    #[inline(always)]
    pub fn places(&self, first: usize, out: &mut [usize]) {
        self.runs(first..first + out.len(), |done, place, count, stride| {
            for (i, out) in out[done..done + count].iter_mut().enumerate() {
                *out = place + i * stride;
            }
        });
    }

    /// Fills `out` with the elements from `first` on.
    #[inline(always)]
    pub fn gather<T: Copy, U: Copy>(
        &self,
        source: &[T],
        first: usize,
        out: &mut [U],
        convert: impl Fn(T) -> U,
    ) {
        self.runs(
            first..first + out.len(),
            #[inline(always)]
            |done, place, count, stride| {
                let (source, out) = (&source[place..], &mut out[done..done + count]);
                match stride {
                    0 => out.fill(convert(source[0])),
                    1 => out.iter_mut().zip(source).for_each(|(out, &x)| *out = convert(x)),
                    _ => out
                        .iter_mut()
                        .enumerate()
                        .for_each(|(i, out)| *out = convert(source[i * stride])),
                }
            },
        );
    }
}
