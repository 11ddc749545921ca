//! Cuts a job into tasks for threads, and those into blocks.
//!
//! Where the cuts fall inside a sample depends on its size alone, and partial sums are added in
//! order. So a mean has the same bits on any number of threads and in any batch.

use super::block::{Block, Context, Kernel, Scratch, Sums};
use super::float::Float;
use super::{pool, rows};
use crate::error::{Result, reserve};
use crate::job::Checked;
use crate::math::formula::{Formula, MEANS};
use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// The fewest elements that are worth a task.
const TASK: usize = 8192;
/// The most partial sums that are held at once, and so the most parts of a sample.
const PARTS: usize = 512;
const PICOSECONDS_PER_NORMAL: usize = 300;
const PICOSECONDS_PER_RANK: usize = 1000;
const PICOSECONDS_PER_SAMPLE: usize = 1000;

pub fn run<K: Formula>(job: &Checked) -> Result {
    if job.double { run_in::<f64, K>(job) } else { run_in::<f32, K>(job) }
}

fn run_in<F: Float, K: Formula>(job: &Checked) -> Result {
    let context = Context::<F>::new(job, K::AVERAGES)?;
    if job.is_empty() {
        return Ok(());
    }
    let each = K::PICOSECONDS * size_of::<F>() / 4
        + job.generator.map_or(0, |_| PICOSECONDS_PER_NORMAL)
        + job.rank.map_or(0, |_| PICOSECONDS_PER_RANK)
        + PICOSECONDS_PER_SAMPLE / job.sample_size;
    pool::with_threads_for((job.batch * job.sample_size).saturating_mul(each), |threads| {
        match job.rank {
            Some(rank) => ranked(&context, threads, rank, rows::rank::<F, K>, rows::apply::<F, K>)?,
            None if job.sample_size <= Block::capacity::<F>() => {
                small_samples(&context, threads, rows::apply::<F, K>)
            }
            None => large_samples(&context, threads, rows::apply::<F, K>),
        }
        Ok(())
    })
}

/// A block holds whole samples.
fn small_samples<F: Float>(context: &Context<F>, threads: usize, kernel: Kernel<F>) {
    let (batch, length) = (context.job.batch, context.job.sample_size);
    let per_block = Block::most_rows::<F>(length);
    let per_task = per_block * (TASK / Block::capacity::<F>());
    pool::for_each(batch.div_ceil(per_task), threads, &|_, task| {
        let mut scratch = MaybeUninit::<Scratch>::uninit();
        let mut storage;
        let mut sums: &mut [Sums] = &mut [];
        if context.averages {
            storage = [Sums::default(); Block::MOST_ROWS];
            sums = &mut storage;
        }
        for sample in (task * per_task..batch.min((task + 1) * per_task)).step_by(per_block) {
            let block = Block { sample, rows: per_block.min(batch - sample), start: 0, length };
            context.run(&block, &mut scratch, kernel, sums, None);
            context.write_means(sample, &sums[..block.rows.min(sums.len())]);
        }
    });
}

/// A task is a part of one sample.
fn large_samples<F: Float>(context: &Context<F>, threads: usize, kernel: Kernel<F>) {
    let (batch, size) = (context.job.batch, context.job.sample_size);
    let part_size = size.div_ceil(PARTS).next_multiple_of(TASK);
    let parts = size.div_ceil(part_size);
    let run_part = |sample, part| {
        let mut scratch = MaybeUninit::<Scratch>::uninit();
        let mut total = Sums::default();
        let end = size.min((part + 1) * part_size);
        for block in Block::within::<F>(sample, part * part_size..end) {
            let mut sums = [Sums::default()];
            context.run(&block, &mut scratch, kernel, &mut sums, None);
            total = add(total, sums[0]);
        }
        context.finish_task();
        total
    };

    let has_means = context.job.means.iter().any(Option::is_some);
    if !has_means {
        return pool::for_each(batch * parts, threads, &|_, task| {
            run_part(task / parts, task % parts);
        });
    }
    if threads == 1 || batch >= 16 * threads {
        return pool::for_each(batch, threads, &|_, sample| {
            let sums = (0..parts).map(|part| run_part(sample, part));
            context.write_means(sample, &[sums.fold(Sums::default(), add)]);
        });
    }
    let partial = [const { [const { AtomicU64::new(0) }; MEANS] }; PARTS];
    for first in (0..batch).step_by(PARTS / parts) {
        let tasks = (PARTS / parts).min(batch - first) * parts;
        pool::for_each(tasks, threads, &|_, task| {
            let sums = run_part(first + task / parts, task % parts);
            partial[task].iter().zip(sums).for_each(|(to, sum)| to.store(sum.to_bits(), Relaxed));
        });
        for (index, sample) in partial[..tasks].chunks(parts).enumerate() {
            let read = |sum: &AtomicU64| f64::from_bits(sum.load(Relaxed));
            let sums = sample.iter().map(|part| part.each_ref().map(read));
            context.write_means(first + index, &[sums.fold(Sums::default(), add)]);
        }
    }
}

fn add(left: Sums, right: Sums) -> Sums {
    std::array::from_fn(|mean| left[mean] + right[mean])
}

/// A task is whole samples, each gone through twice: to rank its values, then to apply the formula.
fn ranked<F: Float>(
    context: &Context<F>,
    threads: usize,
    rank: usize,
    to_rank: Kernel<F>,
    kernel: Kernel<F>,
) -> Result {
    let (batch, size) = (context.job.batch, context.job.sample_size);
    let per_task = TASK.div_ceil(size);
    let tasks = batch.div_ceil(per_task);
    let threads = threads.min(tasks);
    let mut storage = reserve::<F>(threads * size)?;
    let storage = storage.as_mut_ptr().expose_provenance();

    pool::for_each(tasks, threads, &|thread, task| {
        let mut scratch = MaybeUninit::<Scratch>::uninit();
        let values =
            std::ptr::with_exposed_provenance_mut::<F>(storage).wrapping_add(thread * size);
        for sample in task * per_task..batch.min((task + 1) * per_task) {
            for block in Block::within::<F>(sample, 0..size) {
                // SAFETY: this thread alone uses its `size` elements of the storage.
                unsafe { context.rank(&block, &mut scratch, to_rank, values.add(block.start)) };
            }
            // SAFETY: as above, and the blocks have filled them.
            let values = unsafe { std::slice::from_raw_parts_mut(values, size) };
            let (_, &mut below, rest) = values.select_nth_unstable_by_key(rank, F::sort_key);
            let above = rest.iter().copied().min_by_key(F::sort_key).unwrap_or(below);
            for block in Block::within::<F>(sample, 0..size) {
                context.run(&block, &mut scratch, kernel, &mut [], Some([below, above]));
            }
        }
        context.finish_task();
    });
    Ok(())
}
