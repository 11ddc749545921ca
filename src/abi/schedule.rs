//! The schedule handle.

use super::guard::guard;
use crate::error::status::lipv_status;
use crate::error::{Result, refuse, require, reserve};
use crate::job::Extent;
use crate::job::constants::*;
use crate::job::options::unknown;
use crate::schedule::Schedule;
use crate::schedule::betas::{Betas, check_steps};
use crate::schedule::spacing::{self, Spacing};
use libc::{c_char, c_double, size_t};
use std::ffi::CStr;

/// A chain of timesteps with its tables. It never changes, and threads may share it.
///
/// A function with a `lipv_schedule **out` stores a new schedule there, which the caller frees
/// with lipv_schedule_free. Those that derive one from another leave the other as it is, and the
/// two may be freed in any order.
pub struct lipv_schedule {
    pub(super) schedule: Schedule,
    pub(super) on_gpus: crate::cuda::DeviceTables,
}

#[inline(always)]
pub(super) unsafe fn handle<'a>(schedule: *const lipv_schedule) -> Result<&'a lipv_schedule> {
    // SAFETY: a handle is NULL or one that `create` made.
    match unsafe { schedule.as_ref() } {
        Some(handle) => Ok(handle),
        None => refuse!(LIPV_ERROR_NULL, "schedule is NULL"),
    }
}

unsafe fn create(out: *mut *mut lipv_schedule, make: impl Fn() -> Result<Schedule>) -> lipv_status {
    guard(|| {
        Extent::of("out", out, 1).check()?;
        // `Box::new` would abort if memory ran out.
        let mut handle = reserve(1)?;
        handle.push(lipv_schedule { schedule: make()?, on_gpus: Default::default() });
        // SAFETY: the caller's `out` has room for a pointer.
        unsafe { out.write(Box::into_raw(handle.into_boxed_slice()).cast()) };
        Ok(())
    })
}

/// Makes a schedule that keeps the `timesteps` of another's training steps.
unsafe fn respace(
    schedule: *const lipv_schedule,
    out: *mut *mut lipv_schedule,
    timesteps: impl Fn(&Schedule, usize) -> Result<Vec<u32>>,
) -> lipv_status {
    // SAFETY: the caller's pointers.
    unsafe {
        create(out, || {
            let schedule = &handle(schedule)?.schedule;
            schedule.keeping(timesteps(schedule, schedule.training_steps())?)
        })
    }
}

unsafe fn one_per_step<'a, T>(
    name: &'static str,
    array: *const T,
    steps: usize,
) -> Result<&'a [T]> {
    check_steps(steps)?;
    Extent::of(name, array, steps).check()?;
    // SAFETY: the caller's array has this many elements.
    Ok(unsafe { std::slice::from_raw_parts(array, steps) })
}

/// Makes a schedule of the caller's betas. Each must be in (0, 1], and only the last may be 1.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lipv_schedule_from_betas(
    betas: *const c_double,
    steps: size_t,
    out: *mut *mut lipv_schedule,
) -> lipv_status {
    // SAFETY: the caller's pointers.
    unsafe {
        create(out, || {
            let betas = one_per_step("betas", betas, steps)?;
            Schedule::new(Betas::from_fn(steps, |i| betas[i])?)
        })
    }
}

/// Makes a schedule whose betas are evenly spaced from beta_start to beta_end. 0 for both means
/// OpenAI's defaults: 1e-4 and 0.02, each times 1000 / steps. 0 for only one is refused.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lipv_schedule_linear(
    steps: size_t,
    beta_start: c_double,
    beta_end: c_double,
    out: *mut *mut lipv_schedule,
) -> lipv_status {
    let given = |beta: f64| (beta != 0.0).then_some(beta);
    // SAFETY: the caller's pointer.
    unsafe {
        create(out, || Schedule::new(Betas::linear(steps, given(beta_start), given(beta_end))?))
    }
}

/// Makes a schedule whose betas have square roots that are evenly spaced.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lipv_schedule_scaled_linear(
    steps: size_t,
    beta_start: c_double,
    beta_end: c_double,
    out: *mut *mut lipv_schedule,
) -> lipv_status {
    // SAFETY: the caller's pointer.
    unsafe { create(out, || Schedule::new(Betas::scaled_linear(steps, beta_start, beta_end)?)) }
}

/// Makes a schedule whose betas are beta_start + (beta_end - beta_start) * sigmoid(u), with u evenly
/// spaced over [-6, 6].
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lipv_schedule_sigmoid(
    steps: size_t,
    beta_start: c_double,
    beta_end: c_double,
    out: *mut *mut lipv_schedule,
) -> lipv_status {
    // SAFETY: the caller's pointer.
    unsafe { create(out, || Schedule::new(Betas::sigmoid(steps, beta_start, beta_end)?)) }
}

/// Makes the cosine schedule of Improved DDPM, which diffusers calls squaredcos_cap_v2.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lipv_schedule_cosine(
    steps: size_t,
    out: *mut *mut lipv_schedule,
) -> lipv_status {
    // SAFETY: the caller's pointer.
    unsafe { create(out, || Schedule::new(Betas::cosine(steps)?)) }
}

/// Makes a schedule with the same chain, whose highest training step has no signal left. For that,
/// sqrt(alpha_bar) is shifted and scaled so that it is 0 at timestep T - 1 and unchanged at 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lipv_schedule_with_zero_terminal_snr(
    schedule: *const lipv_schedule,
    out: *mut *mut lipv_schedule,
) -> lipv_status {
    // SAFETY: the caller's pointers.
    unsafe { create(out, || handle(schedule)?.schedule.with_zero_terminal_snr()) }
}

/// Makes a schedule with a shorter chain. `spacing` is written as in OpenAI's code: a count such as
/// "250", a count for each equal section of the T steps such as "10,15,20", or "ddim25". Letter case
/// and spaces between the parts do not matter, except that text which could be one number with a
/// thousands separator, such as "1,000", is refused unless its commas have spaces after them.
///
/// The betas are recomputed between the kept steps. Like the next two functions, this chooses
/// among all the training steps, also when `schedule` is already respaced.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lipv_schedule_respace(
    schedule: *const lipv_schedule,
    spacing: *const c_char,
    out: *mut *mut lipv_schedule,
) -> lipv_status {
    // SAFETY: the caller's pointers, of which `spacing` is a C string.
    unsafe {
        respace(schedule, out, |_, total| {
            Extent::of("spacing", spacing, 1).check()?;
            match CStr::from_ptr(spacing).to_str() {
                Ok(text) => spacing::by_text(total, text),
                Err(_) => refuse!(LIPV_ERROR_SPACING, "the spacing is not UTF-8 text"),
            }
        })
    }
}

/// Makes a schedule whose chain has exactly n steps, chosen by one of LIPV_SPACING_*. offset must be
/// 0 unless the spacing is LIPV_SPACING_LEADING.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lipv_schedule_respace_n(
    schedule: *const lipv_schedule,
    n: size_t,
    spacing: i32,
    offset: i64,
    out: *mut *mut lipv_schedule,
) -> lipv_status {
    // SAFETY: the caller's pointers.
    unsafe {
        respace(schedule, out, |schedule, total| {
            let spacing = match spacing {
                LIPV_SPACING_OPENAI => Spacing::OpenAi,
                LIPV_SPACING_DDIM => Spacing::Ddim,
                LIPV_SPACING_LEADING => Spacing::Leading,
                LIPV_SPACING_TRAILING => Spacing::Trailing,
                LIPV_SPACING_LINSPACE => Spacing::Linspace,
                LIPV_SPACING_MULTISTEP => {
                    spacing::check_count(total, n, false, offset)?;
                    return spacing::for_multistep(schedule.betas(), n);
                }
                LIPV_SPACING_FITTED => {
                    spacing::check_count(total, n, false, offset)?;
                    return schedule.best_timesteps(n);
                }
                other => return Err(unknown("spacing", other, "LIPV_SPACING_")),
            };
            spacing::by_count(total, n, spacing, offset)
        })
    }
}

/// Makes a schedule whose chain is the n listed timesteps. They may be in any order, but must differ.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lipv_schedule_keep(
    schedule: *const lipv_schedule,
    timesteps: *const i64,
    n: size_t,
    out: *mut *mut lipv_schedule,
) -> lipv_status {
    // SAFETY: the caller's pointers.
    unsafe {
        respace(schedule, out, |_, total| {
            spacing::by_list(total, one_per_step("timesteps", timesteps, n)?)
        })
    }
}

/// Makes a schedule with the same chain, which also knows a network's errors. LIPV_VARIANCE_FITTED
/// and LIPV_SPACING_FITTED need those. They suit a network that has no v channels.
///
/// errors[i] is the mean squared error of the predicted x0 at timesteps[i], with the clipping that
/// will be used. Each must be positive, and at most 1e100. The n timesteps may be any training steps,
/// in any order, but must differ. A few dozen are enough: the error's logarithm is interpolated
/// between them, and constant outside them. Respacing keeps the errors. Zero terminal SNR changes the
/// noise levels, and so drops them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lipv_schedule_fit(
    schedule: *const lipv_schedule,
    timesteps: *const i64,
    errors: *const c_double,
    n: size_t,
    out: *mut *mut lipv_schedule,
) -> lipv_status {
    // SAFETY: the caller's pointers.
    unsafe {
        create(out, || {
            let timesteps = one_per_step("timesteps", timesteps, n)?;
            handle(schedule)?.schedule.fitting(timesteps, one_per_step("errors", errors, n)?)
        })
    }
}

/// Frees a schedule, and does nothing with NULL. No call may still be using it, and no CUDA graph
/// that was captured with it may run again. It waits for queued CUDA work that needs it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lipv_schedule_free(schedule: *mut lipv_schedule) {
    if !schedule.is_null() {
        guard(|| {
            // SAFETY: `create` made it, and the caller gives it up.
            drop(unsafe { Box::from_raw(schedule) });
            Ok(())
        });
    }
}

/// Returns the number of steps in the chain, or 0 for NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lipv_schedule_length(schedule: *const lipv_schedule) -> size_t {
    // SAFETY: the caller's handle.
    unsafe { schedule.as_ref() }.map_or(0, |handle| handle.schedule.timesteps.len())
}

/// Writes the chain's timesteps in sampling order, from high to low. `capacity` is the room in
/// `out`, and must be at least the schedule's length.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lipv_schedule_timesteps(
    schedule: *const lipv_schedule,
    out: *mut i64,
    capacity: size_t,
) -> lipv_status {
    guard(|| {
        // SAFETY: the caller's handle.
        let timesteps = &unsafe { handle(schedule) }?.schedule.timesteps;
        let length = timesteps.len();
        require!(
            capacity >= length,
            LIPV_ERROR_RANGE,
            "capacity is {capacity}, but the schedule has {length} timesteps"
        );
        Extent::of("out", out, length).check()?;
        for (index, &t) in timesteps.iter().rev().enumerate() {
            // SAFETY: the caller's buffer has room for `capacity` elements.
            unsafe { out.add(index).write(t.into()) };
        }
        Ok(())
    })
}
