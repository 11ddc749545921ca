//! A batch of work, described so that any back end can run any formula over it.

mod buffer;

pub use buffer::{Dtype, Extent, Packing, Tensor};

use crate::error::{Result, refuse, require};
use crate::math::coefficients::Settings;
use crate::math::formula::{Choices, INPUTS, Input, MEANS, OUTPUTS, Prediction};
use crate::math::normal::LARGEST_SAMPLE;
use crate::schedule::Schedule;

#[derive(Default)]
pub struct Job<'a> {
    pub batch: usize,
    pub sample_size: usize,
    /// Whether arithmetic is in f64 rather than f32.
    pub double: bool,
    pub steps: Option<Steps<'a>>,
    pub inputs: [Option<Tensor>; INPUTS],
    /// The halves of a pair stand next to each other.
    pub outputs: [Option<Tensor>; OUTPUTS],
    pub means: [Option<Tensor>; MEANS],
    pub weights: Option<Tensor>,
    /// Supplies [`Input::Noise`].
    pub generator: Option<Generator>,
    /// The rank, from 0, of the lower of the two order statistics that the formula needs.
    pub rank: Option<usize>,
    pub choices: Choices,
    pub settings: Settings<f64>,
}

/// Which step each sample is at.
#[derive(Clone, Copy)]
pub struct Steps<'a> {
    pub schedule: &'a Schedule,
    pub times: Times,
    /// Positions from here on have too little signal for the job.
    pub usable: usize,
}

#[derive(Clone, Copy)]
pub enum Times {
    Shared(i64),
    /// The address of one i64 for each sample.
    PerSample(usize),
}

#[derive(Clone, Copy)]
pub struct Generator {
    pub seed: u64,
    pub first_sample: u64,
}

/// A job whose buffers are known to be sound. Back ends run no other.
pub struct Checked<'a>(&'a Job<'a>);

impl<'a> std::ops::Deref for Checked<'a> {
    type Target = Job<'a>;

    #[inline(always)]
    fn deref(&self) -> &Job<'a> {
        self.0
    }
}

impl Job<'_> {
    pub fn set(&mut self, input: Input, tensor: Option<Tensor>) {
        self.inputs[input as usize] = tensor;
    }

    /// Epsilon prediction divides by the signal, which the last steps of a chain may lack.
    pub fn require_signal_for(&mut self, prediction: Prediction) {
        if let (Some(steps), Prediction::Epsilon) = (&mut self.steps, prediction) {
            steps.usable = steps.schedule.steps_with_signal(self.double);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.batch == 0 || self.sample_size == 0
    }

    /// An empty job needs none.
    pub fn has_output(&self) -> bool {
        self.is_empty() || self.written_buffers().next().is_some()
    }

    /// Every tensor, with the second halves of pairs left out.
    pub fn buffers(&self) -> impl Iterator<Item = &Tensor> {
        self.read_buffers().chain(self.written_buffers())
    }

    fn read_buffers(&self) -> impl Iterator<Item = &Tensor> {
        whole_buffers(&self.inputs).chain(&self.weights)
    }

    fn written_buffers(&self) -> impl Iterator<Item = &Tensor> {
        whole_buffers(&self.outputs).chain(whole_buffers(&self.means))
    }

    fn extent(&self, tensor: &Tensor) -> Extent {
        let per_sample = match tensor.packing {
            Packing::Dense => self.sample_size,
            Packing::PerSample => self.sample_size.min(1),
            Packing::Paired { .. } => self.sample_size.saturating_mul(2),
        };
        let Tensor { name, address, dtype, .. } = *tensor;
        let count = self.batch.saturating_mul(per_sample);
        Extent { name, address, count, element_size: dtype.size() }
    }

    /// The size of all the buffers together.
    pub fn bytes(&self) -> usize {
        let extents = self.buffers().map(|tensor| self.extent(tensor));
        extents.fold(0, |sum, extent| sum.saturating_add(extent.count * extent.element_size))
    }

    pub fn replaces_input(&self, output: &Tensor) -> bool {
        self.read_buffers().any(|input| input.address == output.address)
    }

    /// # Safety
    /// Each buffer that passes the checks must be as large as the job says, and no one else may
    /// write to it while the job runs.
    pub unsafe fn check(&self) -> Result<Checked<'_>> {
        require!(
            self.batch.checked_mul(self.sample_size).is_some(),
            LIPV_ERROR_TOO_LARGE,
            "batch {} times sample_size {} overflows",
            self.batch,
            self.sample_size
        );
        require!(
            self.generator.is_none() || self.sample_size as u64 <= LARGEST_SAMPLE,
            LIPV_ERROR_TOO_LARGE,
            "sample_size is {}, but the limit with generated noise is {LARGEST_SAMPLE}",
            self.sample_size
        );
        self.buffers().try_for_each(|tensor| self.extent(tensor).check())?;
        let times = match self.steps {
            Some(Steps { times: Times::PerSample(address), .. }) if !self.is_empty() => {
                Some(Extent { name: "t_per_sample", address, count: self.batch, element_size: 8 })
            }
            _ => None,
        };
        times.map_or(Ok(()), Extent::check)?;

        for (index, output) in self.written_buffers().enumerate() {
            let written = self.extent(output);
            for input in self.read_buffers() {
                written.check_against_input(self.extent(input))?;
            }
            let earlier = self.written_buffers().take(index).map(|other| self.extent(other));
            if let Some(other) = earlier.chain(times).find(|&other| other.overlaps(written)) {
                refuse!(LIPV_ERROR_OVERLAP, "{} overlaps {}", output.name, other.name);
            }
        }
        Ok(Checked(self))
    }
}

fn whole_buffers(tensors: &[Option<Tensor>]) -> impl Iterator<Item = &Tensor> {
    tensors.iter().flatten().filter(|t| !matches!(t.packing, Packing::Paired { half: 1, .. }))
}

/// The timesteps of a job, where the host can read them, each known to be usable.
#[derive(Clone, Copy)]
pub enum HostTimes<'a> {
    Shared(i64),
    PerSample(&'a [i64]),
}

impl HostTimes<'_> {
    #[inline(always)]
    pub fn of(&self, sample: usize) -> i64 {
        match *self {
            Self::Shared(t) => t,
            Self::PerSample(times) => times[sample],
        }
    }
}

impl Checked<'_> {
    /// Refuses the first t that the job cannot use.
    ///
    /// # Safety
    /// An array of timesteps must be in host memory.
    pub unsafe fn host_times(&self) -> Result<HostTimes<'_>> {
        let Some(steps) = self.steps else { return Ok(HostTimes::Shared(0)) };
        match steps.times {
            Times::Shared(t) => steps.check("t", t).map(|()| HostTimes::Shared(t)),
            Times::PerSample(_) if self.is_empty() => Ok(HostTimes::PerSample(&[])),
            Times::PerSample(address) => {
                let pointer = std::ptr::with_exposed_provenance(address);
                // SAFETY: `check` has passed this array, and no output overlaps it.
                let times = unsafe { std::slice::from_raw_parts(pointer, self.batch) };
                let unusable = |&t: &i64| steps.schedule.position(t) as usize >= steps.usable;
                // A chain that keeps every step needs no look-ups, and that loop vectorises.
                let keeps_all = steps.schedule.timesteps.len() == steps.schedule.training_steps();
                let last = steps.usable as i64 - 1;
                if !(keeps_all
                    && times.iter().fold(0, |signs, &t| signs | t | last.wrapping_sub(t)) >= 0)
                    && let Some(index) = times.iter().position(unusable)
                {
                    steps.check(format_args!("t_per_sample[{index}]"), times[index])?;
                }
                Ok(HostTimes::PerSample(times))
            }
        }
    }
}

impl Steps<'_> {
    fn check(&self, name: impl std::fmt::Display + Copy, t: i64) -> Result {
        let position = self.schedule.find(name, t)?;
        require!(
            position < self.usable,
            LIPV_ERROR_ZERO_SNR,
            "{name} is {t}, where alpha_bar is {:?}: at zero SNR epsilon prediction cannot give \
             x0, so use v_prediction or sample",
            self.schedule.links[position].after().kept
        );
        Ok(())
    }
}
