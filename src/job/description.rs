//! The job itself, and what every constructor starts from.

use super::batch::{Draw, lipv_batch, lipv_parallel};
use super::constants::*;
use super::lookup::StepLookup;
use super::options::unknown;
use super::tensor::{Dtype, Packing, Tensor, Tensors};
use crate::error::{Result, require};
use crate::math::coefficients::Settings;
use crate::math::signature::{AVERAGES, Choices, FACTORS, INPUTS, Input, OUTPUTS};
use crate::schedule::LoneStep;
use std::ffi::c_void;

/// Below this many elements, even the bytes of a network's output in doubles can be counted.
const MOST_ELEMENTS: usize = 1 << 60;

#[derive(Clone, Copy)]
pub struct Job<'a> {
    pub(super) batch: usize,
    pub(super) sample_size: usize,
    pub(super) dtype: Dtype,
    /// None on the CPU.
    pub(super) stream: Option<usize>,
    /// The batch's `parallel` and `threads`.
    pub(super) host_threads: (lipv_parallel, usize),
    pub(super) steps: Option<StepLookup<'a>>,
    /// The step of a job that has no schedule.
    pub(super) lone_step: &'a LoneStep,
    /// The length of the runs that a pair's sides alternate in.
    pub(super) run_length: usize,
    pub(super) inputs: Tensors<INPUTS>,
    pub(super) factors: Tensors<FACTORS>,
    /// The sides of a pair stand next to each other.
    pub(super) outputs: Tensors<OUTPUTS>,
    pub(super) averages: Tensors<AVERAGES>,
    /// Supplies [`Input::Noise`].
    pub(super) draw: Option<Draw>,
    /// The rank, from 0, of the lower of the two order statistics that the formula needs.
    pub(super) rank: Option<usize>,
    pub(super) choices: Choices,
    pub(super) settings: Settings<f64>,
}

impl<'a> Job<'a> {
    #[inline(always)]
    pub(super) fn new(batch: &lipv_batch, steps: Option<StepLookup<'a>>) -> Result<Self> {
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
            batch.batch.checked_mul(batch.sample_size).is_some_and(|count| count < MOST_ELEMENTS),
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
            host_threads: (batch.parallel, batch.threads),
            steps,
            lone_step: &LoneStep::BLANK,
            run_length: batch.sample_size,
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
    pub(super) fn is_empty(&self) -> bool {
        self.batch == 0 || self.sample_size == 0
    }

    #[inline(always)]
    pub(super) fn is_double(&self) -> bool {
        self.dtype == Dtype::F64
    }

    /// A tensor of the shape and type of x.
    #[inline(always)]
    pub(super) fn dense(&self, name: &'static str, pointer: *const c_void) -> Tensor {
        Tensor { dtype: self.dtype, ..Tensor::default() }.like(name, pointer)
    }

    #[inline(always)]
    pub(super) fn per_sample(&self, name: &'static str, pointer: *const c_void) -> Tensor {
        let dtype = self.dtype.computed();
        Tensor { dtype, packing: Packing::PerSample, ..self.dense(name, pointer) }
    }

    #[inline(always)]
    pub(super) fn input(&mut self, input: Input, name: &'static str, pointer: *const c_void) {
        self.inputs.put(input as usize, self.dense(name, pointer));
    }

    /// An empty job needs none.
    #[inline(always)]
    pub(super) fn require_output(&self, message: &str) -> Result {
        let has_none = self.outputs.present.is_empty() && self.averages.present.is_empty();
        require!(!has_none || self.is_empty(), LIPV_ERROR_NULL, "{}", { message });
        Ok(())
    }
}
