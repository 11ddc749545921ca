//! The numbers of a schedule's steps, for callers with kernels of their own.

use super::guard::guard;
use super::schedule::{handle, lipv_schedule};
use crate::error::require;
use crate::error::status::lipv_status;
use crate::job::Extent;
use crate::job::options::check_size;
use crate::schedule::Schedule;
use libc::{c_double, size_t};

/// The numbers of one step, for callers with kernels of their own.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct lipv_coefficients {
    /// Set this to sizeof(lipv_coefficients) before the call.
    pub struct_size: size_t,
    /// 1 - alpha_bar / alpha_bar_prev.
    pub beta: c_double,
    pub alpha_bar: c_double,
    /// alpha_bar at the previous timestep, or 1 at the chain's lowest timestep.
    pub alpha_bar_prev: c_double,
    /// (1 - alpha_bar_prev) / (1 - alpha_bar) * beta, which is 0 at the chain's lowest timestep.
    pub beta_tilde: c_double,
    /// The posterior mean is mean_x0 * x0 + mean_x * x.
    pub mean_x0: c_double,
    pub mean_x: c_double,
    /// log(Sigma) at v = -1. This is log(beta_tilde), except at the lowest timestep: see
    /// lipv_variance_at.
    pub min_log_variance: c_double,
    /// log(beta) - min_log_variance, without the cancellation of that subtraction.
    pub gap: c_double,
}

/// Fills in the numbers of the step at timestep t.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lipv_schedule_at(
    schedule: *const lipv_schedule,
    t: i64,
    out: *mut lipv_coefficients,
) -> lipv_status {
    // SAFETY: the caller's pointers, of which `out` has the size that it states.
    guard(|| unsafe {
        let schedule = &handle(schedule)?.schedule;
        Extent::of("out", out.cast::<size_t>(), 1).check()?;
        check_size::<lipv_coefficients>(out.cast::<size_t>().read())?;
        out.write(coefficients(schedule, schedule.find("t", t)?));
        Ok(())
    })
}

/// The numbers in each row of lipv_schedule_table.
pub const LIPV_TABLE_COLUMNS: usize = 23;

/// Writes a row of LIPV_TABLE_COLUMNS numbers for each step, in sampling order. `capacity` is the
/// number of rows that `out` has room for. With a = alpha_bar and p = alpha_bar_prev, the columns are:
///
///     0 to 7    those of lipv_coefficients, from beta to gap
///     8 to 12   sqrt(a), sqrt(1 - a), sqrt(p), sqrt(1 - p) and sqrt(beta_tilde)
///     13        1 / sqrt(a), or NaN where a step refuses to divide by that even in doubles
///     14        1 at the chain's lowest timestep, and otherwise 0
///     15        the multistep sampler's factor on x0 - previous_x0
///     16        -log(1 - a) - a
///     17 to 19  gap / 2, log(Sigma) at v = 0, and mean_x0 / sqrt(Sigma at v = -1)
///     20 to 22  the same three with the fitted variance as Sigma at v = 1, or NaN without a fit
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lipv_schedule_table(
    schedule: *const lipv_schedule,
    out: *mut c_double,
    capacity: size_t,
) -> lipv_status {
    guard(|| {
        // SAFETY: the caller's handle.
        let schedule = &unsafe { handle(schedule) }?.schedule;
        let length = schedule.timesteps.len();
        require!(
            capacity >= length,
            LIPV_ERROR_RANGE,
            "capacity is {capacity}, but the schedule has {length} timesteps"
        );
        Extent::of("out", out, length * LIPV_TABLE_COLUMNS).check()?;
        for (index, position) in (0..length).rev().enumerate() {
            // SAFETY: the caller's buffer has room for `capacity` rows.
            unsafe { out.cast::<[f64; _]>().add(index).write(row(schedule, position)) };
        }
        Ok(())
    })
}

fn row(schedule: &Schedule, position: usize) -> [f64; LIPV_TABLE_COLUMNS] {
    let (at, step) = (coefficients(schedule, position), schedule.table.doubles[position]);
    let fitted = schedule.fitted().map_or(step.map(|_| f64::NAN), |table| table.doubles[position]);
    let has_signal = position < schedule.steps_with_signal(true);
    #[rustfmt::skip]
    let row = [
        at.beta, at.alpha_bar, at.alpha_bar_prev, at.beta_tilde,
        at.mean_x0, at.mean_x, at.min_log_variance, at.gap,
        step.signal, step.noise_level, step.signal_prev, step.noise_level_prev, step.root_beta_tilde,
        if has_signal { step.inverse_signal } else { f64::NAN },
        step.is_lowest, step.extrapolation, step.prior_offset,
        step.half_gap, step.log_middle, step.error_scale,
        fitted.half_gap, fitted.log_middle, fitted.error_scale,
    ];
    row
}

fn coefficients(schedule: &Schedule, position: usize) -> lipv_coefficients {
    let (link, step) = (schedule.links[position], schedule.table.doubles[position]);
    lipv_coefficients {
        struct_size: size_of::<lipv_coefficients>(),
        beta: link.own.lost,
        alpha_bar: link.after().kept,
        alpha_bar_prev: link.before.kept,
        beta_tilde: link.beta_tilde(),
        mean_x0: step.mean_from_x0,
        mean_x: step.mean_from_x,
        min_log_variance: step.log_middle - step.half_gap,
        gap: 2.0 * step.half_gap,
    }
}
