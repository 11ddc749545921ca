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

use super::curve::Curve;
use super::exp::{TAYLOR, radii, scaled_exp};
use super::formula::{Elements, Form, Formula, Input};
use super::real::Real;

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

/// Sigma and its logarithm at a step of a schedule.
pub struct Variance;

impl Variance {
    pub const VARIANCE: usize = 0;
    pub const LOG_VARIANCE: usize = 1;
}

impl Formula for Variance {
    const NAME: &str = "variance";
    const PICOSECONDS: usize = 80;

    fn needs(_: Form) -> &'static [Input] {
        &[Input::V]
    }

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
