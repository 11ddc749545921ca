//! The variance rounded to 6 decimals.

use super::arrays::{Arrays, Function};
use crate::cpu::vectors::{
    lanes::Lanes,
    level::{with_instructions, with_simd},
};
use crate::math::curve::{Curve, Scalars};
use crate::math::real::Real;
use crate::math::rounded::{Definition, Estimate, NarrowGap, SHORT_EXPS, WideGap};
use fearless_simd::{f64x8, prelude::*};
use std::cell::OnceCell;

pub fn rounded(arrays: Arrays<f64>, step: &Scalars) {
    arrays.split(step, |arrays, step| with_simd!(simd => rounded_part(simd, arrays, step)));
}

#[inline(always)]
fn rounded_part<S: Simd>(simd: S, arrays: Arrays<f64>, step: &Scalars) {
    let [half_gap, middle] = step.narrow_curve();
    let exact = &LazyDefinition { step, made: OnceCell::new() };
    if SHORT_EXPS[3].suits(half_gap) {
        arrays.map(simd, Rounded { estimate: NarrowGap::<3>::new(middle, half_gap), exact })
    } else if SHORT_EXPS[5].suits(half_gap) {
        arrays.map(simd, Rounded { estimate: NarrowGap::<5>::new(middle, half_gap), exact })
    } else {
        let Curve { middle, half_gap, .. } = step.curve();
        arrays.map(simd, Rounded { estimate: WideGap::new(middle, half_gap), exact })
    }
}

/// Most calls never need its two logarithms.
struct LazyDefinition<'a> {
    step: &'a Scalars,
    made: OnceCell<Definition>,
}

#[derive(Clone, Copy)]
struct Rounded<'a, E> {
    estimate: E,
    exact: &'a LazyDefinition<'a>,
}

impl<E: Estimate + Copy> Function<f64> for Rounded<'_, E> {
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
    with_instructions(
        v.simd,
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
