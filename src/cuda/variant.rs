//! What a job's kernel is compiled for, what it is given at each launch, and how it is spread out.
//!
//! A team is the threads that a block gives to one sample: a power of two, along x. A block's teams
//! lie along y. A sample that is too large for one team has parts, which lie along the grid's x.

use super::ptx::GROUP;
use crate::job::{Checked, Dtype, Tensor, Tensors};
use crate::math::coefficients::{Coefficients, Settings};
use crate::math::formula::Formula;
use crate::math::loss::Loss;
use crate::math::signature::{AVERAGES, FACTORS, INPUTS, OUTPUTS, Signature};

pub const BLOCK: usize = 256;
pub const WARP: usize = 32;
/// The most elements for a block, so that a million of them fill a GPU of 256 multiprocessors.
const PART: usize = 4096;
/// Past this many, parts grow instead.
const MOST_PARTS: usize = 4096;

/// Everything that shapes a kernel's code. Sizes and numbers are not part of it.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Variant {
    pub formula: &'static str,
    pub pass: Pass,
    pub double: bool,
    pub signature: Signature,
    pub inputs: [Option<Access>; INPUTS],
    pub outputs: [Option<Access>; OUTPUTS],
    /// Whether there is generated noise, and if so whether it counts elements by channel.
    pub noise_by_channel: Option<bool>,
    pub thresholds: bool,
    pub times: TimeSource,
    /// Whether a sample's size is a multiple of 4, so that no group of four is cut short.
    pub whole_groups: bool,
    /// Whether a pair's runs are shorter than a sample.
    pub channels_last: bool,
    /// What a sample's threads share results through, if they do.
    pub sharing: Sharing,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Pass {
    /// Runs the formula.
    #[default]
    Apply,
    /// Afterwards, adds up the sums of a sample's parts.
    Total,
    /// Before, counts one byte of the magnitudes of x0.
    Count,
    /// After each count, finds that byte of the order statistics.
    Pick,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Sharing {
    #[default]
    Nothing,
    Shuffles,
    SharedMemory,
    Scratch,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Access {
    pub dtype: Dtype,
    /// Which side of a pair, if it is one.
    pub side: Option<usize>,
    /// Whether each group of four elements is together and aligned.
    pub vectored: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum TimeSource {
    /// One step, whose numbers are among the arguments.
    #[default]
    Shared,
    /// A second kernel parameter, of type [`HostTimeList`].
    Host,
    Device,
}

/// Parameters are copied at launch, which a graph captures too. Together they may take 4 KiB.
pub type HostTimeList = [u32; 512];

/// The kernel's first parameter.
#[repr(C)]
#[derive(Default)]
pub struct Arguments {
    pub inputs: [usize; INPUTS],
    pub factors: [usize; FACTORS],
    pub outputs: [usize; OUTPUTS],
    pub averages: [usize; AVERAGES],
    pub scratch: usize,
    /// The launch covers samples `first..end` of the job.
    pub first: usize,
    pub end: usize,
    pub sample_size: usize,
    pub run: usize,
    /// 2^63 / run, rounded up.
    pub run_reciprocal: usize,
    pub key: u64,
    pub first_sample: u64,
    /// Each in the arithmetic type, at the start of its word.
    pub settings: Settings<u64>,
    pub shared_step: Coefficients<u64>,
    pub table: usize,
    pub positions: usize,
    pub times: usize,
    pub time_stride: usize,
    pub training_steps: usize,
    pub usable: u32,
    pub shared_t: u32,
    pub ranks: [u32; 2],
    pub runs_in_a_sample: u32,
    pub parts: u32,
    /// Where the byte that is being counted starts.
    pub shift: u32,
}

/// The address of a field of [`Arguments`], or of one of its words.
macro_rules! argument {
    ($field:ident) => {
        argument!($field + 0)
    };
    ($field:ident + $bytes:expr) => {
        format!(
            "[arguments+{}]",
            std::mem::offset_of!($crate::cuda::variant::Arguments, $field) + $bytes
        )
    };
}

pub(super) use argument;

/// It depends on a sample's size alone, so that its sums do not depend on the batch.
#[derive(Clone, Copy)]
pub struct Spread {
    pub team: usize,
    pub parts: usize,
}

impl Variant {
    pub fn new<K: Formula>(job: Checked, times: TimeSource) -> (Self, Spread) {
        fn accesses<const N: usize>(job: Checked, tensors: &Tensors<N>) -> [Option<Access>; N] {
            let access = |tensor: &Tensor| {
                let (dtype, side) = (tensor.dtype, tensor.side());
                let run = side.map_or(job.sample_size(), |_| job.run_length());
                let aligned = tensor.address.is_multiple_of((GROUP * dtype.size()).min(16));
                Access { dtype, side, vectored: aligned && run.is_multiple_of(GROUP) }
            };
            std::array::from_fn(|place| tensors.get(place).map(access))
        }
        let size = job.sample_size();
        let mut variant = Self {
            formula: K::NAME,
            pass: Pass::Apply,
            double: job.is_double(),
            signature: job.signature(),
            inputs: accesses(job, job.inputs()),
            outputs: accesses(job, job.outputs()),
            noise_by_channel: job.draw().map(|draw| draw.channels > 1),
            thresholds: job.rank().is_some(),
            times,
            whole_groups: size.is_multiple_of(GROUP),
            channels_last: job.run_length() != size,
            sharing: Sharing::Nothing,
        };
        let per_thread = GROUP * variant.groups();
        let team = size.div_ceil(per_thread).next_power_of_two().min(BLOCK);
        if !variant.thresholds && variant.signature.averages.is_empty() {
            return (variant, Spread { team, parts: size.div_ceil(team * per_thread) });
        }
        let parts = size.div_ceil(PART).min(MOST_PARTS);
        variant.sharing = match (parts, team) {
            (1, ..=WARP) => Sharing::Shuffles,
            (1, _) => Sharing::SharedMemory,
            _ => Sharing::Scratch,
        };
        (variant, Spread { team, parts })
    }

    /// Another pass of the same job. Those that read no tensor give each sample a warp.
    pub fn pass(&self, pass: Pass, spread: Spread) -> (Self, Spread) {
        if matches!(pass, Pass::Apply | Pass::Count) {
            return (Self { pass, ..*self }, spread);
        }
        let signature = Signature { averages: self.signature.averages, ..Signature::default() };
        let (double, sharing) = (self.double, Sharing::Shuffles);
        (
            Self { pass, double, signature, sharing, ..Self::default() },
            Spread { team: WARP, parts: 1 },
        )
    }

    pub fn name(&self) -> String {
        let pass = match self.pass {
            Pass::Apply => self.formula,
            Pass::Total => "total",
            Pass::Count => "count",
            Pass::Pick => "pick",
        };
        format!("lipv_{pass}")
    }

    /// How many groups of four a thread takes at once: enough to have 32 bytes of loads in flight.
    pub fn groups(&self) -> usize {
        let bytes: usize =
            self.inputs.iter().flatten().map(|input| GROUP * input.dtype.size()).sum();
        if bytes == 0 { 1 } else { 32usize.div_ceil(bytes) }
    }

    /// How many blocks should fit on a multiprocessor: the most at which no registers spill. In f32,
    /// 4 leave a thread 64 of them, 3 leave it 80, and 2 leave it 128.
    pub fn resident_blocks(&self) -> usize {
        let is_heavy =
            self.formula == Loss::NAME || self.thresholds || self.noise_by_channel == Some(true);
        let sums_and_writes =
            !self.signature.averages.is_empty() && !self.signature.outputs.is_empty();
        let in_singles = 4 - usize::from(is_heavy) - usize::from(sums_and_writes);
        if self.double { in_singles / 2 } else { in_singles }
    }

    pub fn writes_bf16(&self) -> bool {
        self.outputs.iter().flatten().any(|output| output.dtype == Dtype::Bf16)
    }
}
