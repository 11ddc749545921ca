//! The two values on either side of a sample's quantile, for dynamic thresholding.
//!
//! The quantile is high in practice, so most values can be dropped before the slow search. A poll
//! of a few says how many. If it misleads, the search goes through them all.

use crate::cpu::vectors::{float::Float, lanes::Lanes, level::with_simd};
use crate::math::formula::{Elements, Formula};
use crate::math::signature::{Input, Signature};
use crate::math::step::{Step, magnitude_of_x0};
use fearless_simd::prelude::*;

const MOST_POLLED: usize = 256;
/// The floor is this many standard errors below the poll's quantile, so it seldom misleads.
const MARGIN: f64 = 2.5;

/// Writes the values that the quantile is taken of.
pub struct MagnitudeOfX0;

impl Formula for MagnitudeOfX0 {
    const NAME: &str = "magnitude_of_x0";
    const PICOSECONDS: usize = 300;

    fn needs(signature: Signature) -> &'static [Input] {
        Step::needs(signature)
    }

    #[inline(always)]
    fn apply<E: Elements>(e: &mut E) {
        e.write(0, magnitude_of_x0(e));
    }
}

/// The elements that a sample of this size needs: its values, and those of them that are kept.
pub fn room_for<F: Float>(size: usize) -> usize {
    2 * size.next_multiple_of(F::LANES)
}

/// The value of this rank, counted from 0, and the next one up if there is one.
///
/// # Safety
/// `storage` must have [`room_for`] the sample, and start with its values.
pub unsafe fn order_statistics<F: Float>(storage: *mut F, size: usize, rank: usize) -> [F; 2] {
    // SAFETY: the caller's promise.
    let (values, high) = unsafe {
        let (values, to) = (std::slice::from_raw_parts_mut(storage, size), storage.add(size));
        let (all, floor) = (&*values, floor_below(values, rank));
        let count = with_simd!(simd => keep_above(simd, floor, all, to));
        (values, std::slice::from_raw_parts_mut(to, count))
    };
    let (_, &mut below, rest) = match rank.checked_sub(size - high.len()) {
        Some(rank) => high.select_nth_unstable_by_key(rank, F::sort_key),
        None => values.select_nth_unstable_by_key(rank, F::sort_key),
    };
    [below, rest.iter().copied().min_by_key(F::sort_key).unwrap_or(below)]
}

/// A value that is probably a little below the one of this rank.
fn floor_below<F: Float>(values: &[F], rank: usize) -> F {
    let poll = &mut [F::default(); MOST_POLLED][..(values.len() / 32).clamp(1, MOST_POLLED)];
    // Steps of the golden ratio do not line up with an image's rows, as even steps would.
    for (index, value) in poll.iter_mut().enumerate() {
        let fraction = (index as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15);
        *value = values[((u128::from(fraction) * values.len() as u128) >> 64) as usize];
    }
    let share = rank as f64 / values.len() as f64;
    let expected = share * poll.len() as f64;
    let place = expected - MARGIN * (expected * (1.0 - share)).sqrt() - 1.0;
    *poll.select_nth_unstable_by_key(place as usize, F::sort_key).1
}

/// Copies the values above `floor`, which is not negative, and returns their number.
///
/// # Safety
/// `to` must have room for all the values, rounded up to whole vectors.
#[inline(always)]
unsafe fn keep_above<S: Simd, F: Float>(simd: S, floor: F, values: &[F], to: *mut F) -> usize {
    let mut kept = 0;
    for chunk in values.chunks(F::LANES) {
        // SAFETY: the caller's promise. The lanes past a chunk's end are 0, and so are dropped.
        unsafe {
            let Lanes([vector]) = Lanes::<S, F>::load(simd, chunk.as_ptr(), chunk.len());
            let is_high = vector.simd_gt(floor);
            Lanes::<S, F>([vector.compress(is_high)]).store(to.add(kept), F::LANES);
            kept += is_high.to_bitmask().count_ones() as usize;
        }
    }
    kept
}
