//! The variance from three scalars.

use super::guard::guard;
use crate::cpu::scalar_calls::{Arrays, full_precision, rounded};
use crate::error::status::lipv_status;
use crate::error::{Result, require};
use crate::job::Extent;
use crate::math::curve::Scalars;
use libc::{c_double, c_float, size_t};

/// Writes Sigma for each of the n values of v, rounded to 6 decimal places.
///
///     beta_tilde = (1 - alpha_bar_prev) / (1 - alpha_bar_t) * beta_t
///     f          = (v + 1) / 2
///     Sigma      = exp(f * log(beta_t) + (1 - f) * log(beta_tilde))
///
/// The result is exactly what Python computes for these lines and round(Sigma, 6). v is never
/// clamped, and out may be v.
///
/// beta_t must be in (0, 1], and alpha_bar_t in [0, 1). alpha_bar_prev, which is alpha_bar at the
/// previous timestep, must be in (0, 1) and at least alpha_bar_t. The three need not agree exactly
/// with each other. At a chain's lowest timestep, where alpha_bar_prev is 1, use lipv_variance_at.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lipv_learned_variance(
    v: *const c_double,
    n: size_t,
    beta_t: c_double,
    alpha_bar_t: c_double,
    alpha_bar_prev: c_double,
    out: *mut c_double,
) -> lipv_status {
    // SAFETY: the caller's buffers have n elements.
    unsafe { run(rounded, v, n, Scalars { beta_t, alpha_bar_t, alpha_bar_prev }, out) }
}

/// The same as lipv_learned_variance, but not rounded. It is within 4 + 2 |v| gap units in the last
/// place of the exact value. Use this for sampling: a variance can be 5e-6 or less, of which 6
/// decimals keep one digit at most.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lipv_variance_f64(
    v: *const c_double,
    n: size_t,
    beta_t: c_double,
    alpha_bar_t: c_double,
    alpha_bar_prev: c_double,
    out: *mut c_double,
) -> lipv_status {
    // SAFETY: the caller's buffers have n elements.
    unsafe { run(full_precision, v, n, Scalars { beta_t, alpha_bar_t, alpha_bar_prev }, out) }
}

/// The same as lipv_variance_f64 for floats, with the bound in a float's last place. The scalars
/// stay doubles, because 1 - alpha_bar_prev would have few digits in a float.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lipv_variance_f32(
    v: *const c_float,
    n: size_t,
    beta_t: c_double,
    alpha_bar_t: c_double,
    alpha_bar_prev: c_double,
    out: *mut c_float,
) -> lipv_status {
    // SAFETY: the caller's buffers have n elements.
    unsafe { run(full_precision, v, n, Scalars { beta_t, alpha_bar_t, alpha_bar_prev }, out) }
}

#[inline(always)]
unsafe fn run<F>(
    compute: impl Fn(Arrays<F>, &Scalars),
    v: *const F,
    n: usize,
    step: Scalars,
    out: *mut F,
) -> lipv_status {
    guard(
        #[inline(always)]
        || {
            check(&step)?;
            let (input, output) = (Extent::of("v", v, n), Extent::of("out", out, n));
            input.check()?;
            output.check()?;
            output.check_against_input(input)?;
            // SAFETY: the caller's buffers have n elements, and are the same or apart.
            compute(unsafe { Arrays::new(v, out, n) }, &step);
            Ok(())
        },
    )
}

#[inline(always)]
fn check(step: &Scalars) -> Result {
    let Scalars { beta_t, alpha_bar_t, alpha_bar_prev } = step;
    inside("beta_t", beta_t, "(0, 1]", 0.0 < *beta_t && *beta_t <= 1.0)?;
    check_alpha_bars(alpha_bar_t, alpha_bar_prev)?;
    require!(
        *alpha_bar_prev < 1.0,
        LIPV_ERROR_FIRST_STEP,
        "alpha_bar_prev is 1: at a chain's lowest timestep beta_tilde is 0 and has no logarithm. \
         Use a schedule (lipv_variance_at, lipv_step), which handles that step"
    );
    Ok(())
}

#[inline(always)]
pub(super) fn check_alpha_bars(alpha_bar_t: &f64, alpha_bar_prev: &f64) -> Result {
    inside("alpha_bar_t", alpha_bar_t, "[0, 1)", (0.0..1.0).contains(alpha_bar_t))?;
    let in_range = 0.0 < *alpha_bar_prev && *alpha_bar_prev <= 1.0;
    inside("alpha_bar_prev", alpha_bar_prev, "(0, 1]", in_range)?;
    require!(
        alpha_bar_prev >= alpha_bar_t,
        LIPV_ERROR_SWAPPED,
        "alpha_bar_prev is {alpha_bar_prev:?} and alpha_bar_t is {alpha_bar_t:?}: the two look \
         swapped, since alpha_bar falls as t rises"
    );
    Ok(())
}

#[inline(always)]
fn inside(name: &str, value: &f64, range: &str, valid: bool) -> Result {
    require!(valid, LIPV_ERROR_RANGE, "{} is {value:?}, but must be in {}", { name }, { range });
    Ok(())
}
