//! Presents a block of a job to a kernel as rows of the arithmetic type.
//!
//! A tensor that is already in that form is used where it lies. Any other type or layout, and
//! generated noise, goes through a scratch buffer that stays in the first-level cache. One kernel
//! for each formula and precision therefore serves them all.

use super::convert::{narrow, widen};
use super::float::Float;
use super::memory::{STREAMING_BYTES, VECTOR, finish_streaming};
use super::{noise, pairs};
use crate::error::Result;
use crate::job::{Checked, Dtype, HostTimes, Packing, Tensor};
use crate::math::coefficients::{Coefficients, Settings};
use crate::math::formula::{INPUTS, Input, MEANS, OUTPUTS};
use std::mem::MaybeUninit;
use std::ops::Range;
use std::ptr::{null_mut, with_exposed_provenance_mut};

const BLOCK_BYTES: usize = 4096;

/// `length` elements from `start` on, in each of `rows` samples from `sample` on. A block of
/// several rows holds whole samples.
pub struct Block {
    pub sample: usize,
    pub rows: usize,
    pub start: usize,
    pub length: usize,
}

impl Block {
    pub const MOST_ROWS: usize = 128;

    pub const fn capacity<F>() -> usize {
        BLOCK_BYTES / size_of::<F>()
    }

    /// Generated noise comes in fours, so its rows are rounded up.
    pub fn most_rows<F>(length: usize) -> usize {
        (Self::capacity::<F>() / length.next_multiple_of(4)).min(Self::MOST_ROWS)
    }

    /// Whether rows this far apart leave no gaps.
    fn is_one_piece(&self, stride: usize) -> bool {
        self.rows == 1 || stride == self.length
    }

    pub fn within<F>(sample: usize, range: Range<usize>) -> impl Iterator<Item = Self> {
        let (end, most) = (range.end, Self::capacity::<F>());
        let block = move |start| Self { sample, rows: 1, start, length: most.min(end - start) };
        range.step_by(most).map(block)
    }
}

/// Whole vectors may run over a block's end. The padding also keeps the slots from sharing the low
/// bits of their addresses, which processors mistake for a dependence.
#[repr(C, align(64))]
struct Slot([u8; BLOCK_BYTES + noise::OVERRUN + VECTOR]);

/// A slot for each input and each output, and two for data in passing.
pub struct Scratch(#[allow(dead_code)] [Slot; INPUTS + OUTPUTS + 2]);

#[derive(Clone, Copy)]
struct Slots(*mut Slot);

impl Slots {
    fn input(self, index: usize) -> *mut u8 {
        self.0.wrapping_add(index).cast()
    }

    fn output(self, index: usize) -> *mut u8 {
        self.input(INPUTS + index)
    }

    fn spare(self, index: usize) -> *mut u8 {
        self.output(OUTPUTS + index)
    }
}

/// Where a block's rows of one tensor are. `first` is null if the job has no such tensor.
#[derive(Clone, Copy)]
pub struct Rows<F> {
    pub first: *mut F,
    pub stride: usize,
}

/// Readable inputs and writable outputs for one block.
#[derive(Clone, Copy)]
pub struct Operands<F> {
    pub inputs: [Rows<F>; INPUTS],
    pub outputs: [Rows<F>; OUTPUTS],
    pub order_statistics: [F; 2],
    /// Whether the outputs are aligned for streaming, and worth it.
    pub streams: bool,
}

pub type Sums = [f64; MEANS];
pub type Kernel<F> = unsafe fn(&Context<F>, &Block, &Operands<F>, &mut [Sums]);

pub struct Context<'a, F> {
    pub job: &'a Checked<'a>,
    pub times: HostTimes<'a>,
    pub settings: Settings<F>,
    /// A job without a schedule has one blank step, at t = 0.
    pub positions: &'a [u32],
    pub table: &'a [Coefficients<F>],
    /// Whether the kernel fills in sums.
    pub averages: bool,
    /// Whether samples are short and all treated alike, so that a block is best run as one row.
    flattens: bool,
    /// Whether outputs go past the caches where they can.
    streams: bool,
}

impl<'a, F: Float> Context<'a, F> {
    const ABSENT: Rows<F> = Rows { first: null_mut(), stride: 0 };

    pub fn new(job: &'a Checked, averages: bool) -> Result<Self> {
        // SAFETY: the caller has said that this job is in host memory.
        let times = unsafe { job.host_times() }?;
        let alike = matches!(times, HostTimes::Shared(_)) && !averages && job.rank.is_none();
        // A line that was just read costs nothing more to write.
        let streams = job.sample_size > Block::capacity::<F>()
            && job.bytes() >= STREAMING_BYTES
            && !job.outputs.iter().flatten().any(|output| job.replaces_input(output));
        Ok(Self {
            job,
            streams,
            times,
            averages,
            flattens: alike && job.sample_size < 4 * F::LANES,
            settings: job.settings.map(F::round_from),
            positions: job.steps.map_or(&[0], |steps| &steps.schedule.positions),
            table: job.steps.map_or(F::BLANK_TABLE, |steps| F::table(steps.schedule)),
        })
    }

    /// Runs `kernel` on a block of the job that no other thread is working on.
    pub fn run(
        &self,
        block: &Block,
        scratch: &mut MaybeUninit<Scratch>,
        kernel: Kernel<F>,
        sums: &mut [Sums],
        order_statistics: Option<[F; 2]>,
    ) {
        let slots = Slots(scratch.as_mut_ptr().cast());
        let mut operands = self.gather(block, slots);
        operands.order_statistics = order_statistics.unwrap_or_default();
        if let Some(generator) = &self.job.generator {
            let slot = slots.input(Input::Noise as usize);
            let singles = if F::DTYPE == Dtype::F32 { slot } else { slots.spare(0) };
            let times = self.job.steps.map(|_| self.times);
            let mut stride = block.length.next_multiple_of(4);
            // SAFETY: a slot holds a block's rounded-up rows, and the overrun.
            unsafe {
                noise::fill(generator, times, block, singles.cast());
                if singles != slot {
                    widen::<F>(Dtype::F32, singles, slot.cast(), block.rows * stride);
                }
                if self.flattens && stride != block.length {
                    noise::close_gaps(block, slot.cast::<F>());
                    stride = block.length;
                }
            }
            operands.inputs[Input::Noise as usize] = Rows { first: slot.cast(), stride };
        }

        let mut staged = [None; OUTPUTS];
        for (index, tensor) in self.job.outputs.iter().enumerate() {
            let Some(tensor) = tensor else { continue };
            operands.outputs[index] = self.in_place(tensor, block).unwrap_or_else(|| {
                staged[index] = Some(tensor);
                Rows { first: slots.output(index).cast(), stride: block.length }
            });
        }
        let aligned = |rows: &Rows<F>| rows.first.addr().is_multiple_of(VECTOR);
        operands.streams = self.streams
            && staged.iter().all(Option::is_none)
            && operands.outputs.iter().all(aligned);
        let flat = Block { rows: 1, length: block.rows * block.length, ..*block };
        // SAFETY: each operand is a block of a checked buffer, or a slot.
        unsafe { kernel(self, if self.flattens { &flat } else { block }, &operands, sums) };
        for (index, tensor) in staged.iter().enumerate() {
            tensor.inspect(|tensor| self.scatter(tensor, index, block, slots));
        }
    }

    /// A task on large samples calls this after its last block.
    pub fn finish_task(&self) {
        if self.streams {
            finish_streaming();
        }
    }

    /// Runs `kernel` with `values` as its only output.
    ///
    /// # Safety
    /// `values` must have room for the block, which is one row.
    pub unsafe fn rank(
        &self,
        block: &Block,
        scratch: &mut MaybeUninit<Scratch>,
        kernel: Kernel<F>,
        values: *mut F,
    ) {
        let mut operands = self.gather(block, Slots(scratch.as_mut_ptr().cast()));
        operands.outputs[0].first = values;
        // SAFETY: as in `run`, and the caller's promise.
        unsafe { kernel(self, block, &operands, &mut []) };
    }

    /// Writes the means of consecutive samples.
    pub fn write_means(&self, first_sample: usize, sums: &[Sums]) {
        for (mean, tensor) in self.job.means.iter().enumerate() {
            let Some(tensor) = tensor else { continue };
            let values = with_exposed_provenance_mut::<F>(tensor.address);
            for (row, sum) in sums.iter().enumerate() {
                let value = F::round_from(sum[mean] / self.job.sample_size as f64);
                // SAFETY: the buffer has a value for each sample, and one task ends each sample.
                unsafe { values.add(first_sample + row).write(value) };
            }
        }
    }

    /// The index of the block's first element, and its number of elements.
    fn span(&self, block: &Block) -> (usize, usize) {
        (block.sample * self.job.sample_size + block.start, block.rows * block.length)
    }

    /// The address and stride of the block's rows, if each is in one piece.
    #[inline]
    fn rows_of(&self, tensor: &Tensor, block: &Block) -> Option<(*mut u8, usize)> {
        let size = self.job.sample_size;
        let (stride, skip) = match tensor.packing {
            Packing::Paired { run, half } if run == size => (2 * size, half * size),
            Packing::Paired { .. } => return None,
            _ => (size, 0),
        };
        let offset = (block.sample * stride + skip + block.start) * tensor.dtype.size();
        Some((with_exposed_provenance_mut(tensor.address + offset), stride))
    }

    #[inline]
    fn in_place(&self, tensor: &Tensor, block: &Block) -> Option<Rows<F>> {
        let (first, stride) = self.rows_of(tensor, block).filter(|_| tensor.dtype == F::DTYPE)?;
        (!self.flattens || block.is_one_piece(stride))
            .then_some(Rows { first: first.cast(), stride })
    }

    /// The address of the block, if it is all in one piece.
    fn contiguous(&self, tensor: &Tensor, block: &Block) -> Option<*mut u8> {
        let (first, stride) = self.rows_of(tensor, block)?;
        block.is_one_piece(stride).then_some(first)
    }

    fn gather(&self, block: &Block, slots: Slots) -> Operands<F> {
        let mut inputs = [Self::ABSENT; INPUTS];
        for (index, tensor) in self.job.inputs.iter().enumerate() {
            let Some(tensor) = tensor else { continue };
            inputs[index] = self.in_place(tensor, block).unwrap_or_else(|| {
                self.stage(tensor, block, slots.input(index), slots.spare(0));
                Rows { first: slots.input(index).cast(), stride: block.length }
            });
        }
        Operands {
            inputs,
            outputs: [Self::ABSENT; OUTPUTS],
            order_statistics: [F::default(); 2],
            streams: false,
        }
    }

    fn stage(&self, tensor: &Tensor, block: &Block, slot: *mut u8, spare: *mut u8) {
        let (first, count) = self.span(block);
        // SAFETY: the block is inside the checked buffer, and a slot holds it and a vector more.
        unsafe {
            let dense = self.contiguous(tensor, block).unwrap_or_else(|| {
                let to = if tensor.dtype == F::DTYPE { slot } else { spare };
                pairs::unzip(tensor, first, count, to);
                to
            });
            if tensor.dtype != F::DTYPE {
                widen::<F>(tensor.dtype, dense, slot.cast(), count);
            }
        }
    }

    fn scatter(&self, tensor: &Tensor, index: usize, block: &Block, slots: Slots) {
        let (first, count) = self.span(block);
        // SAFETY: the block is inside the checked buffer, and the kernel has filled the slots.
        unsafe {
            if let Some(to) = self.contiguous(tensor, block) {
                narrow(tensor.dtype, slots.output(index).cast(), to, count);
            } else if let Packing::Paired { half: 0, .. } = tensor.packing {
                let halves = [0, 1].map(|half| {
                    let computed = slots.output(index + half);
                    if tensor.dtype == F::DTYPE {
                        return computed.cast_const();
                    }
                    narrow(tensor.dtype, computed.cast(), slots.spare(half), count);
                    slots.spare(half)
                });
                pairs::zip(halves, tensor, first, count);
            }
        }
    }
}
