//! The batch and the generator as the caller describes them, and the jobs that need no more.

use super::constants::*;
use super::options::{Options, unknown};
use super::{Dtype, Job, Steps, Tensors};
use crate::error::{Result, require};
use crate::math::formula::Input;
use crate::math::normal::key_of_draw;
use crate::math::variance::Variance;
use libc::{c_void, size_t};

/// Runs work(data) on up to `threads` threads, and returns when all of them are done. flags is 0.
///
/// This is the signature of GOMP_parallel, which the OpenMP runtimes of GCC, LLVM and Intel export.
pub type lipv_parallel = Option<
    unsafe extern "C" fn(
        work: unsafe extern "C" fn(data: *mut c_void),
        data: *mut c_void,
        threads: u32,
        flags: u32,
    ),
>;

/// The shape and type of a call's tensors, and where it runs. Start one with lipv_batch_init.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct lipv_batch {
    /// The init call sets these two. Leave them as they are.
    pub struct_size: size_t,
    pub struct_tag: u64,
    /// The number of samples.
    pub batch: size_t,
    /// The number of elements in one sample of x, such as C * H * W.
    pub sample_size: size_t,
    /// LIPV_F32, LIPV_F64, LIPV_F16 or LIPV_BF16.
    pub dtype: i32,
    /// LIPV_DEVICE_CPU, which is the default, or LIPV_DEVICE_CUDA.
    pub device: i32,
    /// With CUDA, the cudaStream_t or CUstream to queue on. NULL is the legacy default stream.
    pub stream: *mut c_void,
    /// Runs large calls on the host's threads in place of lipv's, unless NULL. Straight after a
    /// network that is much faster, because the host's are awake. Each needs 128 KiB of stack. A
    /// child forked after lipv was loaded ignores this, since its parent's threads are gone.
    pub parallel: lipv_parallel,
    /// The most threads that the call uses, which is also the number that `parallel` is asked for.
    /// Without `parallel`, 0 means lipv_num_threads().
    /// A limit from lipv_set_num_threads or LIPV_NUM_THREADS still holds.
    pub threads: size_t,
}

impl Options for lipv_batch {
    const INIT: &str = "lipv_batch_init";
    const TAG: u64 = u64::from_le_bytes(*b"lipvBTCH");
}

/// The state of lipv's noise. Start one as {.seed = 42}, and copy it to save its place.
///
/// Each value depends only on these three numbers, the timestep, the sample's place in the batch
/// and the element's place in the sample. It has the precision of a float in every dtype, and is at
/// most 6.67 in size. A sample may have up to 2^34 elements. Threads must not share a generator.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct lipv_generator {
    /// Any value, 0 included.
    pub seed: u64,
    /// Each call that is given the generator and succeeds adds 1, even if it has no samples or
    /// needs no noise. So noise never repeats, and the shards of a batch stay in step.
    pub draws: u64,
    /// The number of the first sample in the whole batch, when the calls have a shard of it.
    pub first_sample: u64,
}

/// One draw of generated noise.
#[derive(Clone, Copy)]
pub struct Draw {
    pub key: u64,
    pub first_sample: u64,
    /// Above 1, the tensors hold pixels of this many channels, but the noise counts their elements
    /// one channel after another.
    pub channels: usize,
}

impl Draw {
    #[inline(always)]
    pub(super) fn from(generator: &lipv_generator, channels: usize) -> Self {
        let key = key_of_draw(generator.seed, generator.draws);
        Self { key, first_sample: generator.first_sample, channels }
    }
}

impl<'a> Job<'a> {
    #[inline(always)]
    pub(super) fn new(batch: &lipv_batch, steps: Option<Steps<'a>>) -> Result<Self> {
        let stream = match batch.device {
            LIPV_DEVICE_CPU => None,
            LIPV_DEVICE_CUDA => Some(batch.stream.expose_provenance()),
            other => return Err(unknown("device", other, "LIPV_DEVICE_")),
        };
        require!(
            stream.is_some() || batch.stream.is_null(),
            LIPV_ERROR_CONFLICT,
            "stream is set, but device is not LIPV_DEVICE_CUDA"
        );
        // OpenMP may have pinned the caller to one core, so lipv cannot tell how large a team is.
        require!(
            batch.parallel.is_none() || batch.threads > 0,
            LIPV_ERROR_MISSING,
            "parallel is set, but threads is 0: give the team's size, such as omp_get_max_threads()"
        );
        require!(
            batch.batch.checked_mul(batch.sample_size).is_some_and(|count| count < 1 << 60),
            LIPV_ERROR_TOO_LARGE,
            "batch {} times sample_size {} overflows",
            batch.batch,
            batch.sample_size
        );
        Ok(Self {
            batch: batch.batch,
            sample_size: batch.sample_size,
            dtype: Dtype::named("dtype", batch.dtype)?,
            stream,
            team: (batch.parallel, batch.threads),
            steps,
            run: batch.sample_size,
            inputs: Tensors::none(),
            factors: Tensors::none(),
            outputs: Tensors::none(),
            averages: Tensors::none(),
            draw: None,
            rank: None,
            choices: Default::default(),
            settings: Default::default(),
        })
    }

    #[inline(always)]
    pub fn normal(
        batch: &lipv_batch,
        generator: &lipv_generator,
        out: *mut c_void,
    ) -> Result<Self> {
        let mut job = Self::new(batch, None)?;
        job.draw = Some(Draw::from(generator, 1));
        job.outputs.put(0, job.dense("out", out));
        job.require_output("out is NULL").map(|()| job)
    }

    #[inline(always)]
    pub fn variance(
        batch: &lipv_batch,
        steps: Steps<'a>,
        [v, variance, log_variance]: [*const c_void; 3],
    ) -> Result<Self> {
        let mut job = Self::new(batch, Some(steps))?;
        job.input(Input::V, "v", v);
        job.outputs.put(Variance::VARIANCE, job.dense("variance", variance));
        job.outputs.put(Variance::LOG_VARIANCE, job.dense("log_variance", log_variance));
        job.require_output("variance and log_variance are both NULL").map(|()| job)
    }

    #[inline(always)]
    pub fn add_noise(
        batch: &lipv_batch,
        steps: Steps<'a>,
        [x0, noise, x_t]: [*const c_void; 3],
    ) -> Result<Self> {
        let mut job = Self::new(batch, Some(steps))?;
        job.input(Input::X, "x0", x0);
        job.input(Input::Noise, "noise", noise);
        job.outputs.put(0, job.dense("x_t", x_t));
        job.require_output("x_t is NULL").map(|()| job)
    }

    #[inline(always)]
    pub fn prior(
        batch: &lipv_batch,
        steps: Steps<'a>,
        [x0, out]: [*const c_void; 2],
    ) -> Result<Self> {
        let mut job = Self::new(batch, Some(steps))?;
        job.input(Input::X, "x0", x0);
        job.averages.put(0, job.per_sample("out", out));
        job.require_output("out is NULL").map(|()| job)
    }
}
