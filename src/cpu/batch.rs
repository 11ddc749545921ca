//! Cuts a job into tasks for threads, and those into blocks.
//!
//! Where the cuts fall inside a sample depends on its size alone, and partial sums are added in
//! order. So an average has the same bits on any number of threads and in any batch.

use super::block::Block;
use super::context::{Context, Kernel, Sums};
use super::float::Float;
use super::rows;
use super::threads::Threads;
use crate::error::{Result, reserve};
use crate::job::Checked;
use crate::math::formula::{AVERAGES, Formula, Input};
use crate::math::loss::MaskAverage;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// The fewest elements that are worth a task.
const TASK: usize = 8192;
/// The most partial sums that are held at once, and so the most parts of a sample.
const PARTS: usize = 512;
const PICOSECONDS_PER_NORMAL: usize = 400;
const PICOSECONDS_PER_RANK: usize = 1000;
const PICOSECONDS_PER_SAMPLE: usize = 2000;

/// # Safety
/// The job's buffers must be in host memory.
#[inline(always)]
pub unsafe fn run<K: Formula>(job: Checked) -> Result {
    if !job.form().inputs.contains(Input::Mask as usize) {
        return run_once::<K>(job);
    }
    let mut averages = reserve::<f64>(job.batch())?;
    let scratch = averages.as_mut_ptr().expose_provenance();
    // SAFETY: there is room for a number of either type for each sample.
    unsafe { job.after_averaging_the_mask(scratch, run_once::<MaskAverage>, run_once::<K>) }
}

#[inline(always)]
fn run_once<K: Formula>(job: Checked) -> Result {
    let kernels = (rows::apply::<f64, K>, rows::apply::<f32, K>);
    match job.is_double() {
        true => run_in::<f64>(job, 2 * K::PICOSECONDS, kernels.0, rows::rank::<f64, K>),
        false => run_in::<f32>(job, K::PICOSECONDS, kernels.1, rows::rank::<f32, K>),
    }
}

fn run_in<F: Float>(
    job: Checked,
    picoseconds: usize,
    kernel: Kernel<F>,
    to_rank: Kernel<F>,
) -> Result {
    let context = Context::<F>::new(job, kernel)?;
    let per_element = picoseconds
        + job.draw().map_or(0, |_| PICOSECONDS_PER_NORMAL)
        + job.rank().map_or(0, |_| PICOSECONDS_PER_RANK);
    let per_sample = job.sample_size().saturating_mul(per_element).max(PICOSECONDS_PER_SAMPLE);
    let threads = Threads::for_work(per_sample.saturating_mul(job.batch()), Some(job));
    match job.rank() {
        Some(rank) => return ranked(&context, threads, rank, to_rank),
        None if job.sample_size() <= Block::capacity::<F>() => small_samples(&context, threads),
        None => large_samples(&context, threads),
    }
    Ok(())
}

/// A block holds whole samples.
#[inline(always)]
fn small_samples<F: Float>(context: &Context<F>, threads: Threads) {
    let (batch, length) = (context.job.batch(), context.job.sample_size());
    if batch == 1 {
        // SAFETY: this is the whole job.
        return unsafe { whole_samples(context, Block { sample: 0, rows: 1, start: 0, length }) };
    }
    let per_block = context.most_rows();
    let per_task = per_block * (TASK / Block::capacity::<F>());
    threads.for_each(batch.div_ceil(per_task), |_, task| {
        for sample in (task * per_task..batch.min((task + 1) * per_task)).step_by(per_block) {
            let block = Block { sample, rows: per_block.min(batch - sample), start: 0, length };
            // SAFETY: the block is inside the job, and is this task's alone.
            unsafe { whole_samples(context, block) };
        }
    });
}

/// # Safety
/// As for [`Context::run`].
#[inline(always)]
unsafe fn whole_samples<F: Float>(context: &Context<F>, block: Block) {
    // SAFETY: the caller's promise.
    unsafe {
        if !context.averages() {
            return context.run(&block, &mut [], Default::default());
        }
        let sums = &mut [Sums::default(); Block::MOST_ROWS][..block.rows];
        context.run(&block, sums, Default::default());
        context.write_averages(block.sample, sums);
    }
}

/// A task is a part of one sample.
#[inline(never)]
fn large_samples<F: Float>(context: &Context<F>, threads: Threads) {
    let (batch, size) = (context.job.batch(), context.job.sample_size());
    let part_size = size.div_ceil(PARTS).next_multiple_of(TASK);
    let parts = size.div_ceil(part_size);
    let run_part = |sample, part| {
        let mut total = Sums::default();
        for block in context.blocks(sample, part * part_size..size.min((part + 1) * part_size)) {
            let mut sums = [Sums::default()];
            // SAFETY: the block is inside the job, and one task runs each part.
            unsafe { context.run(&block, &mut sums, Default::default()) };
            total = add(total, sums[0]);
        }
        context.finish_task();
        total
    };
    let finish = |sample, sums: &mut dyn Iterator<Item = Sums>| {
        // SAFETY: the sample is in the job, and is finished once.
        unsafe { context.write_averages(sample, &[sums.fold(Sums::default(), add)]) }
    };

    if !context.averages() {
        return threads.for_each(batch * parts, |_, task| {
            run_part(task / parts, task % parts);
        });
    }
    if threads.count == 1 || batch >= 16 * threads.count {
        return threads.for_each(batch, |_, sample| {
            finish(sample, &mut (0..parts).map(|part| run_part(sample, part)));
        });
    }
    let partial = [const { [const { AtomicU64::new(0) }; AVERAGES] }; PARTS];
    for first in (0..batch).step_by(PARTS / parts) {
        let tasks = (PARTS / parts).min(batch - first) * parts;
        threads.for_each(tasks, |_, task| {
            let sums = run_part(first + task / parts, task % parts);
            partial[task].iter().zip(sums).for_each(|(to, sum)| to.store(sum.to_bits(), Relaxed));
        });
        for (index, sample) in partial[..tasks].chunks(parts).enumerate() {
            let read = |sum: &AtomicU64| f64::from_bits(sum.load(Relaxed));
            finish(first + index, &mut sample.iter().map(|part| part.each_ref().map(read)));
        }
    }
}

fn add(left: Sums, right: Sums) -> Sums {
    std::array::from_fn(|average| left[average] + right[average])
}

/// A task is whole samples, each gone through twice: to rank its values, then to apply the formula.
#[inline(never)]
fn ranked<F: Float>(
    context: &Context<F>,
    threads: Threads,
    rank: usize,
    to_rank: Kernel<F>,
) -> Result {
    let (batch, size) = (context.job.batch(), context.job.sample_size());
    let per_task = TASK.div_ceil(size);
    let tasks = batch.div_ceil(per_task);
    let mut storage = reserve::<F>(threads.count.min(tasks) * size)?;
    let storage = storage.as_mut_ptr().expose_provenance();

    threads.for_each(tasks, |thread, task| {
        let values =
            std::ptr::with_exposed_provenance_mut::<F>(storage).wrapping_add(thread * size);
        for sample in task * per_task..batch.min((task + 1) * per_task) {
            // SAFETY: this thread alone has the sample, and its `size` elements of the storage.
            unsafe {
                for block in context.blocks(sample, 0..size) {
                    context.rank(&block, to_rank, values.add(block.start));
                }
                let values = std::slice::from_raw_parts_mut(values, size);
                let (_, &mut below, rest) = values.select_nth_unstable_by_key(rank, F::sort_key);
                let above = rest.iter().copied().min_by_key(F::sort_key).unwrap_or(below);
                for block in context.blocks(sample, 0..size) {
                    context.run(&block, &mut [], [below, above]);
                }
            }
        }
        context.finish_task();
    });
    Ok(())
}
