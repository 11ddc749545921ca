//! The variance from three scalars. One step serves the whole array, so these loops can use the
//! shortest polynomial that its gap allows.

use super::float::Float;
use super::lanes::{Lanes, is_medium, is_wide, per_vector};
use super::level::with_simd;
use super::memory::{self, VECTOR};
use super::threads::Threads;
use crate::math::curve::{Curve, Scalars};
use crate::math::exp::radii;
use crate::math::real::{Real, unlikely};
use crate::math::reference::{self, Attempt, Definition, Estimate};
use crate::math::variance::{NO_POLYNOMIAL, variance};
use fearless_simd::{f64x8, prelude::*};
use std::ops::Range;

/// A degree is used if it covers |v| up to here. With v normal at a standard deviation of 3, one
/// vector in 70 then has a lane that needs the general path.
const USUAL_V: f64 = 10.0;
const TASK_BYTES: usize = 64 << 10;
const PICOSECONDS_PER_BYTE: usize = 16;

/// An input and an output that are the same array, or are apart.
#[derive(Clone, Copy)]
pub struct Arrays<F> {
    v: *const F,
    out: *mut F,
    count: usize,
    streaming: bool,
}

// SAFETY: threads work on separate parts.
unsafe impl<F> Sync for Arrays<F> {}

impl<F> Arrays<F> {
    /// # Safety
    /// `v` must be readable and `out` writable for `count` elements while the value lives.
    #[inline(always)]
    pub unsafe fn new(v: *const F, out: *mut F, count: usize) -> Self {
        Self { v, out, count, streaming: false }
    }
}

impl<F: Float> Arrays<F> {
    #[inline(always)]
    fn split(self, step: &Scalars, run: impl Fn(Self, &Scalars) + Sync) {
        if self.count * size_of::<F>() <= TASK_BYTES {
            run(self, step)
        } else {
            self.split_large(step, &run)
        }
    }

    #[inline(never)]
    fn split_large(mut self, step: &Scalars, run: &(dyn Fn(Self, &Scalars) + Sync)) {
        let bytes = self.count * size_of::<F>();
        self.streaming = bytes >= memory::STREAMING_BYTES / 2 && self.v != self.out;
        let threads = Threads::for_work(bytes.saturating_mul(PICOSECONDS_PER_BYTE), (None, 0));
        if threads.count == 1 {
            return run(self, step);
        }
        let length = (bytes / (threads.count * 64)).max(TASK_BYTES) / VECTOR * F::LANES;
        let whole = &self;
        threads.for_each(self.count.div_ceil(length), |_, task| {
            let start = task * length;
            let (v, out) = (whole.v.wrapping_add(start), whole.out.wrapping_add(start));
            run(Self { v, out, count: length.min(whole.count - start), ..*whole }, step);
        });
    }

    #[inline(always)]
    fn map<S: Simd>(self, simd: S, function: impl Function<F>) {
        // Without a loop, the compiler does not prepare the general path in advance.
        if (1..=F::LANES).contains(&self.count) {
            return self.map_one(simd, &function, 0, self.count);
        }
        let mut done = 0;
        if self.count >= 16 * F::LANES {
            // Aligns the stores, which streaming needs and the others gain by.
            done = self.out.align_offset(VECTOR);
            self.map_singly(simd, &function, 0..done);
            done = if const { is_wide::<S>() } {
                self.map_by::<S, 4>(simd, &function, done)
            } else if const { is_medium::<S>() } {
                self.map_by::<S, 2>(simd, &function, done)
            } else {
                self.map_by::<S, 1>(simd, &function, done)
            };
        }
        self.map_singly(simd, &function, done..self.count);
    }

    /// Starts at an aligned element, and returns the first that is left over.
    #[inline(always)]
    fn map_by<S: Simd, const N: usize>(
        self,
        simd: S,
        function: &impl Function<F>,
        mut done: usize,
    ) -> usize {
        while done + N * F::LANES <= self.count {
            // SAFETY: these elements are below `count`, and `out` is aligned here.
            unsafe {
                memory::prefetch_ahead(self.v.add(done), N);
                let result = function.of(Lanes::<S, F, N>::load(simd, self.v.add(done), F::LANES));
                result.store_in_bulk(self.out.add(done), self.streaming);
            }
            done += N * F::LANES;
        }
        if self.streaming {
            memory::finish_streaming();
        }
        done
    }

    #[inline(always)]
    fn map_singly<S: Simd>(self, simd: S, function: &impl Function<F>, mut range: Range<usize>) {
        while range.start < range.end {
            self.map_one(simd, function, range.start, F::LANES.min(range.end - range.start));
            range.start += F::LANES;
        }
    }

    #[inline(always)]
    fn map_one<S: Simd>(self, simd: S, function: &impl Function<F>, start: usize, count: usize) {
        // SAFETY: callers keep these elements below `self.count`.
        unsafe {
            let v = Lanes::<S, F>::load(simd, self.v.add(start), count);
            function.of(v).store(self.out.add(start), count);
        }
    }
}

/// What becomes of v, for any number of vectors.
trait Function<F: Float> {
    fn of<S: Simd, const N: usize>(&self, v: Lanes<S, F, N>) -> Lanes<S, F, N>;
}

/// Runs `$body` with `$degree` as a constant: the first of the list that covers `$half_gap`.
macro_rules! with_degree {
    ($degree:ident in [$($choice:literal),*], $half_gap:expr, $radii:expr, $body:expr) => {
        $(if $half_gap <= $radii[$choice] / USUAL_V {
            let $degree = $choice;
            return $body;
        })*
    };
}

pub fn full_precision<F: Float>(arrays: Arrays<F>, step: &Scalars) {
    arrays.split(step, |arrays, step| with_simd!(simd => full_precision_part(simd, arrays, step)));
}

#[inline(always)]
fn full_precision_part<S: Simd, F: Float>(simd: S, arrays: Arrays<F>, step: &Scalars) {
    let (curve, radii) = (step.curve(), radii::<Lanes<S, F>>());
    if Lanes::<S, F>::DOUBLE {
        with_degree!(degree in [3, 4, 5, 6, 7, 8], curve.half_gap, radii, arrays.map(simd, Full(curve, degree)));
    } else {
        with_degree!(degree in [2, 3, 4, 5], curve.half_gap, radii, arrays.map(simd, Full(curve, degree)));
    }
    arrays.map(simd, Full(curve, NO_POLYNOMIAL))
}

/// A curve and a degree.
struct Full(Curve<f64>, usize);

impl<F: Float> Function<F> for Full {
    #[inline(always)]
    fn of<S: Simd, const N: usize>(&self, v: Lanes<S, F, N>) -> Lanes<S, F, N> {
        variance(v, &self.0.in_lanes_like(v), self.1)
    }
}

pub fn rounded(arrays: Arrays<f64>, step: &Scalars) {
    arrays.split(step, |arrays, step| with_simd!(simd => rounded_part(simd, arrays, step)));
}

#[inline(always)]
fn rounded_part<S: Simd>(simd: S, arrays: Arrays<f64>, step: &Scalars) {
    if step.beta_t >= reference::SMALLEST_BETA {
        let Curve { middle, half_gap, .. } = step.curve();
        with_degree!(degree in [2, 3, 4, 5, 6, 8], half_gap, reference::RADII, {
            arrays.map(simd, (Estimate::new(middle, half_gap, degree), step))
        });
    }
    arrays.map(simd, Definition::new(step))
}

impl Function<f64> for (Estimate, &Scalars) {
    #[inline(always)]
    fn of<S: Simd, const N: usize>(&self, v: Lanes<S, f64, N>) -> Lanes<S, f64, N> {
        /// Out of line, so that the loop keeps its constants in registers.
        #[inline(never)]
        fn by_definition<S: Simd>(v: f64x8<S>, step: &Scalars) -> f64x8<S> {
            v.simd.vectorize(
                #[inline(always)]
                || Definition::new(step).of(Lanes::<S, f64>([v])).0[0],
            )
        }
        settled(self.0.attempt(v)).unwrap_or_else(
            #[inline(always)]
            || Lanes(per_vector!(i => by_definition(v.0[i], self.1))),
        )
    }
}

impl Function<f64> for Definition {
    #[inline(always)]
    fn of<S: Simd, const N: usize>(&self, v: Lanes<S, f64, N>) -> Lanes<S, f64, N> {
        let attempt = self.attempt(v);
        settled(attempt).unwrap_or_else(
            #[inline(always)]
            || {
                let (Lanes(results), [clear, in_range]) = attempt;
                Lanes(per_vector!(i => match (!(clear[i] & in_range[i])).to_bitmask() {
                    0 => results[i],
                    doubts => redo(self, v.0[i], results[i], doubts),
                }))
            },
        )
    }
}

#[inline(always)]
fn settled<S: Simd, const N: usize>(
    (result, [first, second]): Attempt<Lanes<S, f64, N>>,
) -> Option<Lanes<S, f64, N>> {
    if Lanes::<S, f64, N>::all(per_vector!(i => first[i] & second[i])) {
        return Some(result);
    }
    unlikely();
    None
}

/// Redoes the lanes whose bits are set in `doubts`.
#[inline(never)]
fn redo<S: Simd>(
    definition: &Definition,
    v: f64x8<S>,
    mut results: f64x8<S>,
    mut doubts: u64,
) -> f64x8<S> {
    while doubts != 0 {
        let lane = doubts.trailing_zeros() as usize;
        results[lane] = definition.exactly(v[lane]);
        doubts &= doubts - 1;
    }
    results
}
