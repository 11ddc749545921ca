//! The learned variance:
//!
//! ```text
//! beta_tilde = (1 - alpha_bar_prev) / (1 - alpha_bar_t) * beta_t
//! f          = (v + 1) / 2
//! Sigma      = exp(f * log(beta_t) + (1 - f) * log(beta_tilde))
//!            = sqrt(beta_t * beta_tilde) * exp(v * gap / 2),    gap = log(beta_t / beta_tilde)
//! ```
//!
//! reference.rs evaluates the first form as written. This file evaluates the second, in which gap
//! is usually so small that a short polynomial is the exponential.
//!
//! The error bound is 4 + 2 |v| gap ULP. In units of 2^-53, each at most one ULP, f64 spends 2 on
//! the square root and under 2 on the polynomial; and, times |v| gap / 2, it spends 2.1 on gap,
//! 1 on the product and 0.3 on the range reduction.

use super::exp::{TAYLOR, radii, scaled_exp};
use super::formula::{Elements, Formula, Input};
use super::real::Real;

/// Sigma as a function of v, at one step.
#[derive(Clone, Copy)]
pub struct Curve<T> {
    pub half_gap: T,
    /// Sigma at v = 0.
    pub middle: T,
    /// `middle` again as mantissa * 2^exponent, which cannot underflow.
    pub mantissa: T,
    pub exponent: T,
}

/// Asks for the general exponential in every lane.
pub const NO_POLYNOMIAL: usize = 0;

/// Sigma, by Taylor's polynomial of this degree in each lane where that is accurate enough.
#[inline(always)]
pub fn variance<R: Real>(v: R, curve: &Curve<R>, degree: usize) -> R {
    let x = v * curve.half_gap;
    if degree == NO_POLYNOMIAL {
        return scaled_exp(x, curve.mantissa, curve.exponent);
    }
    R::patch(
        x.abs().le(x.constant(radii::<R>()[degree])),
        [x.scaled_polynomial(&TAYLOR[..=degree], curve.middle)],
        #[inline(always)]
        || [scaled_exp(x, curve.mantissa, curve.exponent)],
    )[0]
}

/// Sigma where each sample may have its own step, so that one degree has to serve all. This one
/// covers |v| gap <= 0.12, which is nine steps in ten.
#[inline(always)]
pub fn variance_at_any_step<R: Real>(v: R, curve: &Curve<R>) -> R {
    variance(v, curve, if R::DOUBLE { 8 } else { 4 })
}

/// A sum of two doubles, kept without rounding.
#[derive(Clone, Copy)]
pub struct ExactSum {
    high: f64,
    low: f64,
}

impl ExactSum {
    /// Needs |larger| >= |smaller|.
    #[inline(always)]
    pub fn new(larger: f64, smaller: f64) -> Self {
        let high = larger + smaller;
        Self { high, low: (larger - high) + smaller }
    }
}

impl Curve<f64> {
    /// The curve from beta_tilde = beta * above / below to beta.
    ///
    /// Gap falls to 1e-6 and less, so it would drown in the quotient's rounding error. That error
    /// is recovered and put back.
    #[inline(always)]
    pub fn new(beta: f64, above: ExactSum, below: ExactSum) -> Self {
        let ratio = above.high / below.high;
        let residue = (-ratio).mul_add(below.high, above.high);
        let half_error = (residue + (-ratio).mul_add(below.low, above.low)) / above.high * 0.5;

        // Lifted, so that a subnormal beta keeps its digits.
        const LIFT: u64 = 200;
        let lift = f64::from_bits((1023 + LIFT) << 52);
        let (lifted, root) = (beta * lift, ratio.sqrt());
        let middle = lifted.mul_add(root, lifted * root * half_error);
        Self {
            half_gap: ratio.ln().mul_add(-0.5, -half_error),
            middle: middle / lift,
            mantissa: f64::from_bits(middle.to_bits() & ((1 << 52) - 1) | 1f64.to_bits()),
            exponent: f64::from((middle.to_bits() >> 52) as i32 - 1023 - LIFT as i32),
        }
    }

    #[inline(always)]
    pub fn in_lanes_like<R: Real>(&self, lanes: R) -> Curve<R> {
        Curve {
            half_gap: lanes.constant(self.half_gap),
            middle: lanes.constant(self.middle),
            mantissa: lanes.constant(self.mantissa),
            exponent: lanes.constant(self.exponent),
        }
    }
}

/// The three numbers that define a step that is not the first of its chain.
#[derive(Clone, Copy)]
pub struct Scalars {
    pub beta_t: f64,
    pub alpha_bar_t: f64,
    pub alpha_bar_prev: f64,
}

impl Scalars {
    #[inline(always)]
    pub fn curve(&self) -> Curve<f64> {
        let above = ExactSum::new(1.0, -self.alpha_bar_prev);
        Curve::new(self.beta_t, above, ExactSum::new(1.0, -self.alpha_bar_t))
    }
}

/// Sigma and its logarithm at a step of a schedule.
pub struct Variance;

impl Variance {
    pub const VARIANCE: usize = 0;
    pub const LOG_VARIANCE: usize = 1;
}

impl Formula for Variance {
    const NAME: &str = "variance";
    const PICOSECONDS: usize = 80;

    #[inline(always)]
    fn apply<E: Elements>(e: &mut E) {
        let (v, step) = (e.read(Input::V), e.step());
        if e.wants(Self::VARIANCE) {
            e.write(Self::VARIANCE, variance_at_any_step(v, &step.curve()));
        }
        if e.wants(Self::LOG_VARIANCE) {
            e.write(Self::LOG_VARIANCE, step.log_variance(v));
        }
    }
}
