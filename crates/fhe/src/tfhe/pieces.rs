//! The memory of a prepared key.
//!
//! It comes straight from the system. An allocator would keep a dropped key's memory for the threads
//! that made it, so a server that changes keys would outgrow its budget.

use bytemuck::Pod;
use memmap2::MmapMut;
use rayon::prelude::*;

use crate::{Error, Result};

pub(super) fn zeroed_pages(bytes: usize) -> Result<MmapMut> {
    let memory = MmapMut::map_anon(bytes).map_err(|_| Error::OutOfMemory(bytes))?;
    // Only a hint, which saves page faults.
    #[cfg(target_os = "linux")]
    let _ = memory.advise(memmap2::Advice::HugePage);
    Ok(memory)
}

/// Equally long, and each aligned for vectors of any width.
pub(super) struct Pieces {
    memory: MmapMut,
    piece_bytes: usize,
}

impl Pieces {
    /// Each starts as `length` zeros, which must fill whole cache lines.
    pub fn filled<T: Pod>(
        count: usize,
        length: usize,
        fill: impl Fn(usize, &mut [T]) -> Result<()> + Sync,
    ) -> Result<Self> {
        let piece_bytes = length * size_of::<T>();
        let mut memory = zeroed_pages(count * piece_bytes)?;
        let pieces = memory.par_chunks_mut(piece_bytes).enumerate();
        pieces.try_for_each(|(index, piece)| fill(index, bytemuck::cast_slice_mut(piece)))?;
        Ok(Self { memory, piece_bytes })
    }

    #[inline(always)]
    pub fn view<T: Pod>(&self, index: usize) -> &[T] {
        bytemuck::cast_slice(&self.memory[index * self.piece_bytes..][..self.piece_bytes])
    }
}
