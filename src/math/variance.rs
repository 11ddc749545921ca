//! The learned variance:
//!
//! ```text
//! beta_tilde = (1 - alpha_bar_prev) / (1 - alpha_bar_t) * beta_t
//! f          = (v + 1) / 2
//! Sigma      = exp(f * log(beta_t) + (1 - f) * log(beta_tilde))
//!            = sqrt(beta_t * beta_tilde) * exp(v * gap / 2),    gap = log(beta_t / beta_tilde)
//! ```
//!
//! rounded.rs evaluates the first form as written. This file evaluates the second, in which gap
//! is usually so small that a short polynomial is the exponential.
//!
//! The error bound is 4 + 2 |v| gap ULP, and tests/c/accuracy.c holds it. In units of 2^-53, each
//! at most one ULP, f64 spends 2 on sqrt(beta_t * beta_tilde) and under 2 on the polynomial. For each unit of
//! |v| gap / 2 it also spends 2.1 on gap, 1 on the product and 0.3 on the range reduction. Rounding
//! the scaled coefficients takes most of what is left.

use super::curve::Curve;
use super::exp::{exp, scaled_exp};
use super::formula::{Elements, Formula};
use super::near_zero::{ShortExp, exact_short_exps};
use super::real::Real;
use super::signature::{Input, Signature};

/// Sigma for any v.
#[inline(always)]
pub fn variance<R: Real>(v: R, curve: &Curve<R>) -> R {
    scaled_exp(v * curve.half_gap, curve.mantissa, curve.exponent)
}

/// `scale * exp(x)` where each sample may have its own step, so that one degree has to serve all.
/// These cover |x| <= 0.05, which is nine steps in ten. `far` serves the other lanes.
#[inline(always)]
fn near_or_far<R: Real>(x: R, scale: R, far: impl FnOnce() -> [R; 1]) -> R {
    let degree = if R::DOUBLE { 7 } else { 3 };
    let ShortExp { radius, coefficients } = &exact_short_exps::<R>()[degree];
    let near = x.scaled_polynomial(&coefficients[..=degree], scale);
    if x.is_clearly_within(*radius) {
        return near;
    }
    R::patch(x.abs().le(x.constant(*radius)), [near], far)[0]
}

/// sqrt(Sigma), which follows a curve of half the gap.
#[inline(always)]
pub fn deviation_at_any_step<R: Real>(v: R, half_gap: R, root_middle: R) -> R {
    let x = v * (half_gap * 0.5);
    near_or_far(
        x,
        root_middle,
        #[inline(always)]
        || [exp(x) * root_middle],
    )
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

    fn needs(_: Signature) -> &'static [Input] {
        &[Input::V]
    }

    #[inline(always)]
    fn apply<E: Elements>(e: &mut E) {
        let (v, step) = (e.read(Input::V), e.coefficients());
        if e.wants(Self::VARIANCE) {
            let sigma = near_or_far(
                v * step.half_gap,
                step.middle,
                #[inline(always)]
                || [variance(v, &step.curve())],
            );
            e.write(Self::VARIANCE, sigma);
        }
        if e.wants(Self::LOG_VARIANCE) {
            e.write(Self::LOG_VARIANCE, step.log_variance(v));
        }
    }
}
