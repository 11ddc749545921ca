//! The variance rounded to 6 decimals.

use super::arrays::{Arrays, Function};
use super::degree::by_degree;
use crate::cpu::vectors::{lanes::Lanes, level::with_simd};
use crate::math::curve::{Curve, Scalars};
use crate::math::rounded::{self, Definition, Estimate, NarrowGap, WideGap};
use fearless_simd::{f64x8, prelude::*};
use std::cell::OnceCell;

/// An estimate leaves one variance of this size in 50 in doubt.
const LARGEST_ESTIMATED: f64 = 30.0;

pub fn rounded(arrays: Arrays<f64>, step: &Scalars) {
    arrays.split(step, |arrays, step| with_simd!(simd => rounded_part(simd, arrays, step)));
}

#[inline(always)]
fn rounded_part<S: Simd>(simd: S, arrays: Arrays<f64>, step: &Scalars) {
    let Curve { middle, half_gap, .. } = step.curve();
    let exact = &LazyDefinition { step, made: OnceCell::new() };
    by_degree!(
        degree in [2, 3, 4, 5, 7] of rounded::SHORT_EXPS,
        half_gap,
        arrays.map(simd, Rounded { estimate: NarrowGap::new(middle, half_gap, degree), exact }),
        // The estimate cannot settle the millionths of a large variance. If the first few elements
        // have one then many will, and it is quicker to start from the definition. Only speed
        // depends on this guess, so 32 elements are enough.
        match middle * (half_gap * arrays.largest_of_the_first(32)).exp() > LARGEST_ESTIMATED {
            false => arrays.map(simd, Rounded { estimate: WideGap::new(middle, half_gap), exact }),
            true => arrays.map(simd, Rounded { estimate: Definition::new(step), exact }),
        }
    )
}

/// Most calls never need its two logarithms.
struct LazyDefinition<'a> {
    step: &'a Scalars,
    made: OnceCell<Definition>,
}

struct Rounded<'a, E> {
    estimate: E,
    exact: &'a LazyDefinition<'a>,
}

impl<E: Estimate> Function<f64> for Rounded<'_, E> {
    #[inline(always)]
    fn for_any_v<S: Simd>(&self, v: Lanes<S, f64>) -> Lanes<S, f64> {
        let in_range = v.is_clearly_within(self.estimate.largest_v());
        match self.quickly(v) {
            Some(result) if in_range => result,
            _ => Lanes([by_definition(v.0[0], self.exact)]),
        }
    }
    #[inline(always)]
    fn largest_quick_v(&self) -> f64 {
        self.estimate.largest_v()
    }
    #[inline(always)]
    fn quickly<S: Simd, const N: usize>(&self, v: Lanes<S, f64, N>) -> Option<Lanes<S, f64, N>> {
        let (result, clear) = self.estimate.attempt(v);
        if Lanes::<S, f64, N>::all(clear) { Some(result) } else { None }
    }
}

/// Out of line, so that the loops keep their constants in registers.
#[inline(never)]
fn by_definition<S: Simd>(v: f64x8<S>, lazy: &LazyDefinition) -> f64x8<S> {
    v.simd.vectorize(
        #[inline(always)]
        || {
            let definition = lazy.made.get_or_init(|| Definition::new(lazy.step));
            let (Lanes([mut results]), [clear]) = definition.attempt(Lanes::<S, f64>([v]));
            let mut doubts = (!(clear & v.abs().simd_lt(definition.largest_v()))).to_bitmask();
            while doubts != 0 {
                let lane = doubts.trailing_zeros() as usize;
                results[lane] = definition.exactly(v[lane]);
                doubts &= doubts - 1;
            }
            results
        },
    )
}
