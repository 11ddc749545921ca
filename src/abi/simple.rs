//! A step and noise from flat arrays and scalars.

use super::batch::run;
use super::guard::guard;
use super::variance::check_alpha_bars;
use crate::error::status::lipv_status;
use crate::error::{Result, require};
use crate::job::constants::{LIPV_F32, LIPV_F64};
use crate::job::{Job, lipv_batch, lipv_generator};
use crate::math::{normal::Normal, step::Step};
use crate::schedule::{LoneStep, weakest_signal};
use libc::{c_double, c_float, c_void, size_t};

/// Takes the paper's sampling step, for a program that keeps its own schedule. epsilon and v are the
/// two halves of the network's output for x. Each array has n elements, and x_prev may be x.
///
///     beta_t = 1 - alpha_bar_t / alpha_bar_prev
///     x0     = (x - sqrt(1 - alpha_bar_t) * epsilon) / sqrt(alpha_bar_t), within [-clip, clip]
///     x_prev = the posterior's mean for x0 and x, plus sqrt(Sigma) * noise
///
/// alpha_bar_t must be in (0, 1). alpha_bar_prev is that of the timestep which the sampler visits
/// next, so it is no smaller, and at the last step it is 1. There x_prev is x0, and noise is not read
/// and may be NULL. A clip of 0 means none: use 1 for pixels.
///
/// This is lipv_step with its defaults, and it differs only by the rounding of the two scalars.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lipv_step_f64(
    epsilon: *const c_double,
    v: *const c_double,
    x: *const c_double,
    noise: *const c_double,
    n: size_t,
    alpha_bar_t: c_double,
    alpha_bar_prev: c_double,
    clip: c_double,
    x_prev: *mut c_double,
) -> lipv_status {
    let arrays = [epsilon, v, x, noise, x_prev].map(<*const _>::cast);
    // SAFETY: the caller's buffers have n elements.
    unsafe { step::<LIPV_F64>(arrays, n, alpha_bar_t, alpha_bar_prev, clip) }
}

/// The same as lipv_step_f64 for arrays of floats. The scalars stay doubles.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lipv_step_f32(
    epsilon: *const c_float,
    v: *const c_float,
    x: *const c_float,
    noise: *const c_float,
    n: size_t,
    alpha_bar_t: c_double,
    alpha_bar_prev: c_double,
    clip: c_double,
    x_prev: *mut c_float,
) -> lipv_status {
    let arrays = [epsilon, v, x, noise, x_prev].map(<*const _>::cast);
    // SAFETY: the caller's buffers have n elements.
    unsafe { step::<LIPV_F32>(arrays, n, alpha_bar_t, alpha_bar_prev, clip) }
}

/// Writes n standard normal numbers, which depend only on seed and draw. Give each call of a run
/// another draw, such as the number of its step, or it repeats the same noise.
///
/// They are what lipv_normal gives one sample, from a generator with this seed and number of draws.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lipv_normal_f64(
    seed: u64,
    draw: u64,
    n: size_t,
    out: *mut c_double,
) -> lipv_status {
    // SAFETY: the caller's buffer has n elements.
    unsafe { normal(LIPV_F64, seed, draw, n, out.cast()) }
}

/// The same numbers as lipv_normal_f64 gives, as floats.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lipv_normal_f32(
    seed: u64,
    draw: u64,
    n: size_t,
    out: *mut c_float,
) -> lipv_status {
    // SAFETY: the caller's buffer has n elements.
    unsafe { normal(LIPV_F32, seed, draw, n, out.cast()) }
}

#[inline(always)]
unsafe fn step<const DTYPE: i32>(
    arrays: [*const c_void; 5],
    n: usize,
    alpha_bar_t: f64,
    alpha_bar_prev: f64,
    clip: f64,
) -> lipv_status {
    guard(|| {
        check_alpha_bars(&alpha_bar_t, &alpha_bar_prev)?;
        require!(
            alpha_bar_t >= weakest_signal(DTYPE == LIPV_F64).powi(2),
            LIPV_ERROR_ZERO_SNR,
            "alpha_bar_t is {alpha_bar_t:?}: at zero SNR epsilon cannot give x0. lipv_step takes \
             other predictions"
        );
        let step = LoneStep::new(alpha_bar_t, alpha_bar_prev);
        let job = Job::lone_step(&one_sample(DTYPE, n)?, &step, clip, arrays)?;
        // SAFETY: the caller's promise.
        unsafe { run::<Step>(&job, None) }
    })
}

unsafe fn normal(dtype: i32, seed: u64, draws: u64, n: usize, out: *mut c_void) -> lipv_status {
    let generator = lipv_generator { seed, draws, first_sample: 0 };
    // SAFETY: the caller's promise.
    guard(|| unsafe { run::<Normal>(&Job::normal(&one_sample(dtype, n)?, &generator, out)?, None) })
}

#[inline(always)]
fn one_sample(dtype: i32, n: usize) -> Result<lipv_batch> {
    require!(
        n as isize >= 0,
        LIPV_ERROR_TOO_LARGE,
        "n is {}, which is negative or too large",
        n as isize
    );
    Ok(lipv_batch { batch: 1, sample_size: n, dtype, ..Default::default() })
}
