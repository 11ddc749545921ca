//! What a job's kernel is compiled for, and what it is given at each launch.

use crate::job::{Dtype, Job, Packing, Tensor};
use crate::math::coefficients::Settings;
use crate::math::formula::{Choices, Formula, INPUTS, MEANS, OUTPUTS};

/// Everything that shapes a kernel's code. Sizes and numbers are not part of it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Variant {
    pub formula: &'static str,
    pub double: bool,
    pub choices: Choices,
    pub inputs: [Option<Access>; INPUTS],
    pub outputs: [Option<Access>; OUTPUTS],
    pub means: [bool; MEANS],
    pub weighted: bool,
    pub generates: bool,
    pub ranks: bool,
    pub times: TimeSource,
    /// Whether a sample's size is a multiple of 4, so that no group of four is cut short.
    pub whole_groups: bool,
    /// Whether a pair's runs are shorter than a sample.
    pub channels_last: bool,
    /// The compute capability, such as 90.
    pub capability: i32,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Access {
    pub dtype: Dtype,
    /// Which half of a pair, if it is one.
    pub half: Option<usize>,
    /// Whether each group of four elements is together and aligned.
    pub vectored: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum TimeSource {
    None,
    Shared,
    /// A second kernel parameter, of type [`HostSteps`].
    Host,
    Device,
}

/// Each sample's t and position. Parameters are copied at launch, which a graph captures too.
pub type HostSteps = [[u32; 2]; 256];

/// The kernel's first parameter.
#[repr(C)]
#[derive(Default)]
pub struct Arguments {
    pub inputs: [usize; INPUTS],
    pub outputs: [usize; OUTPUTS],
    pub means: [usize; MEANS],
    pub weights: usize,
    /// The launch covers samples `first..end` of the job.
    pub first: usize,
    pub end: usize,
    pub sample_size: usize,
    pub run: usize,
    /// 2^63 / run, rounded up.
    pub run_reciprocal: usize,
    pub seed: u64,
    pub first_sample: u64,
    /// Each in the arithmetic type, at the start of its word.
    pub settings: Settings<u64>,
    pub table: usize,
    pub positions: usize,
    pub times: usize,
    pub training_steps: usize,
    pub usable: u32,
    pub shared_step: [u32; 2],
    pub ranks: [u32; 2],
}

/// The length of the runs of the job's pairs.
pub fn run_of(job: &Job) -> usize {
    let run = job.buffers().find_map(|tensor| match tensor.packing {
        Packing::Paired { run, .. } => Some(run),
        _ => None,
    });
    run.unwrap_or(job.sample_size)
}

impl Variant {
    pub fn new<K: Formula>(job: &Job, times: TimeSource, capability: i32) -> Self {
        let whole_groups = job.sample_size.is_multiple_of(4);
        let access = |tensor: Tensor| {
            let (half, run) = match tensor.packing {
                Packing::Paired { run, half } => (Some(half), run),
                _ => (None, job.sample_size),
            };
            let aligned = tensor.address.is_multiple_of((4 * tensor.dtype.size()).min(16));
            Access { dtype: tensor.dtype, half, vectored: aligned && run.is_multiple_of(4) }
        };
        Self {
            formula: K::NAME,
            double: job.double,
            choices: job.choices,
            inputs: job.inputs.map(|tensor| tensor.map(access)),
            outputs: job.outputs.map(|tensor| tensor.map(access)),
            means: job.means.map(|tensor| tensor.is_some()),
            weighted: job.weights.is_some(),
            generates: job.generator.is_some(),
            ranks: job.rank.is_some(),
            times,
            whole_groups,
            channels_last: run_of(job) != job.sample_size,
            capability,
        }
    }

    /// How many groups of four a thread takes at once: enough to have 32 bytes of loads in flight.
    pub fn groups(&self) -> usize {
        let bytes: usize = self.inputs.iter().flatten().map(|input| 4 * input.dtype.size()).sum();
        if bytes == 0 { 1 } else { 32usize.div_ceil(bytes) }
    }

    /// The most threads in a block, and how many such blocks should fit on a multiprocessor. In
    /// f32 that leaves a thread 64 registers, or the 80 that the loss needs to avoid spilling.
    pub fn residency(&self) -> (usize, usize) {
        let (threads, blocks) = if self.cooperates() { (384, 2) } else { (256, 4) };
        (threads, if self.double { blocks / 2 } else { blocks })
    }

    /// Whether a sample's threads have to share results.
    pub fn cooperates(&self) -> bool {
        self.ranks || self.means.contains(&true)
    }

    /// From Hopper on, a cluster of blocks can work on one sample through shared memory. Before
    /// that one block has to, since anything else would need scratch memory for each stream.
    pub fn uses_clusters(&self) -> bool {
        self.cooperates() && self.capability >= 90
    }
}
