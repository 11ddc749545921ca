//! The reference result: Sigma rounded to 6 decimals, with the bits that CPython gives.
//!
//! A quick estimate settles nearly every element. The few that it leaves near a rounding boundary
//! are redone by the definition's own steps, with the C library's `log` and `exp` as in CPython.

use super::exp::Accuracy;
use super::real::Real;
use super::variance::{Curve, Scalars, variance};

const MILLION: f64 = 1e6;

/// The definition, step by step.
#[cold]
#[inline(never)]
pub fn by_definition(v: f64, step: &Scalars) -> f64 {
    let Scalars { beta_t, alpha_bar_t, alpha_bar_prev } = *step;
    let ratio = (1.0 - alpha_bar_prev) / (1.0 - alpha_bar_t);
    let beta_tilde = ratio * beta_t;
    // CPython raises where beta_tilde underflows to 0.
    let log_beta_tilde = if beta_tilde > 0.0 { beta_tilde.ln() } else { ratio.ln() + beta_t.ln() };
    let f = (v + 1.0) / 2.0;
    round_to_6_decimals((f * beta_t.ln() + (1.0 - f) * log_beta_tilde).exp())
}

/// Rounds the exact binary value, half to even.
fn round_to_6_decimals(x: f64) -> f64 {
    // From 2^33 on, doubles are more than 1e-6 apart.
    if x >= (1u64 << 33) as f64 {
        return x;
    }
    let scaled = x * MILLION;
    let nearest = scaled.round_ties_even();
    let lost = x.mul_add(MILLION, -scaled);
    let false_tie = (scaled - nearest).abs() == 0.5 && lost != 0.0;
    (if false_tie { scaled + 0.5f64.copysign(lost) } else { nearest }) / MILLION
}

/// How far the estimate may be from the definition's own result, relative to it. The estimate is
/// within 1.1 * 2^-32 of the truth. The definition errs in its exponent by less than
/// 8 (|v| + 1) (|log(beta_tilde)| + 1) 2^-53, which the two limits below keep under 2^-34.
const DOUBT: f64 = 1.5 / (1u64 << 32) as f64;
const LARGEST_V: f64 = 256.0;
const SMALLEST_BETA: f64 = 1e-80;

/// The curve of a million times Sigma, and the largest |v| that it can vouch for.
#[inline(always)]
pub fn in_millionths(step: &Scalars) -> (Curve<f64>, f64) {
    let scaled = Scalars { beta_t: step.beta_t * MILLION, ..*step };
    (scaled.curve(), if step.beta_t >= SMALLEST_BETA { LARGEST_V } else { -1.0 })
}

/// The rounded variance, and two masks: a lane is settled if it is in both.
#[inline(always)]
pub fn estimate<R: Real>(v: R, curve: &Curve<R>, largest_v: R, degree: usize) -> (R, [R::Mask; 2]) {
    let millionths = variance(v, curve, degree, &Accuracy::COARSE);
    let nearest = millionths + R::ROUNDER - R::ROUNDER;
    let distance = millionths.mul_add(v.constant(DOUBT), (millionths - nearest).abs());

    // 1e-6 in two doubles. The product is within 2^-104 of the quotient, which is never that
    // close to a tie, so this rounds as the division would.
    const MILLIONTH_LOW: f64 = 4.525188817411374e-23;
    let rounded = nearest.mul_add(v.constant(1e-6), nearest * MILLIONTH_LOW);
    (rounded, [distance.lt(v.constant(0.5)), v.abs().le(largest_v)])
}
