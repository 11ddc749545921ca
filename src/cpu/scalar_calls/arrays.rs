//! The loop that maps one array to another, for the calls that take scalars.

use crate::cpu::threads::Threads;
use crate::cpu::vectors::float::Float;
use crate::cpu::vectors::lanes::{Lanes, is_one_register};
use crate::cpu::vectors::level::with_instructions;
use crate::cpu::vectors::memory::{self, VECTOR};
use crate::math::curve::Scalars;
use crate::math::real::Real;
use fearless_simd::prelude::*;

/// The least that is worth a task.
const TASK_BYTES: usize = 64 << 10;
/// A long array has this many tasks for each thread, so that one that starts late still gets some.
const TASKS_PER_THREAD: usize = 64;
/// The rough time on one core, which decides when threads pay.
const PICOSECONDS_PER_BYTE: usize = 16;

/// An input and an output that are the same array, or are apart.
#[derive(Clone, Copy)]
pub struct Arrays<F> {
    v: *const F,
    out: *mut F,
    count: usize,
    uncached: bool,
}

// SAFETY: threads work on separate parts.
unsafe impl<F> Sync for Arrays<F> {}

impl<F> Arrays<F> {
    /// # Safety
    /// `v` must be readable and `out` writable for `count` elements while the value lives.
    #[inline(always)]
    pub unsafe fn new(v: *const F, out: *mut F, count: usize) -> Self {
        Self { v, out, count, uncached: false }
    }
}

impl<F: Float> Arrays<F> {
    #[inline(always)]
    pub(super) fn split(self, step: &Scalars, run: impl Fn(Self, &Scalars) + Sync) {
        if self.count * size_of::<F>() <= TASK_BYTES {
            run(self, step)
        } else {
            self.split_large(step, &run)
        }
    }

    #[inline(never)]
    fn split_large(mut self, step: &Scalars, run: &(dyn Fn(Self, &Scalars) + Sync)) {
        let bytes = self.count * size_of::<F>();
        // The call touches these bytes twice, in v and in out.
        self.uncached = bytes >= memory::UNCACHED_BYTES / 2 && self.v != self.out;
        let threads = Threads::for_work(bytes.saturating_mul(PICOSECONDS_PER_BYTE), None);
        if threads.count == 1 {
            return run(self, step);
        }
        let length =
            (bytes / (threads.count * TASKS_PER_THREAD)).max(TASK_BYTES) / VECTOR * F::LANES;
        let whole = &self;
        threads.for_each(self.count.div_ceil(length), |_, task| {
            let start = task * length;
            let (v, out) = (whole.v.wrapping_add(start), whole.out.wrapping_add(start));
            run(Self { v, out, count: length.min(whole.count - start), ..*whole }, step);
        });
    }

    #[inline(always)]
    pub(super) fn map<S: Simd>(self, simd: S, function: impl Function<F>) {
        // Without a loop, the compiler does not prepare the general path in advance.
        if (1..=F::LANES).contains(&self.count) {
            // SAFETY: these are all the elements.
            return unsafe { self.map_one(simd, &function, 0, self.count) };
        }
        // The first few align the stores, which uncached ones need and the others gain by. That
        // costs an extra partial vector, which is negligible only beside 16 or so whole ones.
        let long = self.count >= 16 * F::LANES;
        let (mut done, mut careful_run) =
            (0, if long { self.out.align_offset(VECTOR) } else { self.count });
        loop {
            let end = self.count.min(done + careful_run);
            while done < end {
                let count = F::LANES.min(end - done);
                // SAFETY: these elements are below `count`.
                unsafe { self.map_one(simd, &function, done, count) };
                done += count;
            }
            if done == self.count {
                break;
            }
            // SAFETY: `careful_run` has aligned `out`, or was whole vectors.
            done = unsafe { self.map_quickly(simd, function, done) };
            // Where most vectors need care, trying the quick way only wastes time. So a try that
            // failed at once is followed by a long careful run, and any other by a short one.
            careful_run = if done == end { 16 * F::LANES } else { 4 * F::LANES };
        }
        if self.uncached {
            memory::finish_uncached_stores();
        }
    }

    /// Returns the first element that is left over or needs more care. It is out of line, so that it
    /// has the registers to itself.
    ///
    /// # Safety
    /// `out` must be aligned at `done`.
    #[inline(never)]
    unsafe fn map_quickly<S: Simd>(
        self,
        simd: S,
        function: impl Function<F>,
        done: usize,
    ) -> usize {
        // SAFETY: the caller's promise.
        with_instructions(
            simd,
            #[inline(always)]
            move || unsafe {
                match const { is_one_register::<S>() || size_of::<F>() == 4 } {
                    true => self.map_in_groups::<S, 4>(simd, function, done),
                    false => self.map_in_groups::<S, 2>(simd, function, done),
                }
            },
        )
    }

    #[inline(always)]
    unsafe fn map_in_groups<S: Simd, const N: usize>(
        self,
        simd: S,
        function: impl Function<F>,
        mut done: usize,
    ) -> usize {
        while done + N * F::LANES <= self.count {
            // SAFETY: these elements are below `count`, and `out` is aligned here.
            unsafe {
                memory::prefetch_ahead(self.v.add(done), N);
                let v = Lanes::<S, F, N>::load(simd, self.v.add(done), F::LANES);
                if !v.is_clearly_within(function.largest_quick_v()) {
                    break;
                }
                let Some(result) = function.quickly(v) else { break };
                result.store_in_bulk(self.out.add(done), self.uncached);
            }
            done += N * F::LANES;
        }
        done
    }

    /// # Safety
    /// These elements must be below `self.count`.
    #[inline(always)]
    unsafe fn map_one<S: Simd>(
        self,
        simd: S,
        function: &impl Function<F>,
        start: usize,
        count: usize,
    ) {
        // SAFETY: the caller's promise.
        unsafe {
            let v = Lanes::<S, F>::load(simd, self.v.add(start), count);
            function.for_any_v(v).store(self.out.add(start), count);
        }
    }
}

/// What becomes of v.
pub trait Function<F: Float>: Copy {
    fn for_any_v<S: Simd>(&self, v: Lanes<S, F>) -> Lanes<S, F>;
    fn largest_quick_v(&self) -> f64;
    /// What `for_any_v` would give for an |v| that is no larger, or None if it cannot tell.
    fn quickly<S: Simd, const N: usize>(&self, v: Lanes<S, F, N>) -> Option<Lanes<S, F, N>>;
}
