//! A job whose buffers are known to be sound.

use super::batch::{Draw, lipv_parallel};
use super::description::Job;
use super::extent::Extent;
use super::lookup::{HostTimes, StepLookup};
use super::tensor::{Packing, Tensor, Tensors};
use crate::error::{Result, refuse, require};
use crate::math::coefficients::Settings;
use crate::math::formula::Formula;
use crate::math::loss::MaskAverage;
use crate::math::normal::LARGEST_SAMPLE;
use crate::math::signature::{AVERAGES, FACTORS, Factor, INPUTS, Input, OUTPUTS, Signature};
use crate::schedule::LoneStep;
use std::mem::MaybeUninit;

/// It has elements, and every input that its formula needs. Back ends run no other job.
#[derive(Clone, Copy)]
pub struct Checked<'a>(&'a Job<'a>);

impl Job<'_> {
    /// None if there is nothing to do.
    ///
    /// # Safety
    /// Each buffer that passes the checks must be as large as the job says, on its device, and no
    /// one else may write to it while the job runs.
    #[inline(always)]
    pub unsafe fn check<K: Formula>(&self) -> Result<Option<Checked<'_>>> {
        if self.is_empty() {
            return Ok(None);
        }
        let job = Checked(self);
        for &input in K::needs(job.signature()) {
            let name = || self.inputs.places[input as usize].name;
            require!(
                job.signature().inputs.contains(input as usize),
                LIPV_ERROR_NULL,
                "{} is NULL",
                name()
            );
        }
        if let Some(draw) = self.draw {
            // Noise in another order than memory's numbers its elements in 32 bits.
            let limit = if draw.channels > 1 { 1 << 31 } else { LARGEST_SAMPLE };
            require!(
                self.sample_size as u64 <= limit,
                LIPV_ERROR_TOO_LARGE,
                "sample_size is {}, but the limit with generated noise is {limit}",
                self.sample_size
            );
        }
        let mut seen = Seen { extents: [MaybeUninit::uninit(); _], count: 0 };
        seen.add_inputs(job, &self.inputs)?;
        seen.add_inputs(job, &self.factors)?;
        let inputs = seen.count;
        if let Some(steps) = &self.steps {
            seen.add(steps.times)?;
        }
        seen.add_outputs(job, &self.outputs, inputs)?;
        seen.add_outputs(job, &self.averages, inputs)?;
        Ok(Some(job))
    }
}

/// The buffers that have been checked so far.
struct Seen {
    extents: [MaybeUninit<Extent>; INPUTS + FACTORS + 1 + OUTPUTS + AVERAGES],
    count: usize,
}

impl Seen {
    #[inline(always)]
    fn add(&mut self, extent: Extent) -> Result {
        self.extents[self.count].write(extent);
        self.count += 1;
        extent.check()
    }

    #[inline(always)]
    fn add_inputs<const N: usize>(&mut self, job: Checked, tensors: &Tensors<N>) -> Result {
        for place in 0..N {
            if let Some(tensor) = tensors.buffer(place) {
                self.add(job.extent(tensor))?;
            }
        }
        Ok(())
    }

    /// An output may be exactly one of the first `inputs` buffers, and must be clear of all else.
    #[inline(always)]
    fn add_outputs<const N: usize>(
        &mut self,
        job: Checked,
        tensors: &Tensors<N>,
        inputs: usize,
    ) -> Result {
        for place in 0..N {
            let Some(tensor) = tensors.buffer(place) else { continue };
            let (output, earlier) = (job.extent(tensor), self.count);
            self.add(output)?;
            for (index, other) in self.extents[..earlier].iter().enumerate() {
                // SAFETY: `add` has written it.
                let other = unsafe { other.assume_init_ref() };
                if index < inputs {
                    output.check_against_input(*other)?;
                } else if output.overlaps(*other) {
                    refuse!(LIPV_ERROR_OVERLAP, "{} overlaps {}", { output.name }, other.name);
                }
            }
        }
        Ok(())
    }
}

macro_rules! fields {
    ($($name:ident: $type:ty,)*) => {$(
        #[inline(always)]
        pub fn $name(self) -> $type {
            self.0.$name
        }
    )*};
    (& $($name:ident: $type:ty,)*) => {$(
        #[inline(always)]
        pub fn $name(self) -> &'a $type {
            &self.0.$name
        }
    )*};
}

impl<'a> Checked<'a> {
    fields! {
        batch: usize,
        sample_size: usize,
        run_length: usize,
        stream: Option<usize>,
        host_threads: (lipv_parallel, usize),
        draw: Option<Draw>,
        rank: Option<usize>,
        lone_step: &'a LoneStep,
    }
    fields! { &
        steps: Option<StepLookup<'a>>,
        settings: Settings<f64>,
        inputs: Tensors<INPUTS>,
        factors: Tensors<FACTORS>,
        outputs: Tensors<OUTPUTS>,
        averages: Tensors<AVERAGES>,
    }

    /// Whether arithmetic is in f64 rather than f32.
    #[inline(always)]
    pub fn is_double(self) -> bool {
        self.0.is_double()
    }

    #[inline(always)]
    pub fn signature(self) -> Signature {
        let Job { choices, inputs, factors, outputs, averages, draw, .. } = self.0;
        Signature {
            choices: *choices,
            inputs: draw.map_or(inputs.present, |_| inputs.present.with(Input::Noise as usize)),
            factors: factors.present,
            outputs: outputs.present,
            averages: averages.present,
            above_lowest: false,
        }
    }

    #[inline(always)]
    pub fn has_mask(self) -> bool {
        self.0.inputs.present.contains(Input::Mask as usize)
    }

    fn read_buffers(self) -> impl Iterator<Item = &'a Tensor> {
        self.0.inputs.buffers().chain(self.0.factors.buffers())
    }

    pub fn buffers(self) -> impl Iterator<Item = &'a Tensor> {
        self.read_buffers().chain(self.0.outputs.buffers()).chain(self.0.averages.buffers())
    }

    #[inline(always)]
    fn extent(self, tensor: &Tensor) -> Extent {
        let per_sample = match tensor.packing {
            Packing::Dense => self.0.sample_size,
            Packing::PerSample => 1,
            Packing::PairedMean | Packing::PairedV => 2 * self.0.sample_size,
        };
        let Tensor { name, address, dtype, .. } = *tensor;
        Extent { name, address, count: self.0.batch * per_sample, element_size: dtype.size() }
    }

    /// The size of all the buffers together.
    pub fn bytes(self) -> usize {
        let extents = self.buffers().map(|tensor| self.extent(tensor));
        extents.fold(0, |sum, extent| sum.saturating_add(extent.count * extent.element_size))
    }

    pub fn works_in_place(self) -> bool {
        let is_input = |output: &Tensor| self.read_buffers().any(|t| t.address == output.address);
        self.0.outputs.buffers().any(is_input)
    }

    /// A job without a schedule is at t = 0.
    ///
    /// # Safety
    /// The timesteps must be in host memory.
    #[inline(always)]
    pub unsafe fn host_times(self) -> Result<HostTimes<'a>> {
        // SAFETY: `check` has passed the array, and no output overlaps it.
        self.0.steps.as_ref().map_or(Ok(HostTimes::Shared(0)), |steps| unsafe { steps.read() })
    }

    /// Calls `first` with a job for [`MaskAverage`], then `second` with this job and its results.
    ///
    /// # Safety
    /// The job must have a mask, and `scratch` must hold a number for each sample, on its device.
    pub unsafe fn after_averaging_the_mask(
        self,
        scratch: usize,
        first: impl FnOnce(Checked) -> Result,
        second: impl FnOnce(Checked) -> Result,
    ) -> Result {
        let averages =
            self.0.per_sample(MaskAverage::NAME, std::ptr::with_exposed_provenance(scratch));
        let (mask, mut job) = (Input::Mask as usize, *self.0);
        (job.inputs, job.factors) = (Tensors::none(), Tensors::none());
        (job.outputs, job.averages, job.steps) = (Tensors::none(), Tensors::none(), None);
        job.inputs.put(mask, self.0.inputs.places[mask]);
        job.averages.put(0, averages);
        first(Checked(&job))?;
        let mut job = *self.0;
        job.factors.put(Factor::MaskAverage as usize, averages);
        second(Checked(&job))
    }
}
