//! Sigma rounded to 6 decimals, exactly as Python gives it.
//!
//! Rounding hides a small error unless the value lies near a boundary. So an element is tried by
//! a rough estimate, then by the definition with our exponential, and last by the definition
//! with the C library's, as in Python. It stops at the first that leaves no doubt.

use super::curve::Scalars;
use super::exp::scaled_exp_in_range;
use super::near_zero::{InPowersOfV, MOST_TERMS, ShortExp, largest_v_for, short_exps};
use super::real::{Bits, Floor, Real};
use std::f64::consts::LN_2;
use std::ops::{Add, Mul, Neg};

const MILLION: f64 = 1e6;

/// A rounded result, and the lanes in which it is clear of doubt.
pub type Attempt<R> = (R, <R as Real>::Mask);

pub struct Definition {
    log_beta: f64,
    log_beta_tilde: f64,
}

impl Definition {
    pub fn new(&Scalars { beta_t, alpha_bar_t, alpha_bar_prev }: &Scalars) -> Self {
        let ratio = (1.0 - alpha_bar_prev) / (1.0 - alpha_bar_t);
        let (beta_tilde, log_beta) = (ratio * beta_t, beta_t.ln());
        // Python raises where beta_tilde underflows to 0.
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

    /// It keeps |log(Sigma)| within 600, where exp is still a normal number. The 1e-6 bounds v
    /// where gap is 0, so that the roundings in log(Sigma) stay far below 1.
    #[inline(always)]
    pub fn largest_v(&self) -> f64 {
        let (sum, gap) = (self.log_beta + self.log_beta_tilde, self.log_beta - self.log_beta_tilde);
        (1200.0 - sum.abs()).max(0.0) / (gap.abs() + 1e-6)
    }

    /// With our exponential, for an |v| that is no larger. Where a result is neither plainly 0 nor
    /// too large to settle, ours and the C library's are both within 2^-49 of the truth.
    #[inline(always)]
    pub fn attempt<R: Real>(&self, v: R) -> Attempt<R> {
        const DOUBT: f64 = 1.0 / (1u64 << 48) as f64;
        // 10^6 = 2^19 * 1.907...
        let (mantissa, exponent) = (v.constant(MILLION / 524288.0), v.constant(19.0));
        round_unless_in_doubt(scaled_exp_in_range(self.log_variance(v), mantissa, exponent), DOUBT)
    }
}

/// A way to the rounded result that is quicker than the definition, but may leave doubt.
pub trait Estimate {
    fn largest_v(&self) -> f64;
    /// For an |v| that is no larger.
    fn attempt<R: Floor>(&self, v: R) -> Attempt<R>;
}

/// `doubt` is the relative error that `millionths` may have.
#[inline(always)]
fn round_unless_in_doubt<R: Real>(millionths: R, doubt: f64) -> Attempt<R> {
    let nearest = millionths + R::ROUNDER - R::ROUNDER;
    let farthest = millionths.mul_add(millionths.constant(doubt), (millionths - nearest).abs());
    (in_units(nearest), farthest.lt(millionths.constant(0.5)))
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

/// An estimate's own error. The definition errs by less than 8 (|v| + 1) (|log(beta_tilde)| + 1)
/// 2^-53, which the limits of [`InPowersOfV`] keep under a quarter of it.
const TOLERANCE: f64 = 1.0 / (1u64 << 32) as f64;
/// That and its quarter make 1.25. The rest is room for the roundings here.
const ESTIMATES_DOUBT: f64 = 1.3 * TOLERANCE;
pub const SHORT_EXPS: [ShortExp; MOST_TERMS] = short_exps(TOLERANCE);

/// A million times Sigma as a polynomial in v, plus a half and the doubt. Its whole part is then the
/// rounded result, unless less than twice the doubt is left over.
#[derive(Clone, Copy)]
pub struct NarrowGap<const DEGREE: usize> {
    raised: InPowersOfV<DEGREE>,
    doubt: f64,
}

impl<const DEGREE: usize> NarrowGap<DEGREE> {
    #[inline(always)]
    pub fn new(middle: f64, half_gap: f64) -> Self {
        let mut raised = InPowersOfV::new(&SHORT_EXPS, middle * MILLION, half_gap);
        // Within the radius, exp(x) stays below 1 / (1 - radius).
        let largest = MILLION / (1.0 - SHORT_EXPS[DEGREE].radius);
        let doubt = middle.mul_add(largest * ESTIMATES_DOUBT, 4.0 * f64::EPSILON);
        raised.coefficients[0] += 0.5 + doubt;
        raised.largest_v = raised.largest_v.min(largest_v_for(middle));
        Self { raised, doubt }
    }
}

impl<const DEGREE: usize> Estimate for NarrowGap<DEGREE> {
    #[inline(always)]
    fn largest_v(&self) -> f64 {
        self.raised.largest_v
    }

    #[inline(always)]
    fn attempt<R: Floor>(&self, v: R) -> Attempt<R> {
        let raised = self.raised.at(v);
        let whole = raised.floor();
        (in_units(whole), v.constant(2.0 * self.doubt).lt(raised - whole))
    }
}

/// A million times Sigma as 2^k times a polynomial in r, where k + r = v * `slope` and k is whole.
/// On a chain of 10 steps it saves a quarter of the time that the definition would take.
#[derive(Clone, Copy)]
pub struct WideGap {
    slope: f64,
    in_powers_of_r: InPowersOfV<{ WideGap::DEGREE }>,
    largest_v: f64,
}

impl WideGap {
    const DEGREE: usize = 7;

    #[inline(always)]
    pub fn new(middle: f64, half_gap: f64) -> Self {
        const { assert!(SHORT_EXPS[Self::DEGREE].radius > LN_2 / 2.0) };
        let in_powers_of_r = InPowersOfV::new(&SHORT_EXPS, middle * MILLION, LN_2);
        // 2^k then keeps the result a normal number.
        let largest_v = (500.0 / half_gap).min(largest_v_for(middle));
        Self { slope: half_gap / LN_2, in_powers_of_r, largest_v }
    }
}

impl Estimate for WideGap {
    #[inline(always)]
    fn largest_v(&self) -> f64 {
        self.largest_v
    }

    #[inline(always)]
    fn attempt<R: Floor>(&self, v: R) -> Attempt<R> {
        let (slope, rounder) = (v.constant(self.slope), v.constant(R::ROUNDER));
        let k = v.mul_add(slope, rounder);
        let reduced = self.in_powers_of_r.at(v.mul_add(slope, rounder - k));
        let millionths = R::from_bits(reduced.to_bits() + k.to_bits().shift_left(R::FRACTION_BITS));
        round_unless_in_doubt(millionths, ESTIMATES_DOUBT)
    }
}
