//! The part of a job that a loop runs on at once.

use crate::job::{Packing, Tensor};
use std::ptr::with_exposed_provenance_mut;

/// Small enough that a block of each tensor fits in the first-level cache.
pub const BLOCK_BYTES: usize = 4096;

/// `length` elements from `start` on, in each of `rows` samples from `sample` on. A block of
/// several rows holds whole samples.
#[derive(Clone, Copy)]
pub struct Block {
    pub sample: usize,
    pub rows: usize,
    pub start: usize,
    pub length: usize,
}

impl Block {
    pub const MOST_ROWS: usize = 128;

    /// The most elements of a block that goes through scratch.
    pub const fn capacity<F>() -> usize {
        BLOCK_BYTES / size_of::<F>()
    }

    #[inline(always)]
    pub fn elements(&self) -> usize {
        self.rows * self.length
    }

    /// The address and stride of its rows, if the other side of a pair interrupts none of them.
    #[inline(always)]
    pub fn rows_in(&self, tensor: &Tensor, sample_size: usize, element_size: usize) -> Strided<u8> {
        let stride = sample_size << usize::from(tensor.side().is_some());
        let skip = sample_size * usize::from(tensor.packing == Packing::PairedV);
        let offset = (self.sample * stride + skip + self.start) * element_size;
        Strided { first: with_exposed_provenance_mut(tensor.address.wrapping_add(offset)), stride }
    }
}

/// Where a block's rows of one tensor are.
#[derive(Clone, Copy)]
pub struct Strided<F> {
    pub first: *mut F,
    pub stride: usize,
}
