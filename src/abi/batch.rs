//! The calls over a batch. Each reads its arguments, builds a job and runs it.

use super::guard::guard;
use super::schedule::{handle, lipv_schedule};
use super::turn::Turn;
use crate::error::Result;
use crate::error::status::lipv_status;
use crate::job::constants::LIPV_PAPER_VB_WEIGHT;
use crate::job::options::Options;
use crate::job::{Dtype, Job, StepLookup};
use crate::job::{lipv_batch, lipv_generator, lipv_loss_args, lipv_step_args};
use crate::math::formula::Formula;
use crate::math::forward::{AddNoise, Prior};
use crate::math::{loss::Loss, normal::Normal, step::Step, variance::Variance};
use crate::{cpu, cuda};
use libc::{c_void, size_t};

/// Describes `samples` samples of `sample_size` elements each, on the CPU. struct_size is
/// sizeof(lipv_batch).
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lipv_batch_init(
    batch: *mut lipv_batch,
    struct_size: size_t,
    dtype: i32,
    samples: size_t,
    sample_size: size_t,
) -> lipv_status {
    // SAFETY: the caller's struct has the size that it states.
    guard(|| unsafe {
        Dtype::named("dtype", dtype)?;
        let fields = lipv_batch { batch: samples, sample_size, dtype, ..Default::default() };
        fields.initialise(batch, struct_size)
    })
}

/// Sets every option to its default, and every tensor to NULL. struct_size is sizeof(lipv_step_args).
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lipv_step_init(
    args: *mut lipv_step_args,
    struct_size: size_t,
) -> lipv_status {
    // SAFETY: the caller's struct has the size that it states.
    guard(|| unsafe {
        let defaults =
            lipv_step_args { temperature: 1.0, guidance_scale: 1.0, ..Default::default() };
        defaults.initialise(args, struct_size)
    })
}

/// Sets every option to its default, and every tensor to NULL. struct_size is sizeof(lipv_loss_args).
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lipv_loss_init(
    args: *mut lipv_loss_args,
    struct_size: size_t,
) -> lipv_status {
    // SAFETY: the caller's struct has the size that it states.
    guard(|| unsafe {
        let defaults =
            lipv_loss_args { vb_weight: LIPV_PAPER_VB_WEIGHT.into(), ..Default::default() };
        defaults.initialise(args, struct_size)
    })
}

/// Writes the learned variance Sigma, its logarithm or both, from the network's v channels alone.
/// Either output may be NULL.
///
/// At the chain's lowest timestep beta_tilde is 0. As in OpenAI's code the next step's stands in for
/// it, or beta in a chain of one step.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lipv_variance_at(
    schedule: *const lipv_schedule,
    batch: *const lipv_batch,
    t: *const i64,
    t_count: size_t,
    v: *const c_void,
    variance: *mut c_void,
    log_variance: *mut c_void,
) -> lipv_status {
    // SAFETY: the caller's pointers.
    guard(|| unsafe {
        let (handle, batch, steps) = read(schedule, batch, t, t_count)?;
        run::<Variance>(&Job::variance(batch, steps, [v, variance, log_variance])?, Some(handle))
    })
}

/// Fills `out` with standard normal noise, such as the x that sampling starts from.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lipv_normal(
    batch: *const lipv_batch,
    generator: *mut lipv_generator,
    out: *mut c_void,
) -> lipv_status {
    // SAFETY: the caller's pointers.
    guard(|| unsafe {
        let (batch, turn) = (Options::read("batch", batch)?, Turn::take(generator)?);
        run::<Normal>(&Job::normal(batch, &turn.state, out)?, None).map(|()| turn.keep())
    })
}

/// Takes one step of a sampler, from x and the network's output to x at the previous timestep:
///
///     x_prev = mean + temperature * sqrt(Sigma) * noise
///
/// DDIM and multistep have another mean, and eta^2 * beta_tilde in place of Sigma. No noise is added
/// at the chain's lowest timestep, which a sampler takes last.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lipv_step(
    schedule: *const lipv_schedule,
    batch: *const lipv_batch,
    t: *const i64,
    t_count: size_t,
    args: *const lipv_step_args,
) -> lipv_status {
    // SAFETY: the caller's pointers.
    guard(|| unsafe {
        let (handle, batch, steps) = read(schedule, batch, t, t_count)?;
        let spare = &mut None;
        let args = lipv_step_args::read_any_size("args", args, spare)?;
        let turn = (!args.generator.is_null()).then(|| Turn::take(args.generator)).transpose()?;
        let state = turn.as_ref().map(|turn| &turn.state);
        run::<Step>(&Job::step(batch, steps, args, state)?, Some(handle))?;
        turn.into_iter().for_each(Turn::keep);
        Ok(())
    })
}

/// Noises clean data to timestep t: x_t = sqrt(alpha_bar) * x0 + sqrt(1 - alpha_bar) * noise.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lipv_add_noise(
    schedule: *const lipv_schedule,
    batch: *const lipv_batch,
    t: *const i64,
    t_count: size_t,
    x0: *const c_void,
    noise: *const c_void,
    x_t: *mut c_void,
) -> lipv_status {
    // SAFETY: the caller's pointers.
    guard(|| unsafe {
        let (handle, batch, steps) = read(schedule, batch, t, t_count)?;
        run::<AddNoise>(&Job::add_noise(batch, steps, [x0, noise, x_t])?, Some(handle))
    })
}

/// Computes the training loss of each sample, and its gradients, in one pass.
///
/// The loss has two terms. mse is the mean squared error of the mean channels. vb is this
/// timestep's term of the variational bound: the KL divergence of the network's step from the true
/// one, or at the chain's lowest timestep the negative log likelihood of x0.
///
/// A v that is far too large or small makes vb and its gradient huge or infinite. But a finite v
/// never makes a result NaN, and a weight of 0 gives 0 even against infinity. A pixel's probability
/// is never taken to be less than 1e-12, and has no gradient at that floor.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lipv_loss(
    schedule: *const lipv_schedule,
    batch: *const lipv_batch,
    t: *const i64,
    t_count: size_t,
    args: *const lipv_loss_args,
) -> lipv_status {
    // SAFETY: the caller's pointers.
    guard(|| unsafe {
        let (handle, batch, steps) = read(schedule, batch, t, t_count)?;
        run::<Loss>(&Job::loss(batch, steps, Options::read("args", args)?)?, Some(handle))
    })
}

/// Computes the bound's prior term in bits per dimension: the KL divergence of x at the chain's
/// highest timestep from a standard normal. The whole bound is this plus vb at every timestep.
///
/// `out` receives one value for each sample: a double if dtype is LIPV_F64, and otherwise a float.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lipv_prior_bpd(
    schedule: *const lipv_schedule,
    batch: *const lipv_batch,
    x0: *const c_void,
    out: *mut c_void,
) -> lipv_status {
    // SAFETY: the caller's pointers.
    guard(|| unsafe {
        let (handle, batch) = (handle(schedule)?, Options::read("batch", batch)?);
        run::<Prior>(
            &Job::prior(batch, StepLookup::highest(&handle.schedule), [x0, out])?,
            Some(handle),
        )
    })
}

#[inline(always)]
unsafe fn read<'a>(
    schedule: *const lipv_schedule,
    batch: *const lipv_batch,
    t: *const i64,
    t_count: usize,
) -> Result<(&'a lipv_schedule, &'a lipv_batch, StepLookup<'a>)> {
    // SAFETY: the caller's pointers.
    let (handle, batch) = unsafe { (handle(schedule)?, Options::read("batch", batch)?) };
    Ok((handle, batch, StepLookup::at(&handle.schedule, batch.batch, t, t_count)?))
}

#[inline(always)]
pub(super) unsafe fn run<K: Formula>(job: &Job, handle: Option<&lipv_schedule>) -> Result {
    // SAFETY: the caller's buffers are as large as the job says.
    let Some(job) = unsafe { job.check::<K>() }? else { return Ok(()) };
    let on_gpus = handle.map(|handle| &handle.on_gpus);
    // SAFETY: the caller has said where they are, and keeps its stream alive.
    unsafe {
        match job.stream() {
            None => cpu::batch_calls::run::<K>(job),
            Some(stream) => cuda::run::<K>(job, on_gpus, cuda::Stream::new(stream)),
        }
    }
}
