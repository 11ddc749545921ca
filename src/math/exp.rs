//! The exponential.

use super::polynomials::{EXP_DOUBLE, EXP_SINGLE};
use super::real::{Bits, Real};
use std::f64::consts::{LN_2, LOG2_E};

/// (exp(r) - 1 - r) / r^2 for |r| <= ln(2) / 2.
#[inline(always)]
const fn tail<R: Real>() -> &'static [f64] {
    if R::DOUBLE { EXP_DOUBLE } else { EXP_SINGLE }
}

/// `mantissa * 2^exponent * exp(x)` where that is a normal number, then k and `mantissa * exp(r)`.
///
/// exp(x) = 2^k exp(r) with r = x - k ln(2). Using ln(2) in one piece costs 0.3 |x| half-ULPs,
/// a third of what rounding x has cost already.
#[inline(always)]
fn reduce<R: Real>(x: R, mantissa: R, exponent: R) -> [R; 3] {
    let rounder = exponent + R::ROUNDER;
    let rounded = x.mul_add(x.constant(LOG2_E), rounder);
    let k = rounded - rounder;
    let r = k.mul_add(x.constant(-LN_2), x);
    let tail = r.scaled_polynomial(tail::<R>(), mantissa);
    let reduced = tail.mul_add(r, mantissa).mul_add(r, mantissa);
    let power = rounded.to_bits().shift_left(R::FRACTION_BITS);
    [R::from_bits(reduced.to_bits() + power), k, reduced]
}

/// [`scaled_exp`] where that is a normal number. Elsewhere, a NaN included, it is nonsense.
#[inline(always)]
pub fn scaled_exp_in_range<R: Real>(x: R, mantissa: R, exponent: R) -> R {
    reduce(x, mantissa, exponent)[0]
}

/// `mantissa * 2^exponent * exp(x)`, for a mantissa in [1, 2) and an integer exponent.
#[inline(always)]
pub fn scaled_exp<R: Real>(x: R, mantissa: R, exponent: R) -> R {
    let [usual, k, reduced] = reduce(x, mantissa, exponent);
    // `reduced` is within two powers of two of 1, and rounding k adds one. So 4 is a safe margin.
    let stays_normal = (-exponent.abs() + (R::EXPONENT_BIAS - 4.0)) * LN_2;
    R::patch(
        x.abs().le(stays_normal),
        [usual],
        #[inline(always)]
        || {
            std::hint::cold_path();
            // Past 2000 the reduction is meaningless, and the result is 0 or infinite anyway.
            let reduced = R::select(x.constant(2000.0).lt(x.abs()), mantissa, reduced);
            // With the same margin, each half of the power is a normal number.
            let power = (k + exponent).within(x.constant(2.0 * R::EXPONENT_BIAS - 4.0));
            let half = power * 0.5 + R::ROUNDER - R::ROUNDER;
            [reduced * two_to(half) * two_to(power - half)]
        },
    )[0]
}

#[inline(always)]
fn two_to<R: Real>(integer: R) -> R {
    let biased = integer + (R::ROUNDER + R::EXPONENT_BIAS);
    R::from_bits(biased.to_bits().shift_left(R::FRACTION_BITS))
}

#[inline(always)]
pub fn exp<R: Real>(x: R) -> R {
    scaled_exp(x, x.constant(1.0), x.constant(0.0))
}

/// `[exp(x), exp(x) - 1, exp(x) - 1 - x]`, without cancellation near 0.
#[inline(always)]
pub fn exp_and_remainders<R: Real>(x: R) -> [R; 3] {
    let past_linear = x * x * x.polynomial(tail::<R>());
    let past_one = x + past_linear;
    let near = [past_one + 1.0, past_one, past_linear];
    if x.is_clearly_within(LN_2 / 2.0) {
        return near;
    }
    R::patch(
        x.abs().le(x.constant(LN_2 / 2.0)),
        near,
        #[inline(always)]
        || {
            let whole = exp(x);
            [whole, whole - 1.0, whole - 1.0 - x.at_most(x.constant(R::LARGEST))]
        },
    )
}
