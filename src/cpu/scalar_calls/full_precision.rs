//! The variance with all of its digits.

use super::arrays::{Arrays, Function};
use crate::cpu::vectors::{float::Float, lanes::Lanes, level::with_simd};
use crate::math::curve::{Curve, Scalars};
use crate::math::exp::scaled_exp_in_range;
use crate::math::near_zero::{InPowersOfV, exact_short_exps, largest_v_for};
use crate::math::real::Real;
use crate::math::variance::variance;
use fearless_simd::prelude::*;
use std::cell::OnceCell;
use std::f64::consts::LN_2;

pub fn full_precision<F: Float>(arrays: Arrays<F>, step: &Scalars) {
    arrays.split(step, |arrays, step| {
        with_simd!(simd => if const { size_of::<F>() == 8 } {
            by_gap::<_, F, 4, 6, 9>(simd, arrays, step)
        } else {
            by_gap::<_, F, 2, 3, 6>(simd, arrays, step)
        })
    });
}

/// The three constants are the degrees on offer.
#[inline(always)]
fn by_gap<S: Simd, F: Float, const LOW: usize, const MIDDLE: usize, const HIGH: usize>(
    simd: S,
    arrays: Arrays<F>,
    step: &Scalars,
) {
    let ([half_gap, middle], exps) = (step.narrow_curve(), exact_short_exps::<Lanes<S, F>>());
    let curve = &OnceCell::new();
    if !exps[HIGH].suits(half_gap) || largest_v_for(middle) == 0.0 {
        arrays.map(simd, step.curve())
    } else if exps[LOW].suits(half_gap) {
        let polynomial = InPowersOfV::<LOW>::new(exps, middle, half_gap);
        arrays.map(simd, NearZero { polynomial, step, curve })
    } else if exps[MIDDLE].suits(half_gap) {
        let polynomial = InPowersOfV::<MIDDLE>::new(exps, middle, half_gap);
        arrays.map(simd, NearZero { polynomial, step, curve })
    } else {
        let polynomial = InPowersOfV::<HIGH>::new(exps, middle, half_gap);
        arrays.map(simd, NearZero { polynomial, step, curve })
    }
}

#[derive(Clone, Copy)]
struct NearZero<'a, const DEGREE: usize> {
    polynomial: InPowersOfV<DEGREE>,
    step: &'a Scalars,
    /// Only a huge v needs it.
    curve: &'a OnceCell<Curve<f64>>,
}

impl<F: Float, const DEGREE: usize> Function<F> for NearZero<'_, DEGREE> {
    #[inline(always)]
    fn for_any_v<S: Simd>(&self, v: Lanes<S, F>) -> Lanes<S, F> {
        Real::patch(
            v.abs().le(v.constant(self.polynomial.largest_v)),
            [self.polynomial.at(v)],
            #[inline(always)]
            || [self.curve.get_or_init(|| self.step.curve()).for_any_v(v)],
        )[0]
    }
    #[inline(always)]
    fn largest_quick_v(&self) -> f64 {
        self.polynomial.largest_v
    }
    #[inline(always)]
    fn quickly<S: Simd, const N: usize>(&self, v: Lanes<S, F, N>) -> Option<Lanes<S, F, N>> {
        Some(self.polynomial.at(v))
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
