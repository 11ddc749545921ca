//! The reference result: Sigma rounded to 6 decimals, with the bits that CPython gives.
//!
//! Rounding hides a small error unless the value lies near a boundary. So an element is tried by
//! a short polynomial, then by the definition with our exponential, and last by the definition
//! with the C library's, as in CPython. It stops at the first that leaves no doubt.

use super::curve::Scalars;
use super::exp::{TAYLOR, scaled_exp_in_range, taylor_radii};
use super::real::{Floor, Real};
use std::ops::{Add, Mul, Neg};

const MILLION: f64 = 1e6;

/// A rounded result, which holds in the lanes that are in both masks.
pub type Attempt<R> = (R, [<R as Real>::Mask; 2]);

pub struct Definition {
    log_beta: f64,
    log_beta_tilde: f64,
}

impl Definition {
    pub fn new(&Scalars { beta_t, alpha_bar_t, alpha_bar_prev }: &Scalars) -> Self {
        let ratio = (1.0 - alpha_bar_prev) / (1.0 - alpha_bar_t);
        let (beta_tilde, log_beta) = (ratio * beta_t, beta_t.ln());
        // CPython raises where beta_tilde underflows to 0.
        let log_beta_tilde = if beta_tilde > 0.0 { beta_tilde.ln() } else { ratio.ln() + log_beta };
        Self { log_beta, log_beta_tilde }
    }

    #[inline(always)]
    fn log_variance<T>(&self, v: T) -> T
    where
        T: Copy + Neg<Output = T> + Add<Output = T> + Add<f64, Output = T> + Mul<f64, Output = T>,
    {
        let f = (v + 1.0) * 0.5;
        f * self.log_beta + (-f + 1.0) * self.log_beta_tilde
    }

    pub fn exactly(&self, v: f64) -> f64 {
        round_to_6_decimals(self.log_variance(v).exp())
    }

    /// Where a result is neither plainly 0 nor too large to settle, both exponentials are within
    /// 2^-49 of the truth.
    #[inline(always)]
    pub fn attempt<R: Real>(&self, v: R) -> Attempt<R> {
        const DOUBT: f64 = 1.0 / (1u64 << 48) as f64;
        let log_variance = self.log_variance(v);
        // 10^6 = 2^19 * 1.907...
        let (mantissa, exponent) = (v.constant(MILLION / 524288.0), v.constant(19.0));
        let millionths = scaled_exp_in_range(log_variance, mantissa, exponent);
        let nearest = millionths + R::ROUNDER - R::ROUNDER;
        let farthest = millionths.mul_add(v.constant(DOUBT), (millionths - nearest).abs());
        let in_range = log_variance.abs().le(v.constant(600.0));
        (in_units(nearest), [farthest.lt(v.constant(0.5)), in_range])
    }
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

/// Divides a whole number by a million, as a product with 1e-6 in two doubles. That is within
/// 2^-104 of the quotient, which is never so close to a tie, so it rounds as the division would.
#[inline(always)]
fn in_units<R: Real>(millionths: R) -> R {
    millionths.mul_add(millionths.constant(1e-6), millionths * 4.525188817411374e-23)
}

/// The polynomial's own error. The definition errs by less than
/// 8 (|v| + 1) (|log(beta_tilde)| + 1) 2^-53, which the next two limits keep under a quarter of it.
const TOLERANCE: f64 = 1.0 / (1u64 << 32) as f64;
const LARGEST_V: f64 = 256.0;
pub const SMALLEST_BETA: f64 = 1e-80;
pub const RADII: [f64; 9] = taylor_radii(TOLERANCE);

/// A million times Sigma as a polynomial in v, plus a half and the doubt. Its whole part is then the
/// rounded result, unless less than twice the doubt is left over.
pub struct Estimate {
    coefficients: [f64; RADII.len()],
    degree: usize,
    largest_v: f64,
    doubt: f64,
}

impl Estimate {
    #[inline(always)]
    pub fn new(middle: f64, half_gap: f64, degree: usize) -> Self {
        let (mut coefficients, mut power) = ([0.0; _], middle * MILLION);
        for k in 0..=degree {
            coefficients[k] = power * TAYLOR[k];
            power *= half_gap;
        }
        // Within a radius, Sigma stays below 1.5 times its middle. The 1.3 covers the polynomial's
        // error, the definition's quarter of that, and the roundings here.
        let doubt = middle.mul_add(1.5 * MILLION * 1.3 * TOLERANCE, 4.0 * f64::EPSILON);
        coefficients[0] += 0.5 + doubt;
        let largest_v = (RADII[degree] / half_gap.abs()).min(LARGEST_V);
        Self { coefficients, degree, largest_v, doubt }
    }

    #[inline(always)]
    pub fn attempt<R: Floor>(&self, v: R) -> Attempt<R> {
        let raised = v.polynomial(&self.coefficients[..=self.degree]);
        let whole = raised.floor();
        let clear = v.constant(2.0 * self.doubt).lt(raised - whole);
        (in_units(whole), [clear, v.abs().le(v.constant(self.largest_v))])
    }
}
