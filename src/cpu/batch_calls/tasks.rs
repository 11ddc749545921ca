//! Cuts a job into tasks for threads, and those into blocks.
//!
//! Where the cuts fall inside a sample depends on its size alone, and partial sums are added in
//! order. So an average has the same bits on any number of threads and in any batch.

use super::block::Block;
use super::quantile::{self, MagnitudeOfX0};
use super::rows;
use super::runner::{BlockLoop, Runner, Sums};
use crate::cpu::threads::Threads;
use crate::cpu::vectors::float::Float;
use crate::error::{Result, reserve};
use crate::job::Checked;
use crate::math::formula::Formula;
use crate::math::loss::MaskAverage;
use crate::math::signature::AVERAGES;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// The fewest elements that are worth a task.
const TASK: usize = 8192;
/// The most partial sums that are held at once, and so the most parts of a sample.
const PARTS: usize = 512;
/// Rough times on one core, to add to a formula's own. They decide when threads pay.
const PICOSECONDS_PER_NORMAL: usize = 400;
const PICOSECONDS_PER_SAMPLE: usize = 2000;

/// # Safety
/// The job's buffers must be in host memory.
#[inline(always)]
pub unsafe fn run<K: Formula>(job: Checked) -> Result {
    // SAFETY: the caller's promise, and `averages` has room for a number for each sample.
    unsafe {
        if !job.has_mask() {
            return run_once::<K>(job);
        }
        let mut averages = reserve::<f64>(job.batch())?;
        let scratch = averages.as_mut_ptr().expose_provenance();
        let first = |mask: Checked| run_once::<MaskAverage>(mask);
        job.after_averaging_the_mask(scratch, first, |job| run_once::<K>(job))
    }
}

#[inline(always)]
unsafe fn run_once<K: Formula>(job: Checked) -> Result {
    // SAFETY: the promise made to `run`.
    unsafe {
        match job.is_double() {
            true => run_in(job, 2 * K::PICOSECONDS, rows::apply::<f64, K>),
            false => run_in(job, K::PICOSECONDS, rows::apply::<f32, K>),
        }
    }
}

unsafe fn run_in<F: Float>(job: Checked, picoseconds: usize, block_loop: BlockLoop<F>) -> Result {
    // SAFETY: the promise made to `run`.
    let runner = unsafe { Runner::<F>::new(job, block_loop) }?;
    let per_element = picoseconds
        + job.draw().map_or(0, |_| PICOSECONDS_PER_NORMAL)
        + job.rank().map_or(0, |_| MagnitudeOfX0::PICOSECONDS);
    let per_sample = job.sample_size().saturating_mul(per_element).max(PICOSECONDS_PER_SAMPLE);
    let threads = Threads::for_work(per_sample.saturating_mul(job.batch()), Some(job));
    match job.rank() {
        Some(rank) => return thresholded(&runner, threads, rank),
        None if job.sample_size() <= Block::capacity::<F>() => small_samples(&runner, threads),
        None => large_samples(&runner, threads),
    }
    Ok(())
}

/// A block holds whole samples.
#[inline(always)]
fn small_samples<F: Float>(runner: &Runner<F>, threads: Threads) {
    let (batch, length) = (runner.job.batch(), runner.job.sample_size());
    if batch == 1 {
        // SAFETY: this is the whole job.
        return unsafe { whole_samples(runner, Block { sample: 0, rows: 1, start: 0, length }) };
    }
    let per_block = runner.most_rows();
    let per_task = per_block * (TASK / Block::capacity::<F>());
    threads.for_each(batch.div_ceil(per_task), |_, task| {
        for sample in (task * per_task..batch.min((task + 1) * per_task)).step_by(per_block) {
            let block = Block { sample, rows: per_block.min(batch - sample), start: 0, length };
            // SAFETY: the block is inside the job, and is this task's alone.
            unsafe { whole_samples(runner, block) };
        }
    });
}

/// # Safety
/// As for [`Runner::run`].
#[inline(always)]
unsafe fn whole_samples<F: Float>(runner: &Runner<F>, block: Block) {
    // SAFETY: the caller's promise.
    unsafe {
        if !runner.has_averages() {
            return runner.run(&block, &mut [], Default::default());
        }
        let sums = &mut [Sums::default(); Block::MOST_ROWS][..block.rows];
        runner.run(&block, sums, Default::default());
        runner.write_averages(block.sample, sums);
    }
}

/// A task is a part of one sample.
#[inline(never)]
fn large_samples<F: Float>(runner: &Runner<F>, threads: Threads) {
    let (batch, size) = (runner.job.batch(), runner.job.sample_size());
    let part_size = size.div_ceil(PARTS).next_multiple_of(TASK);
    let parts = size.div_ceil(part_size);
    let run_part = |sample, part| {
        let mut total = Sums::default();
        for block in runner.blocks(sample, part * part_size..size.min((part + 1) * part_size)) {
            let mut sums = [Sums::default()];
            // SAFETY: the block is inside the job, and one task runs each part.
            unsafe { runner.run(&block, &mut sums, Default::default()) };
            total = add(total, sums[0]);
        }
        runner.finish_task();
        total
    };
    let finish = |sample, sums: &mut dyn Iterator<Item = Sums>| {
        // SAFETY: the sample is in the job, and is finished once.
        unsafe { runner.write_averages(sample, &[sums.fold(Sums::default(), add)]) }
    };

    if !runner.has_averages() {
        return threads.for_each(batch * parts, |_, task| {
            run_part(task / parts, task % parts);
        });
    }
    // With this many samples for each thread, whole ones share out evenly enough.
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

/// A task is whole samples, each gone through twice: to find its quantile, then to take the step.
#[inline(never)]
fn thresholded<F: Float>(runner: &Runner<F>, threads: Threads, rank: usize) -> Result {
    let (batch, size) = (runner.job.batch(), runner.job.sample_size());
    let (per_task, room) = (TASK.div_ceil(size), quantile::room_for::<F>(size));
    let tasks = batch.div_ceil(per_task);
    let mut storage = reserve::<F>(threads.count.min(tasks) * room)?;
    let storage = storage.as_mut_ptr().expose_provenance();

    threads.for_each(tasks, |thread, task| {
        let magnitudes =
            std::ptr::with_exposed_provenance_mut::<F>(storage).wrapping_add(thread * room);
        for sample in task * per_task..batch.min((task + 1) * per_task) {
            // SAFETY: this thread alone has the sample, and its room in the storage.
            unsafe {
                for block in runner.blocks(sample, 0..size) {
                    runner.run_ahead(
                        rows::apply::<F, MagnitudeOfX0>,
                        &block,
                        magnitudes.add(block.start),
                    );
                }
                let order_statistics = quantile::order_statistics(magnitudes, size, rank);
                for block in runner.blocks(sample, 0..size) {
                    runner.run(&block, &mut [], order_statistics);
                }
            }
        }
        runner.finish_task();
    });
    Ok(())
}
