//! The batch and the generator, as the caller describes them.

use super::options::Options;
use crate::math::normal::key_of_draw;
use libc::{c_void, size_t};

/// A function of the host's that runs work(data) on up to `threads` threads, and returns when all of
/// them are done. flags is 0.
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
    /// If this is set, large calls run on the host's threads in place of lipv's. That is much faster
    /// just after a network has run on them, because they are awake. Each needs 128 KiB of stack. A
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
/// most 6.67 in size. A sample may have up to 2^34 elements.
///
/// Threads may share a generator. Each call gets its own draw, in the order in which they arrive.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct lipv_generator {
    /// Any value, 0 included.
    pub seed: u64,
    /// Each call that is given the generator and succeeds adds 1, even if it has no samples or
    /// needs no noise. So noise never repeats, and the shards of a batch stay in step.
    pub draws: u64,
    /// When a batch is split into shards, this is the place of this shard's first sample in the whole.
    /// The shards then get the noise that the whole batch would.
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
    pub(super) fn next_of(generator: &lipv_generator, channels: usize) -> Self {
        let key = key_of_draw(generator.seed, generator.draws);
        Self { key, first_sample: generator.first_sample, channels }
    }
}
