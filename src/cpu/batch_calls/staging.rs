//! Copies a block of a tensor to or from scratch memory, which stays in the first-level cache. There
//! it is dense, and in the arithmetic type.

use super::block::{BLOCK_BYTES, Block};
use super::{noise, pairs};
use crate::cpu::vectors::convert::{narrow, widen};
use crate::cpu::vectors::float::Float;
use crate::cpu::vectors::memory::VECTOR;
use crate::job::{Checked, Tensor};
use crate::math::signature::{INPUTS, OUTPUTS};
use std::mem::MaybeUninit;

/// Generated noise may run over a block's end. The padding also keeps the slots from sharing the low
/// bits of their addresses, which processors mistake for a dependence.
#[repr(C, align(64))]
pub struct Slot([u8; BLOCK_BYTES + noise::OVERRUN + VECTOR]);

/// A slot for each input and each output, and two for data in passing.
pub type Scratch = MaybeUninit<[Slot; INPUTS + OUTPUTS + 2]>;

#[derive(Clone, Copy)]
pub struct Slots(*mut Slot);

impl Slots {
    pub fn of(scratch: &mut Scratch) -> Self {
        Self(scratch.as_mut_ptr().cast())
    }

    pub fn input(self, index: usize) -> *mut u8 {
        self.0.wrapping_add(index).cast()
    }

    pub fn output(self, index: usize) -> *mut u8 {
        self.input(INPUTS + index)
    }

    pub fn spare(self, index: usize) -> *mut u8 {
        self.output(OUTPUTS + index)
    }
}

/// Fills the slot of the input at `place`.
///
/// # Safety
/// The block must be inside the job, and must fit in a slot.
pub unsafe fn gather<F: Float>(job: Checked, place: usize, block: &Block, slots: Slots) {
    let (tensor, slot) = (&job.inputs().places[place], slots.input(place));
    // SAFETY: the caller's promise.
    unsafe {
        if tensor.dtype == F::DTYPE {
            return pairs::unzip(tensor, span(job, block), slot);
        }
        let dense = contiguous(job, tensor, block).unwrap_or_else(|| {
            pairs::unzip(tensor, span(job, block), slots.spare(0));
            slots.spare(0)
        });
        widen::<F>(tensor.dtype, dense, slot.cast(), block.elements());
    }
}

/// Empties the slot of the output at `place`. The mean channels of a pair take its v with them.
///
/// # Safety
/// As for `gather`, and the formula must have filled the slots.
pub unsafe fn scatter<F: Float>(job: Checked, place: usize, block: &Block, slots: Slots) {
    let (tensor, count) = (&job.outputs().places[place], block.elements());
    // SAFETY: the caller's promise.
    unsafe {
        if let Some(to) = contiguous(job, tensor, block).filter(|_| tensor.dtype != F::DTYPE) {
            narrow(tensor.dtype, slots.output(place).cast(), to, count);
        } else if tensor.side() == Some(0) {
            let sides = [0, 1].map(|side| {
                let computed = slots.output(place + side);
                if tensor.dtype == F::DTYPE {
                    return computed.cast_const();
                }
                narrow(tensor.dtype, computed.cast(), slots.spare(side), count);
                slots.spare(side)
            });
            pairs::zip(sides, tensor, span(job, block));
        }
    }
}

/// The address of the block, unless the other side of a pair interrupts it.
fn contiguous(job: Checked, tensor: &Tensor, block: &Block) -> Option<*mut u8> {
    let in_one_run = block.rows == 1 && job.run_length() == job.sample_size();
    (tensor.side().is_none() || in_one_run)
        .then(|| block.rows_in(tensor, job.sample_size(), tensor.dtype.size()).first)
}

fn span(job: Checked, block: &Block) -> pairs::Span {
    let first = block.sample * job.sample_size() + block.start;
    pairs::Span { run: job.run_length(), first, count: block.elements() }
}
