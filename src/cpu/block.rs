//! The piece of a job that a kernel runs on at once.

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
}
