//! The variance from three scalars. One step serves the whole array, so these loops can use the
//! shortest polynomial that its gap allows.

use super::lanes::{Float, Lanes, unlikely};
use super::level::with_simd;
use super::memory::{self, VECTOR};
use super::pool;
use crate::math::exp::Accuracy;
use crate::math::real::Real;
use crate::math::reference;
use crate::math::variance::{NO_POLYNOMIAL, Scalars, variance};
use fearless_simd::prelude::*;

/// A degree is used if it covers |v| up to here. With v normal at a standard deviation of 3, one
/// vector in 70 then has a lane that needs the general path.
const USUAL_V: f64 = 10.0;
/// From here on the output would only push everything else out of the caches.
const STREAMING_BYTES: usize = 16 << 20;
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
        self.streaming = bytes >= STREAMING_BYTES && self.v != self.out;
        let threads = pool::threads_for(bytes.saturating_mul(PICOSECONDS_PER_BYTE));
        if threads == 1 {
            return run(self, step);
        }
        let length = (bytes / (threads * 64)).max(TASK_BYTES) / VECTOR * F::LANES;
        let whole = &self;
        pool::for_each(self.count.div_ceil(length), threads, &|_, task| {
            let start = task * length;
            let (v, out) = (whole.v.wrapping_add(start), whole.out.wrapping_add(start));
            run(Self { v, out, count: length.min(whole.count - start), ..*whole }, step);
        });
    }

    /// Stores are aligned where the array is long enough for that to pay.
    #[inline(always)]
    fn map<S: Simd>(self, simd: S, function: impl Fn(Lanes<S, F>) -> Lanes<S, F>) {
        let Self { v, out, count, streaming } = self;
        let mut done = 0;
        let mut part = if count > 8 * F::LANES { out.align_offset(VECTOR) } else { 0 };
        // SAFETY: every access is below `count`. A streaming array is long, and so is aligned.
        unsafe {
            // One pass for the head and the body, and one for the tail.
            loop {
                if part > 0 {
                    function(Lanes::load(simd, v.add(done), part)).store(out.add(done), part);
                    done += part;
                }
                let end = count - (count - done) % F::LANES;
                if streaming && count > 8 * F::LANES {
                    while done < end {
                        let result = function(Lanes::load(simd, v.add(done), F::LANES));
                        memory::stream(result.0.to_bytes(), out.add(done).cast());
                        done += F::LANES;
                    }
                    memory::finish_streaming();
                }
                while done < end {
                    let result = function(Lanes::load(simd, v.add(done), F::LANES));
                    result.store(out.add(done), F::LANES);
                    done += F::LANES;
                }
                part = count - done;
                if part == 0 {
                    break;
                }
            }
        }
    }
}

/// Runs `$body` with `$degree` as a constant: the first of the list that covers `$half_gap`.
macro_rules! with_degree {
    ($degree:ident in [$($choice:literal),*], $half_gap:expr, $accuracy:expr, $body:expr) => {
        $(if $half_gap <= $accuracy.radius[$choice] / USUAL_V {
            const $degree: usize = $choice;
            $body
        } else)* {
            const $degree: usize = NO_POLYNOMIAL;
            $body
        }
    };
}

pub fn full_precision<F: Float>(arrays: Arrays<F>, step: &Scalars) {
    arrays.split(step, |arrays, step| with_simd!(simd => full_precision_part(simd, arrays, step)));
}

#[inline(always)]
fn full_precision_part<S: Simd, F: Float>(simd: S, arrays: Arrays<F>, step: &Scalars) {
    let (curve, accuracy) = (step.curve(), Accuracy::full::<Lanes<S, F>>());
    let lanes = curve.in_lanes_like(Lanes::splat(simd, F::default()));
    macro_rules! run {
        ($degrees:tt) => {
            with_degree!(DEGREE in $degrees, curve.half_gap, accuracy, arrays.map(
                simd,
                #[inline(always)]
                |v| variance(v, &lanes, DEGREE, accuracy)
            ))
        };
    }
    if Lanes::<S, F>::DOUBLE { run!([3, 4, 5, 6, 7, 8]) } else { run!([2, 3, 4, 5]) }
}

pub fn rounded(arrays: Arrays<f64>, step: &Scalars) {
    arrays.split(step, |arrays, step| with_simd!(simd => rounded_part(simd, arrays, step)));
}

#[inline(always)]
fn rounded_part<S: Simd>(simd: S, arrays: Arrays<f64>, step: &Scalars) {
    let (curve, largest_v) = reference::in_millionths(step);
    let largest_v = Lanes::splat(simd, largest_v);
    let lanes = curve.in_lanes_like(largest_v);
    with_degree!(DEGREE in [2, 3, 4, 5, 7], curve.half_gap, Accuracy::COARSE, arrays.map(
        simd,
        #[inline(always)]
        |v| {
            let (estimate, [clear, in_range]) = reference::estimate(v, &lanes, largest_v, DEGREE);
            let settled = clear & in_range;
            if settled.all_true() {
                return estimate;
            }
            unlikely();
            let redone = redo(v.0.to_array(), estimate.0.to_array(), settled.to_bitmask(), step);
            Lanes(redone.simd_into(simd))
        }
    ))
}

#[cold]
#[inline(never)]
fn redo(v: [f64; 8], mut results: [f64; 8], settled: u64, step: &Scalars) -> [f64; 8] {
    for lane in (0..8).filter(|lane| settled >> lane & 1 == 0) {
        results[lane] = reference::by_definition(v[lane], step);
    }
    results
}
