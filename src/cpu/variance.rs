//! The variance from three scalars. One step serves the whole array, so these can use the shortest
//! polynomial that its gap allows.

use super::arrays::{Arrays, Function};
use super::float::Float;
use super::lanes::Lanes;
use super::level::with_simd;
use crate::math::curve::{Curve, Scalars};
use crate::math::exp::scaled_exp_in_range;
use crate::math::near_zero::{InPowersOfV, exact_short_exps};
use crate::math::real::Real;
use crate::math::reference::{self, Definition, Estimate, NarrowGap, WideGap};
use crate::math::variance::{variance, variance_by};
use fearless_simd::{f64x8, prelude::*};
use std::cell::OnceCell;
use std::f64::consts::LN_2;

/// A degree is used if it covers |v| up to here. With v normal at a standard deviation of 3, one
/// vector in 70 then has a lane that needs the general path.
const USUAL_V: f64 = 10.0;
/// An estimate leaves one variance of this size in 50 in doubt.
const LARGEST_ESTIMATED: f64 = 30.0;

/// Evaluates `$short` with `$degree` as a constant: the first of the list whose polynomial covers the
/// usual v at this `$half_gap`. If none does, evaluates `$otherwise`.
macro_rules! by_degree {
    ($degree:ident in [$($choice:literal),*] of $short_exps:expr, $half_gap:expr, $short:expr, $otherwise:expr) => {
        $(if $half_gap <= $short_exps[$choice].radius / USUAL_V {
            let $degree = $choice;
            $short
        } else)* {
            $otherwise
        }
    };
}

pub fn full_precision<F: Float>(arrays: Arrays<F>, step: &Scalars) {
    arrays.split(step, |arrays, step| with_simd!(simd => full_precision_part(simd, arrays, step)));
}

#[inline(always)]
fn full_precision_part<S: Simd, F: Float>(simd: S, arrays: Arrays<F>, step: &Scalars) {
    let (curve, short_exps) = (step.curve(), exact_short_exps::<Lanes<S, F>>());
    let Curve { middle, half_gap, .. } = curve;
    let width = if InPowersOfV::largest_v_for(middle) > 0.0 { half_gap } else { f64::INFINITY };
    macro_rules! map_by_degree {
        ($degrees:tt) => {
            by_degree!(
                degree in $degrees of short_exps,
                width,
                {
                    let polynomial = InPowersOfV::new(&short_exps[degree], degree, middle, half_gap);
                    arrays.map(simd, NearZero { polynomial, curve })
                },
                arrays.map(simd, curve)
            )
        };
    }
    if const { Lanes::<S, F>::DOUBLE } {
        map_by_degree!([3, 4, 5, 6, 7, 9])
    } else {
        map_by_degree!([1, 2, 3, 4, 6])
    }
}

struct NearZero {
    polynomial: InPowersOfV,
    curve: Curve<f64>,
}

impl<F: Float> Function<F> for NearZero {
    #[inline(always)]
    fn for_any_v<S: Simd>(&self, v: Lanes<S, F>) -> Lanes<S, F> {
        variance_by(&self.polynomial, v, &self.curve.in_lanes_like(v))
    }
    #[inline(always)]
    fn largest_quick_v(&self) -> f64 {
        self.polynomial.largest_v
    }
    #[inline(always)]
    fn quickly<S: Simd, const N: usize>(&self, v: Lanes<S, F, N>) -> Option<Lanes<S, F, N>> {
        Some(self.polynomial.at(v).0)
    }
}

impl<F: Float> Function<F> for Curve<f64> {
    #[inline(always)]
    fn for_any_v<S: Simd>(&self, v: Lanes<S, F>) -> Lanes<S, F> {
        variance(v, &self.in_lanes_like(v))
    }
    /// Well inside where the result is a normal number, which is 1022 powers of two or 126 from 1.
    #[inline(always)]
    fn largest_quick_v(&self) -> f64 {
        let powers_of_two = if size_of::<F>() == 8 { 1000.0 } else { 120.0 } - self.exponent.abs();
        // The 1e-20 keeps the limit finite as a float where the gap is 0.
        powers_of_two.max(0.0) * LN_2 / (self.half_gap.abs() + 1e-20)
    }
    #[inline(always)]
    fn quickly<S: Simd, const N: usize>(&self, v: Lanes<S, F, N>) -> Option<Lanes<S, F, N>> {
        let Curve { half_gap, mantissa, exponent, .. } = self.in_lanes_like(v);
        Some(scaled_exp_in_range(v * half_gap, mantissa, exponent))
    }
}

pub fn rounded(arrays: Arrays<f64>, step: &Scalars) {
    arrays.split(step, |arrays, step| with_simd!(simd => rounded_part(simd, arrays, step)));
}

#[inline(always)]
fn rounded_part<S: Simd>(simd: S, arrays: Arrays<f64>, step: &Scalars) {
    let Curve { middle, half_gap, .. } = step.curve();
    let exact = &LazyDefinition { step, made: OnceCell::new() };
    by_degree!(
        degree in [2, 3, 4, 5, 7] of reference::SHORT_EXPS,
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
