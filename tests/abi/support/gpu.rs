//! A GPU as a place for a case's buffers.

use super::memory::{Buffer, Device};
use lipv::{LIPV_DEVICE_CUDA, lipv_batch};
use std::ffi::c_void;
use std::sync::LazyLock;

pub static DRIVER: LazyLock<Option<libloading::Library>> =
    LazyLock::new(|| unsafe { libloading::Library::new("libcuda.so.1") }.ok());

/// Calls the driver, whose arguments are all integers or pointers, and requires success.
macro_rules! cu {
    ($name:ident($($argument:expr),*)) => {{
        type Function = unsafe extern "C" fn(usize, usize, usize, usize) -> i32;
        let mut words = vec![$($argument as usize),*];
        words.resize(4, 0);
        let driver = $crate::support::gpu::DRIVER.as_ref().expect("there is no CUDA driver");
        let status = unsafe { driver.get::<Function>(stringify!($name)).unwrap()(words[0], words[1], words[2], words[3]) };
        assert_eq!(status, 0, stringify!($name));
    }};
}

pub(crate) use cu;

/// A context and a stream in it. The context is current only inside `with_current`, so lipv has
/// to find it.
#[derive(Clone, Copy)]
pub struct Gpu {
    pub context: usize,
    pub stream: usize,
}

impl Gpu {
    pub fn primary(ordinal: usize) -> Self {
        let mut context = 0usize;
        cu!(cuInit(0));
        cu!(cuDevicePrimaryCtxRetain(&raw mut context, ordinal));
        Self::in_context(context)
    }

    pub fn in_context(context: usize) -> Self {
        let mut stream = 0usize;
        Self { context, stream }.with_current(|| cu!(cuStreamCreate(&raw mut stream, 1)));
        Self { context, stream }
    }

    /// Captures what `work` queues on the stream, and launches the graph.
    pub fn through_a_graph(self, work: impl FnOnce()) {
        let (mut graph, mut executable) = (0usize, 0usize);
        self.with_current(|| {
            cu!(cuStreamBeginCapture_v2(self.stream, 0));
            work();
            cu!(cuStreamEndCapture(self.stream, &raw mut graph));
            cu!(cuGraphInstantiateWithFlags(&raw mut executable, graph, 0));
            cu!(cuGraphLaunch(executable, self.stream));
        });
    }

    pub fn with_current(self, work: impl FnOnce()) {
        let mut popped = 0usize;
        cu!(cuCtxPushCurrent_v2(self.context));
        work();
        cu!(cuCtxPopCurrent_v2(&raw mut popped));
    }
}

impl Device for Gpu {
    fn place(&self, batch: lipv_batch) -> lipv_batch {
        lipv_batch { device: LIPV_DEVICE_CUDA, stream: self.stream as *mut c_void, ..batch }
    }

    /// It ends where its allocation does, so compute-sanitizer sees an access past it.
    fn buffer(&self, bytes: &[u8], skew: usize) -> Box<dyn Buffer> {
        let mut start = 0usize;
        self.with_current(|| {
            cu!(cuMemAlloc_v2(&raw mut start, skew + bytes.len()));
            cu!(cuMemcpyHtoDAsync_v2(start + skew, bytes.as_ptr(), bytes.len(), self.stream));
        });
        Box::new(GpuBuffer { gpu: *self, start, skew, length: bytes.len() })
    }
}

struct GpuBuffer {
    gpu: Gpu,
    start: usize,
    skew: usize,
    length: usize,
}

impl Buffer for GpuBuffer {
    fn pointer(&self) -> *mut c_void {
        (self.start + self.skew) as *mut c_void
    }

    fn read(&self) -> Vec<u8> {
        let mut bytes = vec![0; self.length];
        self.gpu.with_current(|| {
            cu!(cuMemcpyDtoHAsync_v2(
                bytes.as_mut_ptr(),
                self.pointer(),
                self.length,
                self.gpu.stream
            ));
            cu!(cuStreamSynchronize(self.gpu.stream));
        });
        bytes
    }
}

impl Drop for GpuBuffer {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.gpu.with_current(|| {
                cu!(cuStreamSynchronize(self.gpu.stream));
                cu!(cuMemFree_v2(self.start));
            });
        }
    }
}
