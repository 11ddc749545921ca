//! What a sampler needs beside the step: the variance at a timestep, and the starting noise.

use super::args::{call, read};
use super::guard::guard;
use super::schedule::{handle, lipv_schedule};
use crate::error::require;
use crate::error::status::lipv_status;
use crate::job::Generator;
use crate::math::formula::Input;
use crate::math::normal::Normal;
use crate::math::variance::Variance;
use libc::{c_void, size_t};

/// The arguments of lipv_variance_at.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct lipv_variance_at_args {
    pub struct_size: size_t,
    pub batch: size_t,
    pub sample_size: size_t,
    pub dtype: i32,
    pub device: i32,
    pub stream: *mut c_void,
    pub t: i64,
    pub t_per_sample: *const i64,
    /// The network's v channels alone.
    pub v: *const c_void,
    /// Receives Sigma, unless NULL.
    pub variance: *mut c_void,
    /// Receives log(Sigma), unless NULL.
    pub log_variance: *mut c_void,
}

/// The learned variance, its logarithm or both, at a timestep of a schedule.
///
/// At the chain's first step beta_tilde is 0. As in OpenAI's code the second step's stands in for
/// it, or beta in a chain of one step.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lipv_variance_at(
    schedule: *const lipv_schedule,
    args: *const lipv_variance_at_args,
) -> lipv_status {
    guard(|| {
        // SAFETY: the caller's pointers.
        let (schedule, args) = unsafe { (handle(schedule)?, read(args)?) };
        let mut call = call!(args)?;
        call.at(schedule, args.t, args.t_per_sample)?;
        call.job.set(Input::V, Some(call.dense("v", args.v)));
        call.job.outputs[Variance::VARIANCE] = call.dense("variance", args.variance).optional();
        call.job.outputs[Variance::LOG_VARIANCE] =
            call.dense("log_variance", args.log_variance).optional();
        require!(call.job.has_output(), LIPV_ERROR_NULL, "variance and log_variance are both NULL");
        // SAFETY: the caller's buffers.
        unsafe { call.run::<Variance>() }
    })
}

/// The arguments of lipv_normal.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct lipv_normal_args {
    pub struct_size: size_t,
    pub batch: size_t,
    pub sample_size: size_t,
    pub dtype: i32,
    pub device: i32,
    pub stream: *mut c_void,
    /// Any value, 0 included.
    pub seed: u64,
    /// The number of this buffer's first sample in the whole batch, when it holds a shard.
    pub first_sample: u64,
    pub out: *mut c_void,
}

/// Fills a buffer with standard normal noise, for x_T. It is independent of the noise that
/// lipv_step generates from the same seed.
///
/// Each value depends only on the seed, the sample's number and the element's index in it. It has
/// the precision of a float in every dtype, and is at most 6.67 in size. A sample may have up to
/// 2^34 elements.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lipv_normal(args: *const lipv_normal_args) -> lipv_status {
    guard(|| {
        // SAFETY: the caller's pointer.
        let args = unsafe { read(args) }?;
        let mut call = call!(args)?;
        call.job.generator = Some(Generator { seed: args.seed, first_sample: args.first_sample });
        call.job.outputs[0] = Some(call.dense("out", args.out));
        // SAFETY: the caller's buffer.
        unsafe { call.run::<Normal>() }
    })
}
