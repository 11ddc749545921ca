//! The sampling step.

use super::args::{Call, call, network, number_or, read};
use super::guard::guard;
use super::schedule::{handle, lipv_schedule};
use crate::error::status::lipv_status;
use crate::error::{Result, require};
use crate::job::Generator;
use crate::math::formula::{Input, Limit};
use crate::math::step::Step;
use libc::{c_double, c_void, size_t};

/// The arguments of lipv_step. It needs batch, sample_size, t, model_output, x, an output, and for
/// x_prev either seed or noise.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct lipv_step_args {
    pub struct_size: size_t,
    pub batch: size_t,
    pub sample_size: size_t,
    pub dtype: i32,
    pub device: i32,
    pub stream: *mut c_void,
    pub t: i64,
    pub t_per_sample: *const i64,

    /// The network's raw output. It has twice the elements of x, as `layout` says, unless `v` is
    /// set or the variance is fixed.
    pub model_output: *const c_void,
    /// The v channels, if they are in a buffer of their own.
    pub v: *const c_void,
    /// The type of model_output, v and uncond. 0 means dtype. Beside LIPV_F32 it may be a half type.
    pub model_dtype: i32,
    /// LIPV_CHANNELS_FIRST or LIPV_CHANNELS_LAST.
    pub layout: i32,
    /// With LIPV_CHANNELS_LAST, the number of channels of x. Otherwise 0.
    pub channels: size_t,
    /// One of LIPV_PREDICTION_*.
    pub prediction: i32,
    /// One of LIPV_VARIANCE_*.
    pub variance: i32,
    /// Clamps the predicted x0 to [-clip, clip]. Use 1 for pixels. 0 does not clip, as latents need.
    pub clip: c_double,

    /// The samples at timestep t.
    pub x: *const c_void,
    /// Receives the samples at the previous kept timestep, unless NULL. It may be x.
    pub x_prev: *mut c_void,
    /// Receives the posterior's mean, unless NULL.
    pub mean: *mut c_void,
    /// Receives log(Sigma), unless NULL.
    pub log_variance: *mut c_void,
    /// Receives the predicted x0 after clipping or thresholding, unless NULL.
    pub x0: *mut c_void,

    /// The caller's standard normal noise.
    pub noise: *const c_void,
    /// Generates the noise instead. It depends on t too, so one seed serves a whole chain.
    pub seed: u64,
    /// Not 0 says that seed is meant even if it is 0.
    pub use_seed: i64,
    /// With a seed, the number of the first sample in the whole batch, when this call has a shard.
    pub first_sample: u64,
    /// Scales the noise. 0 means 1. LIPV_ZERO adds none, and then needs no seed or noise.
    pub temperature: c_double,

    /// Dynamic thresholding, in place of clip: x0 becomes clamp(x0, -s, s) / s, where s is this
    /// quantile of the sample's |x0|, clamped to [1, threshold_max]. In (0, 1], or 0 for none.
    pub threshold_quantile: c_double,
    /// At least 1, and may be infinite. Thresholding has no default for it.
    pub threshold_max: c_double,
    /// Classifier-free guidance: the unconditional output, laid out as model_output. The mean
    /// channels become uncond + guidance_scale * (model_output - uncond). Its v is not used.
    pub uncond: *const c_void,
    /// 0 means 1. LIPV_ZERO means 0.
    pub guidance_scale: c_double,
    /// Classifier guidance: the mean moves by Sigma times this, which has the shape of x.
    pub classifier_grad: *const c_void,
}

/// One reverse step, from the network's raw output to x at the previous kept timestep:
///
///     x_prev = mean + temperature * sqrt(Sigma) * noise
///
/// No noise is added at the chain's first step, which is the last one that a sampler takes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lipv_step(
    schedule: *const lipv_schedule,
    args: *const lipv_step_args,
) -> lipv_status {
    guard(|| {
        // SAFETY: the caller's pointers.
        let (schedule, args) = unsafe { (handle(schedule)?, read(args)?) };
        let mut call = call!(args)?;
        call.at(schedule, args.t, args.t_per_sample)?;
        let model = call.take_network(network!(args))?;
        call.job.set(Input::X, Some(call.dense("x", args.x)));
        for (output, name, pointer) in [
            (Step::X_PREV, "x_prev", args.x_prev),
            (Step::MEAN, "mean", args.mean),
            (Step::LOG_VARIANCE, "log_variance", args.log_variance),
            (Step::X0, "x0", args.x0),
        ] {
            call.job.outputs[output] = call.dense(name, pointer).optional();
        }
        require!(
            call.job.has_output(),
            LIPV_ERROR_NULL,
            "x_prev and the other outputs are all NULL"
        );

        let scale = number_or("guidance_scale", args.guidance_scale, 1.0, f64::MIN)?;
        require!(
            scale == 1.0 || !args.uncond.is_null() || call.job.is_empty(),
            LIPV_ERROR_CONFLICT,
            "guidance_scale is {scale:?}, but there is no uncond to guide from"
        );
        call.job.settings.guidance_scale = scale;
        call.job.set(Input::Uncond, model.like("uncond", args.uncond).optional());
        let classifier_grad = call.dense("classifier_grad", args.classifier_grad);
        call.job.set(Input::ClassifierGrad, classifier_grad.optional());
        take_noise(&mut call, &args)?;
        take_threshold(&mut call, &args)?;
        // SAFETY: the caller's buffers.
        unsafe { call.run::<Step>() }
    })
}

fn take_noise(call: &mut Call, args: &lipv_step_args) -> Result {
    let temperature = number_or("temperature", args.temperature, 1.0, 0.0)?;
    let (seeded, given) = (args.seed != 0 || args.use_seed != 0, !args.noise.is_null());
    require!(!(seeded && given), LIPV_ERROR_CONFLICT, "both noise and seed are set: choose one");
    require!(
        !given || args.first_sample == 0,
        LIPV_ERROR_CONFLICT,
        "first_sample numbers generated noise, but the noise is the caller's"
    );
    if args.x_prev.is_null() || temperature == 0.0 || call.job.is_empty() {
        return Ok(());
    }
    require!(
        seeded || given,
        LIPV_ERROR_MISSING,
        "there is no source of noise: set noise, or seed (with use_seed = 1 if it may be 0)"
    );
    call.job.settings.temperature = temperature;
    call.job.set(Input::Noise, call.dense("noise", args.noise).optional());
    let generator = Generator { seed: args.seed, first_sample: args.first_sample };
    call.job.generator = seeded.then_some(generator);
    Ok(())
}

fn take_threshold(call: &mut Call, args: &lipv_step_args) -> Result {
    let (quantile, most) = (args.threshold_quantile, args.threshold_max);
    if quantile == 0.0 && most == 0.0 {
        return Ok(());
    }
    require!(
        quantile > 0.0 && quantile <= 1.0,
        LIPV_ERROR_RANGE,
        "threshold_quantile is {quantile:?}, but must be in (0, 1]"
    );
    require!(most >= 1.0, LIPV_ERROR_RANGE, "threshold_max is {most:?}, but must be at least 1");
    require!(
        args.clip == 0.0,
        LIPV_ERROR_CONFLICT,
        "both clip and a threshold are set: choose one"
    );
    let job = &mut call.job;
    let position = quantile * job.sample_size.saturating_sub(1) as f64;
    job.rank = Some(position as usize);
    job.settings.quantile_fraction = position.fract();
    (job.choices.limit, job.settings.limit) = (Limit::Threshold, most);
    Ok(())
}
