//! The natural logarithm.

use super::polynomials::{LOG_DOUBLE, LOG_SINGLE};
use super::real::{Bits, Real};
use std::f64::consts::{FRAC_1_SQRT_2, LN_2};

/// log(x) = e ln(2) + log(1 + f), where x = 2^e (1 + f) is positive, normal and finite.
#[inline(always)]
pub fn log<R: Real>(x: R) -> R {
    let lowest = x.constant(FRAC_1_SQRT_2).to_bits();
    let shifted = x.to_bits() + (x.constant(1.0).to_bits() - lowest);
    let fraction = shifted & shifted.constant((1 << R::FRACTION_BITS) - 1);
    let f = R::from_bits(fraction + lowest) - 1.0;
    let biased = shifted.shift_right(R::FRACTION_BITS) + x.constant(R::ROUNDER).to_bits();
    let e = R::from_bits(biased) - (R::ROUNDER + R::EXPONENT_BIAS);

    let tail = f.polynomial(if R::DOUBLE { LOG_DOUBLE } else { LOG_SINGLE });
    e.mul_add(x.constant(LN_2), (f * f).mul_add(tail, f))
}
