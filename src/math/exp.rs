//! The exponential.

use super::polynomials::{EXP_COARSE, EXP_DOUBLE, EXP_SINGLE};
use super::real::{Bits, Real};
use std::f64::consts::{LN_2, LOG2_E};

/// 1 / k!
pub const TAYLOR: [f64; 10] = {
    let mut terms = [1.0; 10];
    let mut k = 1;
    while k < terms.len() {
        terms[k] = terms[k - 1] / k as f64;
        k += 1;
    }
    terms
};

/// How closely to follow the exponential.
pub struct Accuracy {
    /// For each degree, the largest |x| at which Taylor's polynomial is close enough.
    pub radius: [f64; 9],
    /// (exp(r) - 1 - r) / r^2 after range reduction.
    tail: &'static [f64],
}

impl Accuracy {
    pub const SINGLE: Self = Self::new(f32::EPSILON as f64 / 2.0, EXP_SINGLE);
    pub const DOUBLE: Self = Self::new(f64::EPSILON / 2.0, EXP_DOUBLE);
    /// About 2^-32, which is enough to settle nearly every rounding to 6 decimals.
    pub const COARSE: Self = Self::new(1.0 / (1u64 << 32) as f64, EXP_COARSE);

    #[inline(always)]
    pub const fn full<R: Real>() -> &'static Self {
        if R::DOUBLE { &Self::DOUBLE } else { &Self::SINGLE }
    }

    /// Taylor's relative remainder at degree d is below x^(d+1) / (d+1)! / (1 - x).
    const fn new(tolerance: f64, tail: &'static [f64]) -> Self {
        let mut radius = [0.0; 9];
        let mut degree = 1;
        while degree < radius.len() {
            let mut x = 0.5;
            loop {
                let (mut remainder, mut k) = (TAYLOR[degree + 1] / (1.0 - x), 0);
                while k <= degree {
                    remainder *= x;
                    k += 1;
                }
                if remainder <= tolerance {
                    break;
                }
                x *= 0.99;
            }
            radius[degree] = x;
            degree += 1;
        }
        Self { radius, tail }
    }
}

/// `mantissa * 2^exponent * exp(x)`, for a mantissa in [1, 2) and an integer exponent.
///
/// exp(x) = 2^k exp(r) with r = x - k ln(2). Using ln(2) in one piece costs 0.3 |x| half-ULPs,
/// a third of what rounding x has cost already.
#[inline(always)]
pub fn scaled_exp<R: Real>(x: R, mantissa: R, exponent: R, accuracy: &Accuracy) -> R {
    let rounder = exponent + R::ROUNDER;
    let rounded = x.mul_add(x.constant(LOG2_E), rounder);
    let k = rounded - rounder;
    let r = k.mul_add(x.constant(-LN_2), x);
    let tail = r.scaled_polynomial(accuracy.tail, mantissa);
    let reduced = tail.mul_add(r, mantissa).mul_add(r, mantissa);

    let usual = R::from_bits(reduced.to_bits() + rounded.to_bits().shift_left(R::FRACTION_BITS));
    let stays_normal = (-exponent.abs() + (R::EXPONENT_BIAS - 4.0)) * LN_2;
    R::patch(
        x.abs().le(stays_normal),
        [usual],
        #[inline(always)]
        || {
            // Past 2000 the reduction is meaningless, and the result is 0 or infinite anyway.
            let reduced = R::select(x.constant(2000.0).lt(x.abs()), mantissa, reduced);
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
    scaled_exp(x, x.constant(1.0), x.constant(0.0), Accuracy::full::<R>())
}

/// `[exp(x), exp(x) - 1, exp(x) - 1 - x]`, without cancellation near 0.
#[inline(always)]
pub fn exp_and_remainders<R: Real>(x: R) -> [R; 3] {
    let past_linear = x * x * x.polynomial(Accuracy::full::<R>().tail);
    let past_one = x + past_linear;
    R::patch(
        x.abs().le(x.constant(LN_2 / 2.0)),
        [past_one + 1.0, past_one, past_linear],
        #[inline(always)]
        || {
            let whole = exp(x);
            [whole, whole - 1.0, whole - 1.0 - x]
        },
    )
}
