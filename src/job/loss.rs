//! The loss's options, and its job.

use super::batch::lipv_batch;
use super::constants::*;
use super::description::Job;
use super::lookup::StepLookup;
use super::options::{Options, finite, unknown};
use crate::error::{Result, refuse, require};
use crate::math::loss::Loss;
use crate::math::signature::{Data, Factor, Input, Objective};
use libc::{c_double, c_void, size_t};

/// The tensors and options of lipv_loss. Start one with lipv_loss_init. It needs model_output,
/// model_output_size, x0, noise, data and an output.
///
/// weights, mse_weights, loss, mse and vb have one value for each sample: a double if the batch's
/// dtype is LIPV_F64, and otherwise a float.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct lipv_loss_args {
    /// The init call sets these two. Leave them as they are.
    pub struct_size: size_t,
    pub struct_tag: u64,

    /// The network's output for the x_t that lipv_add_noise makes of x0 and noise. This and the
    /// next seven fields are as in lipv_step_args.
    pub model_output: *const c_void,
    pub model_output_size: size_t,
    pub v: *const c_void,
    pub model_dtype: i32,
    pub layout: i32,
    pub channels: size_t,
    pub prediction: i32,
    pub variance: i32,
    /// Clipping changes vb only. OpenAI's code trains without it, and reports bits per dimension with
    /// a clip of 1.
    pub clip: c_double,

    /// The clean data.
    pub x0: *const c_void,
    /// The standard normal noise that x_t was made with.
    pub noise: *const c_void,
    /// One of LIPV_DATA_*. There is no default.
    pub data: i32,
    /// One of LIPV_OBJECTIVE_*. The default is hybrid.
    pub objective: i32,
    /// The weight of vb in the hybrid objective. The default is LIPV_PAPER_VB_WEIGHT.
    pub vb_weight: c_double,
    /// Each sample's factor in the gradients, or NULL for 1. loss, mse and vb are never weighted.
    pub weights: *const c_void,
    /// Each sample's factor for mse alone, as P2 and min-SNR weighting need, unless NULL. It
    /// replaces the usual one, which is `weights` in the hybrid objective and 0 in vlb.
    pub mse_weights: *const c_void,
    /// How much each element counts, in the shape and type of x0, unless NULL. A sample's averages
    /// become sum(mask * term) / sum(mask). Where it is 0 nothing counts, not even a NaN, and a
    /// sample with no other value gives 0. A negative value gives NaN for its sample.
    pub mask: *const c_void,

    /// Receives each sample's objective, unless NULL.
    pub loss: *mut c_void,
    /// Receives each sample's mean squared error, unless NULL.
    pub mse: *mut c_void,
    /// Receives each sample's term of the variational bound in bits per dimension, unless NULL.
    pub vb: *mut c_void,
    /// Receives the gradient of the sum of weights * loss by model_output, in its layout and type,
    /// unless NULL. It may be model_output.
    pub grad: *mut c_void,
    /// Receives the gradient by v, unless NULL. Only for a v in a buffer of its own.
    pub grad_v: *mut c_void,
    /// Receive the gradients by x0 and by noise, with model_output held fixed, unless NULL. They
    /// serve to train an encoder of x0 together with the network.
    pub grad_x0: *mut c_void,
    pub grad_noise: *mut c_void,
}

impl Options for lipv_loss_args {
    const INIT: &str = "lipv_loss_init";
    const TAG: u64 = u64::from_le_bytes(*b"lipvLOSS");
}

impl<'a> Job<'a> {
    #[inline(always)]
    pub fn loss(batch: &lipv_batch, steps: StepLookup<'a>, args: &lipv_loss_args) -> Result<Self> {
        let mut job = Self::new(batch, Some(steps))?;
        job.interpret(args.prediction, args.variance, args.clip)?;
        job.lay_out(args.layout, args.channels)?;
        let output = (args.model_output, args.model_output_size);
        let grad = job.take_output(output, args.v, args.model_dtype)?.like("grad", args.grad);
        job.input(Input::X, "x0", args.x0);
        job.input(Input::Noise, "noise", args.noise);
        job.input(Input::Mask, "mask", args.mask);
        job.factors.put(Factor::Weight as usize, job.per_sample("weights", args.weights));
        job.factors
            .put(Factor::MseWeight as usize, job.per_sample("mse_weights", args.mse_weights));

        require!(
            args.grad_v.is_null() || !args.v.is_null() || job.is_empty(),
            LIPV_ERROR_CONFLICT,
            "grad_v is set, but v is not in a buffer of its own"
        );
        job.outputs.put(Loss::GRAD_MODEL, grad);
        job.outputs.put(Loss::GRAD_V, grad.partner("grad_v", args.grad_v));
        job.outputs.put(Loss::GRAD_X0, job.dense("grad_x0", args.grad_x0));
        job.outputs.put(Loss::GRAD_NOISE, job.dense("grad_noise", args.grad_noise));
        job.averages.put(Loss::LOSS, job.per_sample("loss", args.loss));
        job.averages.put(Loss::MSE, job.per_sample("mse", args.mse));
        job.averages.put(Loss::VB, job.per_sample("vb", args.vb));
        job.require_output("loss and the other outputs are all NULL")?;

        job.choices.data = match args.data {
            LIPV_DATA_PIXELS => Data::Pixels,
            LIPV_DATA_CONTINUOUS => Data::Continuous,
            LIPV_DATA_UNCHECKED_PIXELS => Data::UncheckedPixels,
            0 => refuse!(
                LIPV_ERROR_MISSING,
                "data is not set: say LIPV_DATA_PIXELS for 8-bit values scaled to [-1, 1], or \
                 LIPV_DATA_CONTINUOUS for latents"
            ),
            other => return Err(unknown("data", other, "LIPV_DATA_")),
        };
        job.choices.objective = match args.objective {
            LIPV_OBJECTIVE_HYBRID => Objective::Hybrid,
            LIPV_OBJECTIVE_VLB => Objective::Bound,
            other => return Err(unknown("objective", other, "LIPV_OBJECTIVE_")),
        };
        job.settings.vb_weight = match (args.vb_weight, job.choices.objective) {
            (weight, _) if weight == LIPV_PAPER_VB_WEIGHT.into() => {
                steps.schedule.timesteps.len() as f64 / 1000.0
            }
            (weight, Objective::Hybrid) => finite("vb_weight", weight, 0.0)?,
            (_, Objective::Bound) => refuse!(
                LIPV_ERROR_CONFLICT,
                "vb_weight is set, but only the hybrid objective has one"
            ),
        };
        job.settings.per_element = (job.sample_size.max(1) as f64).recip();
        Ok(job)
    }
}
