//! Runs a loop on a block of a job, which it presents as rows of the arithmetic type.
//!
//! A tensor that is already in that form is used where it lies. Any other, and generated noise, is
//! staged. One loop for each formula and precision therefore serves every type and layout.

use super::block::{Block, Strided};
use super::noise;
use super::staging::{Scratch, Slots, gather, scatter};
use crate::cpu::vectors::float::Float;
use crate::cpu::vectors::memory::{UNCACHED_BYTES, VECTOR, finish_uncached_stores};
use crate::error::Result;
use crate::job::{Checked, HostTimes, Tensor};
use crate::math::coefficients::{Coefficients, Settings};
use crate::math::signature::{AVERAGES, INPUTS, Input, OUTPUTS, Set, Signature};
use std::ops::Range;
use std::ptr::{null_mut, with_exposed_provenance_mut};

/// Readable inputs and writable outputs for one block: those that `signature` has.
#[derive(Clone, Copy)]
pub struct Operands<F> {
    pub signature: Signature,
    pub inputs: [Strided<F>; INPUTS],
    pub outputs: [Strided<F>; OUTPUTS],
    pub order_statistics: [F; 2],
    /// Whether the outputs go past the caches, for which they must be aligned.
    pub uncached: bool,
}

impl<F: Float> Operands<F> {
    #[inline(always)]
    fn blank(signature: Signature, order_statistics: [F; 2], uncached: bool) -> Self {
        let absent = Strided { first: null_mut(), stride: 0 };
        Self { signature, inputs: [absent; _], outputs: [absent; _], order_statistics, uncached }
    }
}

/// A sample of fewer vectors than this would spend much of its time on its last, partial one.
const FLAT_VECTORS: usize = 4;

pub type Sums = [f64; AVERAGES];
pub type BlockLoop<F> = unsafe fn(&Runner<F>, &Block, &Operands<F>, &mut [Sums]);

pub struct Runner<'a, F> {
    pub job: Checked<'a>,
    pub times: HostTimes<'a>,
    pub settings: Settings<F>,
    /// A job without a schedule has its lone step, at t = 0.
    pub positions: &'a [u32],
    pub table: &'a [Coefficients<F>],
    /// Whether a block goes through its loop as one row, because the samples are short and all
    /// treated alike. That halves the time of a step on a robot's actions of 7 elements.
    is_flat: bool,
    block_loop: BlockLoop<F>,
    signature: Signature,
    /// The inputs and the outputs that go through scratch.
    staged: [Set; 2],
    /// Whether outputs go past the caches where they can.
    uncached: bool,
}

impl<'a, F: Float> Runner<'a, F> {
    /// # Safety
    /// The job's buffers must be in host memory.
    #[inline(always)]
    pub unsafe fn new(job: Checked<'a>, block_loop: BlockLoop<F>) -> Result<Self> {
        // SAFETY: the caller's promise.
        let (times, signature) = (unsafe { job.host_times() }?, job.signature());
        let size = job.sample_size();
        let alike = matches!(times, HostTimes::Shared(_))
            && signature.averages.is_empty()
            && signature.factors.is_empty();
        let is_flat =
            alike && job.rank().is_none() && size < FLAT_VECTORS * F::LANES && job.batch() > 1;
        let in_rows = !is_flat && job.run_length() == size;
        let stage = |set: Set, (place, tensor): (usize, &Tensor)| {
            let is_usable = (tensor.dtype == F::DTYPE) & (in_rows | tensor.side().is_none());
            if is_usable { set } else { set.with(place) }
        };
        let staged = [
            job.inputs().iter().fold(Set::EMPTY, stage),
            job.outputs().iter().fold(Set::EMPTY, stage),
        ];
        Ok(Self {
            job,
            times,
            settings: job.settings().map(F::round_from),
            positions: job.steps().as_ref().map_or(&[0], |steps| &steps.schedule.positions),
            table: F::table(job),
            is_flat,
            block_loop,
            signature,
            staged,
            // In place, a line that was just read costs nothing more to write.
            uncached: size > Block::capacity::<F>()
                && job.bytes() >= UNCACHED_BYTES
                && staged[1].is_empty()
                && !job.works_in_place(),
        })
    }

    /// Whether the loop fills in sums.
    #[inline(always)]
    pub fn has_averages(&self) -> bool {
        !self.signature.averages.is_empty()
    }

    #[inline(always)]
    fn needs_scratch(&self) -> bool {
        self.staged != [Set::EMPTY; 2] || self.job.draw().is_some()
    }

    /// How many whole samples a block holds. Generated noise comes in fours.
    pub fn most_rows(&self) -> usize {
        (Block::capacity::<F>() / self.job.sample_size().next_multiple_of(4)).min(Block::MOST_ROWS)
    }

    /// The blocks of a part of a sample. Sums are cut in the same places with or without scratch.
    pub fn blocks(&self, sample: usize, range: Range<usize>) -> impl Iterator<Item = Block> {
        let is_cut = self.needs_scratch() || self.has_averages();
        let (end, most) = (range.end, if is_cut { Block::capacity::<F>() } else { range.len() });
        let block = move |start| Block { sample, rows: 1, start, length: most.min(end - start) };
        range.step_by(most).map(block)
    }

    /// Runs the loop. If it averages, `sums` has a place for each row.
    ///
    /// # Safety
    /// The block must be inside the job, within `most_rows` or from `blocks`, and no other thread
    /// may be working on it.
    #[inline(always)]
    pub unsafe fn run(&self, block: &Block, sums: &mut [Sums], order_statistics: [F; 2]) {
        let mut operands = Operands::blank(self.signature, order_statistics, self.uncached);
        self.locate(block, &mut operands);
        // SAFETY: the caller's promise.
        unsafe {
            match self.needs_scratch() {
                true => self.run_staged(self.block_loop, block, &mut operands, sums, true),
                false => (self.block_loop)(self, &self.as_rows(block), &operands, sums),
            }
        }
    }

    /// Runs another loop, with no noise and with `values` as its only output.
    ///
    /// # Safety
    /// As for `run`, and `values` must have room for the block, which is one row.
    pub unsafe fn run_ahead(&self, block_loop: BlockLoop<F>, block: &Block, values: *mut F) {
        let mut operands = Operands::blank(self.signature, Default::default(), false);
        self.locate(block, &mut operands);
        (operands.signature.outputs, operands.outputs[0].first) = (Set::EMPTY.with(0), values);
        // SAFETY: the caller's promise.
        unsafe { self.run_staged(block_loop, block, &mut operands, &mut [], false) };
    }

    /// A task on large samples calls this after its last block.
    pub fn finish_task(&self) {
        if self.uncached {
            finish_uncached_stores();
        }
    }

    /// Writes the averages of consecutive samples.
    ///
    /// # Safety
    /// They must be inside the job, and no other thread may be writing them.
    pub unsafe fn write_averages(&self, first_sample: usize, sums: &[Sums]) {
        // Adding 0 makes the sign of a zero the same from every loop.
        let share = (self.job.sample_size() as f64).recip();
        for (average, tensor) in self.job.averages().iter() {
            let values = with_exposed_provenance_mut::<F>(tensor.address);
            for (row, sum) in sums.iter().enumerate() {
                // SAFETY: the caller's promise, and the buffer has a value for each sample.
                unsafe {
                    values
                        .add(first_sample + row)
                        .write(F::round_from((sum[average] + 0.0) * share))
                };
            }
        }
    }

    #[inline(always)]
    fn as_rows(&self, block: &Block) -> Block {
        if self.is_flat { Block { rows: 1, length: block.elements(), ..*block } } else { *block }
    }

    /// Fills in blank operands, rightly for the tensors that are not staged.
    #[inline(always)]
    fn locate(&self, block: &Block, operands: &mut Operands<F>) {
        let rows = |tensor| {
            let Strided { first, stride } =
                block.rows_in(tensor, self.job.sample_size(), size_of::<F>());
            Strided { first: first.cast::<F>(), stride }
        };
        for (place, tensor) in self.job.inputs().iter() {
            operands.inputs[place] = rows(tensor);
        }
        for (place, tensor) in self.job.outputs().iter() {
            operands.outputs[place] = rows(tensor);
            operands.uncached &= operands.outputs[place].first.addr().is_multiple_of(VECTOR);
        }
    }

    /// Out of line, so that a job that needs no scratch does not pay for its stack.
    #[inline(never)]
    unsafe fn run_staged(
        &self,
        block_loop: BlockLoop<F>,
        block: &Block,
        operands: &mut Operands<F>,
        sums: &mut [Sums],
        is_last_pass: bool,
    ) {
        let mut scratch = Scratch::uninit();
        let slots = Slots::of(&mut scratch);
        let dense = |slot: *mut u8| Strided { first: slot.cast(), stride: block.length };
        let [inputs, outputs] = self.staged;
        let outputs = if is_last_pass { outputs } else { Set::EMPTY };
        // SAFETY: the promise made to `run`. A slot holds a block and what may run over it.
        unsafe {
            for place in inputs.iter() {
                gather::<F>(self.job, place, block, slots);
                operands.inputs[place] = dense(slots.input(place));
            }
            if let Some(draw) = self.job.draw().filter(|_| is_last_pass) {
                let first = slots.input(Input::Noise as usize);
                let source = noise::Source {
                    draw,
                    times: self.job.steps().map(|_| self.times),
                    sample_size: self.job.sample_size(),
                };
                source.fill::<F>(block, first.cast(), slots.spare(0).cast());
                operands.inputs[Input::Noise as usize] = dense(first);
            }
            outputs.iter().for_each(|place| operands.outputs[place] = dense(slots.output(place)));
            block_loop(self, &self.as_rows(block), operands, sums);
            outputs.iter().for_each(|place| scatter::<F>(self.job, place, block, slots));
        }
    }
}
