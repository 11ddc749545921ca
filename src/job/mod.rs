//! A batch of work, described so that any back end can run any formula over it.
//!
//! Each call has a safe constructor, beside the C struct that it reads. Only [`Job::check`] trusts
//! the caller's buffers, and back ends see a job only through what that returns.

mod batch;
mod checked;
pub mod constants;
mod extent;
mod loss;
mod network;
pub mod options;
mod step;
mod steps;
mod tensor;

pub use batch::{Draw, lipv_batch, lipv_generator, lipv_parallel};
pub use checked::Checked;
pub use extent::Extent;
pub use loss::lipv_loss_args;
pub use step::lipv_step_args;
pub use steps::{HostTimes, Steps};
pub use tensor::{Dtype, Packing, Tensor, Tensors};

use crate::error::{Result, require};
use crate::math::coefficients::Settings;
use crate::math::formula::{AVERAGES, Choices, FACTORS, INPUTS, Input, OUTPUTS};
use std::ffi::c_void;

#[derive(Clone, Copy)]
pub struct Job<'a> {
    batch: usize,
    sample_size: usize,
    dtype: Dtype,
    /// None on the CPU.
    stream: Option<usize>,
    team: (lipv_parallel, usize),
    steps: Option<Steps<'a>>,
    /// The length of the runs that a pair's halves alternate in.
    run: usize,
    inputs: Tensors<INPUTS>,
    factors: Tensors<FACTORS>,
    /// The halves of a pair stand next to each other.
    outputs: Tensors<OUTPUTS>,
    averages: Tensors<AVERAGES>,
    /// Supplies [`Input::Noise`].
    draw: Option<Draw>,
    /// The rank, from 0, of the lower of the two order statistics that the formula needs.
    rank: Option<usize>,
    choices: Choices,
    settings: Settings<f64>,
}

impl Job<'_> {
    #[inline(always)]
    fn is_empty(&self) -> bool {
        self.batch == 0 || self.sample_size == 0
    }

    #[inline(always)]
    fn is_double(&self) -> bool {
        self.dtype == Dtype::F64
    }

    /// A tensor of the shape and type of x.
    #[inline(always)]
    fn dense(&self, name: &'static str, pointer: *const c_void) -> Tensor {
        Tensor { dtype: self.dtype, ..Tensor::default() }.like(name, pointer)
    }

    #[inline(always)]
    fn per_sample(&self, name: &'static str, pointer: *const c_void) -> Tensor {
        let dtype = self.dtype.computed();
        Tensor { dtype, packing: Packing::PerSample, ..self.dense(name, pointer) }
    }

    #[inline(always)]
    fn input(&mut self, input: Input, name: &'static str, pointer: *const c_void) {
        self.inputs.put(input as usize, self.dense(name, pointer));
    }

    /// An empty job needs none.
    #[inline(always)]
    fn require_output(&self, message: &str) -> Result {
        let has_none = self.outputs.present.is_empty() && self.averages.present.is_empty();
        require!(!has_none || self.is_empty(), LIPV_ERROR_NULL, "{}", { message });
        Ok(())
    }
}
