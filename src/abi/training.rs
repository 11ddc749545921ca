//! Forward noising, the loss and the prior term.

use super::args::{call, choose, network, number_or, read};
use super::guard::guard;
use super::schedule::{handle, lipv_schedule};
use crate::error::status::lipv_status;
use crate::error::{refuse, require};
use crate::math::formula::{Data, Input, Objective};
use crate::math::loss::{AddNoise, Loss, Prior};
use libc::{c_double, c_void, size_t};

/// The arguments of lipv_add_noise.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct lipv_add_noise_args {
    pub struct_size: size_t,
    pub batch: size_t,
    pub sample_size: size_t,
    pub dtype: i32,
    pub device: i32,
    pub stream: *mut c_void,
    pub t: i64,
    pub t_per_sample: *const i64,
    pub x0: *const c_void,
    pub noise: *const c_void,
    pub x_t: *mut c_void,
}

/// Forward noising: x_t = sqrt(alpha_bar) * x0 + sqrt(1 - alpha_bar) * noise.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lipv_add_noise(
    schedule: *const lipv_schedule,
    args: *const lipv_add_noise_args,
) -> lipv_status {
    guard(|| {
        // SAFETY: the caller's pointers.
        let (schedule, args) = unsafe { (handle(schedule)?, read(args)?) };
        let mut call = call!(args)?;
        call.at(schedule, args.t, args.t_per_sample)?;
        call.job.set(Input::X, Some(call.dense("x0", args.x0)));
        call.job.set(Input::Noise, Some(call.dense("noise", args.noise)));
        call.job.outputs[0] = Some(call.dense("x_t", args.x_t));
        // SAFETY: the caller's buffers.
        unsafe { call.run::<AddNoise>() }
    })
}

/// The arguments of lipv_loss. It needs batch, sample_size, t or t_per_sample, model_output, x0,
/// noise, data and an output.
///
/// loss, mse, vb and weights have one value for each sample: a double if dtype is LIPV_F64, and
/// otherwise a float.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct lipv_loss_args {
    pub struct_size: size_t,
    pub batch: size_t,
    pub sample_size: size_t,
    pub dtype: i32,
    pub device: i32,
    pub stream: *mut c_void,
    pub t: i64,
    pub t_per_sample: *const i64,

    /// The network's output for the x_t that lipv_add_noise makes of x0 and noise. This and the
    /// next seven fields are as in lipv_step_args.
    pub model_output: *const c_void,
    pub v: *const c_void,
    pub model_dtype: i32,
    pub layout: i32,
    pub channels: size_t,
    pub prediction: i32,
    pub variance: i32,
    /// It changes vb only. OpenAI's code trains without it and reports bits per dimension with 1.
    pub clip: c_double,

    /// The clean data.
    pub x0: *const c_void,
    pub noise: *const c_void,
    /// LIPV_DATA_PIXELS or LIPV_DATA_CONTINUOUS. There is no default.
    pub data: i32,
    /// One of LIPV_OBJECTIVE_*.
    pub objective: i32,
    /// The weight of vb in the hybrid objective. 0 means the chain's length / 1000, which is the
    /// paper's 0.001 on the sum over all steps. LIPV_ZERO means 0.
    pub vb_weight: c_double,
    /// Each sample's factor in the gradient, or NULL for 1. loss, mse and vb are never weighted.
    pub weights: *const c_void,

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
}

/// The training loss of each sample and its gradient, in one pass.
///
/// vb is the KL divergence from the true posterior, or at the chain's first step the negative log
/// likelihood of x0. A runaway v makes it and its gradient huge or infinite, but while v is finite
/// vb is not NaN. A pixel's probability is floored at 1e-12, and has no gradient there.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lipv_loss(
    schedule: *const lipv_schedule,
    args: *const lipv_loss_args,
) -> lipv_status {
    guard(|| {
        // SAFETY: the caller's pointers.
        let (schedule, args) = unsafe { (handle(schedule)?, read(args)?) };
        let mut call = call!(args)?;
        call.at(schedule, args.t, args.t_per_sample)?;
        let model = call.take_network(network!(args))?;
        call.job.set(Input::X, Some(call.dense("x0", args.x0)));
        call.job.set(Input::Noise, Some(call.dense("noise", args.noise)));
        call.job.weights = call.per_sample("weights", args.weights).optional();
        call.job.means[Loss::LOSS] = call.per_sample("loss", args.loss).optional();
        call.job.means[Loss::MSE] = call.per_sample("mse", args.mse).optional();
        call.job.means[Loss::VB] = call.per_sample("vb", args.vb).optional();

        let job = &mut call.job;
        require!(
            args.grad_v.is_null() || !args.v.is_null() || job.is_empty(),
            LIPV_ERROR_CONFLICT,
            "grad_v is set, but v is not in a buffer of its own"
        );
        let grad = model.like("grad", args.grad).optional();
        let grad_v = model.like("grad_v", args.grad_v).optional();
        job.outputs[Loss::GRAD_MODEL] = grad;
        job.outputs[Loss::GRAD_V] = grad.and_then(|grad| grad.second_half()).or(grad_v);
        require!(job.has_output(), LIPV_ERROR_NULL, "loss and the other outputs are all NULL");

        let Some(data) =
            choose("data", args.data, [None, Some(Data::Pixels), Some(Data::Continuous)])?
        else {
            refuse!(
                LIPV_ERROR_MISSING,
                "data is not set: say LIPV_DATA_PIXELS for 8-bit values scaled to [-1, 1], or \
                 LIPV_DATA_CONTINUOUS for latents"
            );
        };
        let objective = choose("objective", args.objective, [Objective::Hybrid, Objective::Bound])?;
        require!(
            objective == Objective::Hybrid || args.vb_weight == 0.0,
            LIPV_ERROR_CONFLICT,
            "vb_weight is set, but only the hybrid objective has one"
        );
        (job.choices.data, job.choices.objective) = (data, objective);
        let usual_weight = schedule.schedule.timesteps.len() as f64 / 1000.0;
        job.settings.vb_weight = number_or("vb_weight", args.vb_weight, usual_weight, 0.0)?;
        job.settings.per_element = (args.sample_size.max(1) as f64).recip();
        // SAFETY: the caller's buffers.
        unsafe { call.run::<Loss>() }
    })
}

/// The arguments of lipv_prior_bpd.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct lipv_prior_bpd_args {
    pub struct_size: size_t,
    pub batch: size_t,
    pub sample_size: size_t,
    pub dtype: i32,
    pub device: i32,
    pub stream: *mut c_void,
    pub x0: *const c_void,
    /// Receives one value for each sample: a double if dtype is LIPV_F64, and otherwise a float.
    pub out: *mut c_void,
}

/// The bound's prior term in bits per dimension: the KL divergence of x at the chain's highest
/// timestep from a standard normal. The whole bound is this plus vb at every timestep.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lipv_prior_bpd(
    schedule: *const lipv_schedule,
    args: *const lipv_prior_bpd_args,
) -> lipv_status {
    guard(|| {
        // SAFETY: the caller's pointers.
        let (schedule, args) = unsafe { (handle(schedule)?, read(args)?) };
        let mut call = call!(args)?;
        let timesteps = &schedule.schedule.timesteps;
        call.at(schedule, timesteps[timesteps.len() - 1].into(), std::ptr::null())?;
        call.job.set(Input::X, Some(call.dense("x0", args.x0)));
        call.job.means[0] = Some(call.per_sample("out", args.out));
        // SAFETY: the caller's buffers.
        unsafe { call.run::<Prior>() }
    })
}
