//! The sampling step's options, and its job.

use super::batch::{Draw, lipv_batch, lipv_generator};
use super::constants::*;
use super::description::Job;
use super::lookup::StepLookup;
use super::options::{Options, finite, unknown};
use crate::error::{Result, refuse, require};
use crate::math::signature::{Input, Limit, Sampler};
use crate::math::step::Step;
use libc::{c_double, c_void, size_t};

/// The tensors and options of lipv_step. Start one with lipv_step_init. It needs model_output,
/// model_output_size, x, an output, and for x_prev either generator or noise.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct lipv_step_args {
    /// The init call sets these two. Leave them as they are.
    pub struct_size: size_t,
    pub struct_tag: u64,

    /// The network's raw output. It has twice the elements of x, as `layout` says, unless `v` is
    /// set or the variance is fixed.
    pub model_output: *const c_void,
    /// The number of elements that the network wrote there. A wrong number is refused.
    pub model_output_size: size_t,
    /// The v channels, if they are in a buffer of their own.
    pub v: *const c_void,
    /// The type of model_output, v and uncond. 0 means the batch's dtype. Beside LIPV_F32 it may be
    /// a half type.
    pub model_dtype: i32,
    /// One of LIPV_CHANNELS_*. The default is channels first.
    pub layout: i32,
    /// With channels last, the number of channels of x. Otherwise 0.
    pub channels: size_t,
    /// One of LIPV_PREDICTION_*. The default is epsilon.
    pub prediction: i32,
    /// One of LIPV_VARIANCE_*. The default is the learned one.
    pub variance: i32,
    /// If this is above 0, the predicted x0 is clamped to [-clip, clip]. Use 1 for pixels. The
    /// default, 0, suits latents.
    pub clip: c_double,

    /// The samples at timestep t.
    pub x: *const c_void,
    /// Receives the samples at the previous timestep, unless NULL. It may be x.
    pub x_prev: *mut c_void,
    /// Receives x_prev before its noise is added, unless NULL.
    pub mean: *mut c_void,
    /// Receives log(Sigma), unless NULL. Only the paper's sampler has one.
    pub log_variance: *mut c_void,
    /// Receives the predicted x0 after clipping or thresholding, unless NULL.
    pub x0: *mut c_void,

    /// The caller's standard normal noise.
    pub noise: *const c_void,
    /// Set this in place of noise, and lipv generates the noise. The call advances it.
    pub generator: *mut lipv_generator,
    /// Scales the noise. The default is 1. At 0 there is none, so no generator or noise is needed.
    /// But samples then lose nearly all their spread: to sample without noise, use DDIM or multistep.
    pub temperature: c_double,

    /// Dynamic thresholding, in place of clip: x0 becomes clamp(x0, -s, s) / s, where s is this
    /// quantile of the sample's |x0|, clamped to [1, threshold_max]. It is in (0, 1]. An x0 that is
    /// not finite counts as 0 in the quantile. Leave both at 0 for no thresholding.
    pub threshold_quantile: c_double,
    /// With thresholding, this must be at least 1. It may be infinite.
    pub threshold_max: c_double,
    /// Classifier-free guidance: the unconditional output, laid out as model_output. The mean
    /// channels become uncond + guidance_scale * (model_output - uncond). Its v is not used.
    pub uncond: *const c_void,
    /// The default is 1.
    pub guidance_scale: c_double,
    /// Classifier guidance, in the shape of x. The paper's sampler moves the mean by Sigma times this.
    /// The others move x0, after its clipping, by (1 - alpha_bar) / sqrt(alpha_bar) times this.
    pub classifier_grad: *const c_void,

    /// One of LIPV_SAMPLER_*. The default is the paper's.
    pub sampler: i32,
    /// Leave this at 0.
    pub reserved: i32,
    /// How much new noise DDIM and multistep add: eta * sqrt(beta_tilde), up to all the noise that
    /// x_prev has. At the default, 0, no generator or noise is needed.
    pub eta: c_double,
    /// For multistep, the x0 that the call at the chain's next higher timestep wrote for these same
    /// samples. It may be the same buffer as x0. lipv cannot tell where it came from, so pass NULL at
    /// the first step of each run, also one that starts part of the way down, and after skipping or
    /// repeating a step. If only some samples are starting, fill theirs with NaN, which means none.
    /// The other samplers ignore it.
    pub previous_x0: *const c_void,
}

impl Options for lipv_step_args {
    const INIT: &str = "lipv_step_init";
    const TAG: u64 = u64::from_le_bytes(*b"lipvSTEP");
    const FIRST_SIZE: usize = std::mem::offset_of!(Self, sampler);
}

impl<'a> Job<'a> {
    #[inline(always)]
    pub fn step(
        batch: &lipv_batch,
        steps: StepLookup<'a>,
        args: &lipv_step_args,
        generator: Option<&lipv_generator>,
    ) -> Result<Self> {
        let mut job = Self::new(batch, Some(steps))?;
        job.interpret(args.prediction, args.variance, args.clip)?;
        job.lay_out(args.layout, args.channels)?;
        let output = (args.model_output, args.model_output_size);
        let model = job.take_output(output, args.v, args.model_dtype)?;
        job.input(Input::X, "x", args.x);
        job.input(Input::ClassifierGrad, "classifier_grad", args.classifier_grad);
        job.inputs.put(Input::Uncond as usize, model.like("uncond", args.uncond));
        job.outputs.put(Step::X_PREV, job.dense("x_prev", args.x_prev));
        job.outputs.put(Step::MEAN, job.dense("mean", args.mean));
        job.outputs.put(Step::LOG_VARIANCE, job.dense("log_variance", args.log_variance));
        job.outputs.put(Step::X0, job.dense("x0", args.x0));
        job.require_output("x_prev and the other outputs are all NULL")?;

        job.settings.guidance_scale = finite("guidance_scale", args.guidance_scale, f64::MIN)?;
        require!(
            args.guidance_scale == 1.0 || !args.uncond.is_null() || job.is_empty(),
            LIPV_ERROR_CONFLICT,
            "guidance_scale is {:?}, but there is no uncond to guide from",
            args.guidance_scale
        );
        job.take_sampler(args)?;
        job.take_noise(args, generator)?;
        if args.threshold_quantile != 0.0 || args.threshold_max != 0.0 {
            job.take_threshold(args)?;
        }
        Ok(job)
    }

    #[inline(always)]
    fn take_sampler(&mut self, args: &lipv_step_args) -> Result {
        match args.sampler {
            LIPV_SAMPLER_DDPM if args.eta == 0.0 => return Ok(()),
            LIPV_SAMPLER_DDPM => refuse!(
                LIPV_ERROR_CONFLICT,
                "eta is {:?}, but the paper's sampler has none: choose DDIM or multistep",
                args.eta
            ),
            LIPV_SAMPLER_DDIM => {}
            LIPV_SAMPLER_MULTISTEP => {
                self.input(Input::PreviousX0, "previous_x0", args.previous_x0);
            }
            other => return Err(unknown("sampler", other, "LIPV_SAMPLER_")),
        }
        self.choices.sampler = Sampler::DdimOrMultistep;
        // Long before this it renews all of the noise, and its square must be finite as a float.
        self.settings.eta = finite("eta", args.eta, 0.0)?.min(1e18);
        require!(
            args.log_variance.is_null(),
            LIPV_ERROR_CONFLICT,
            "log_variance is set, but only the paper's sampler has one"
        );
        if !args.classifier_grad.is_null() {
            self.need_signal();
        }
        Ok(())
    }

    #[inline(always)]
    fn take_noise(&mut self, args: &lipv_step_args, generator: Option<&lipv_generator>) -> Result {
        self.settings.temperature = finite("temperature", args.temperature, 0.0)?;
        require!(
            generator.is_none() || args.noise.is_null(),
            LIPV_ERROR_CONFLICT,
            "both noise and generator are set: choose one"
        );
        let adds_noise =
            args.temperature > 0.0 && (args.sampler == LIPV_SAMPLER_DDPM || args.eta > 0.0);
        if args.x_prev.is_null() || !adds_noise || self.is_empty() {
            return Ok(());
        }
        require!(
            generator.is_some() || !args.noise.is_null(),
            LIPV_ERROR_MISSING,
            "there is no source of noise: set generator or noise"
        );
        self.input(Input::Noise, "noise", args.noise);
        let reorders =
            args.layout == LIPV_CHANNELS_LAST_IN_MEMORY && self.run_length != self.sample_size;
        let channels = if reorders { self.run_length } else { 1 };
        self.draw = generator.map(|generator| Draw::next_of(generator, channels));
        Ok(())
    }

    #[inline(always)]
    fn take_threshold(&mut self, args: &lipv_step_args) -> Result {
        let (quantile, most) = (args.threshold_quantile, args.threshold_max);
        require!(
            quantile > 0.0 && quantile <= 1.0,
            LIPV_ERROR_RANGE,
            "threshold_quantile is {quantile:?}, but must be in (0, 1]"
        );
        require!(
            most >= 1.0,
            LIPV_ERROR_RANGE,
            "threshold_max is {most:?}, but must be at least 1"
        );
        require!(
            args.clip == 0.0,
            LIPV_ERROR_CONFLICT,
            "both clip and a threshold are set: choose one"
        );
        // A threshold between 1 and 1 needs no quantile.
        (self.choices.limit, self.settings.limit) = (Limit::Clip, most);
        if most > 1.0 {
            let position = quantile * self.sample_size.saturating_sub(1) as f64;
            (self.rank, self.settings.quantile_fraction) =
                (Some(position as usize), position.fract());
            self.choices.limit = Limit::Threshold;
        }
        Ok(())
    }
}
