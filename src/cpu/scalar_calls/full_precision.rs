//! The variance with all of its digits.

use super::arrays::{Arrays, Function};
use super::degree::by_degree;
use crate::cpu::vectors::{float::Float, lanes::Lanes, level::with_simd};
use crate::math::curve::{Curve, Scalars};
use crate::math::exp::scaled_exp_in_range;
use crate::math::near_zero::{InPowersOfV, exact_short_exps};
use crate::math::real::Real;
use crate::math::variance::{variance, variance_by};
use fearless_simd::prelude::*;
use std::f64::consts::LN_2;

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
