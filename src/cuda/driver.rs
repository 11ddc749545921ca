//! The CUDA driver, loaded when first needed. Names and numbers are those of cuda.h.

use crate::error::status::{LIPV_ERROR_CUDA, LIPV_ERROR_MEMORY};
use crate::error::{Result, message, refusal, refuse, reserve};
use crate::platform::CUDA_DRIVER;
use libc::{c_char, c_int, c_uint, c_void};
use std::ffi::CStr;
use std::sync::OnceLock;

/// A context, stream, module or function. The driver's handles may pass between threads.
pub type Handle = usize;

/// The caller's stream.
#[derive(Clone, Copy)]
pub struct Stream(Handle);

impl Stream {
    /// # Safety
    /// `handle` must be NULL, or a stream that outlives the value.
    pub unsafe fn new(handle: Handle) -> Self {
        Self(handle)
    }

    pub fn handle(self) -> Handle {
        self.0
    }

    /// NULL, CU_STREAM_LEGACY and CU_STREAM_PER_THREAD belong to whichever context is current.
    pub fn is_default(self) -> bool {
        self.0 <= 2
    }
}

pub const ATTRIBUTE_MEMORY_TYPE: c_int = 2;
pub const ATTRIBUTE_BUFFER_ID: c_int = 7;
pub const ATTRIBUTE_DEVICE_ORDINAL: c_int = 9;
pub const MEMORY_TYPE_DEVICE: u64 = 2;
pub const CAPABILITY_MAJOR: c_int = 75;
pub const CAPABILITY_MINOR: c_int = 76;
pub const MEMORY_POOLS_SUPPORTED: c_int = 115;
const CAPTURE_MODE_RELAXED: c_int = 2;
pub const STREAM_NON_BLOCKING: c_uint = 1;
pub const JIT_ERROR_LOG_BUFFER: c_int = 5;
pub const JIT_ERROR_LOG_BUFFER_SIZE: c_int = 6;
pub const EVENT_DISABLE_TIMING: c_uint = 2;
/// Whether the pool may make one stream wait for another, to reuse its memory.
pub const POOL_MAY_LINK_STREAMS: c_int = 3;
pub const POOL_RELEASE_THRESHOLD: c_int = 4;
const ERROR_OUT_OF_MEMORY: c_int = 2;
const ERROR_NOT_SUPPORTED: c_int = 801;

#[repr(C)]
#[derive(Default)]
pub struct LaunchConfig {
    pub grid: [c_uint; 3],
    pub block: [c_uint; 3],
    pub shared_bytes: c_uint,
    pub stream: Handle,
    pub attributes: usize,
    pub attribute_count: c_uint,
}

#[repr(C, align(8))]
pub struct PoolProperties([c_int; 22]);

impl PoolProperties {
    /// Pinned memory, not for export, on this device. The other fields must be 0.
    pub fn on(device: c_int) -> Self {
        let mut fields = [0; _];
        fields[..4].copy_from_slice(&[1, 0, 1, device]);
        Self(fields)
    }
}

/// Loading the driver and writing a kernel use strings, which would abort if the heap ran out. So
/// they start only if it has many times what they need.
pub fn require_headroom() -> Result {
    reserve::<u8>(4 << 20).map(|room| drop(std::hint::black_box(room)))
}

macro_rules! driver {
    ($($name:ident($($argument:ident: $type:ty),*);)*) => {
        #[allow(non_snake_case)]
        pub struct Driver {
            $($name: unsafe extern "C" fn($($type),*) -> c_int,)*
            cuGetErrorName: unsafe extern "C" fn(c_int, *mut *const c_char) -> c_int,
            cuStreamGetCtx: unsafe extern "C" fn(Handle, &mut Handle) -> c_int,
            /// These two came with green contexts, in CUDA 12.4.
            cuStreamGetGreenCtx: Option<unsafe extern "C" fn(Handle, &mut Handle) -> c_int>,
            cuCtxFromGreenCtx: Option<unsafe extern "C" fn(&mut Handle, Handle) -> c_int>,
            _library: libloading::Library,
        }

        #[allow(non_snake_case)]
        impl Driver {
            fn load() -> std::result::Result<Self, libloading::Error> {
                // SAFETY: this is NVIDIA's library, and the signatures are those of its header.
                unsafe {
                    let library = libloading::Library::new(CUDA_DRIVER)?;
                    Ok(Self {
                        $($name: *library.get(stringify!($name))?,)*
                        cuGetErrorName: *library.get("cuGetErrorName")?,
                        cuStreamGetCtx: *library.get("cuStreamGetCtx")?,
                        cuStreamGetGreenCtx: library.get("cuStreamGetGreenCtx").ok().map(|f| *f),
                        cuCtxFromGreenCtx: library.get("cuCtxFromGreenCtx").ok().map(|f| *f),
                        _library: library,
                    })
                }
            }

            $(pub unsafe fn $name(&self, $($argument: $type),*) -> Result {
                // SAFETY: the caller keeps the driver's rules for this function.
                self.check(stringify!($name), unsafe { (self.$name)($($argument),*) })
            })*
        }
    };
}

driver! {
    cuInit(flags: c_uint);
    cuDeviceGetAttribute(value: &mut c_int, attribute: c_int, device: c_int);
    cuDevicePrimaryCtxRetain(context: &mut Handle, device: c_int);
    cuCtxGetCurrent(context: &mut Handle);
    cuCtxGetDevice(device: &mut c_int);
    cuCtxGetId(context: Handle, id: &mut u64);
    cuCtxPushCurrent_v2(context: Handle);
    cuCtxPopCurrent_v2(context: &mut Handle);
    cuStreamIsCapturing(stream: Handle, status: &mut c_int);
    cuStreamCreate(stream: &mut Handle, flags: c_uint);
    cuStreamSynchronize(stream: Handle);
    cuStreamWaitEvent(stream: Handle, event: Handle, flags: c_uint);
    cuStreamDestroy_v2(stream: Handle);
    cuThreadExchangeStreamCaptureMode(mode: &mut c_int);
    cuEventCreate(event: &mut Handle, flags: c_uint);
    cuEventRecord(event: Handle, stream: Handle);
    cuEventDestroy_v2(event: Handle);
    cuPointerGetAttributes(count: c_uint, attributes: *const c_int, values: *const *mut u64, address: usize);
    cuMemAlloc_v2(address: &mut usize, bytes: usize);
    cuMemFree_v2(address: usize);
    cuMemPoolCreate(pool: &mut Handle, properties: &PoolProperties);
    cuMemPoolSetAttribute(pool: Handle, attribute: c_int, value: *const c_void);
    cuMemAllocFromPoolAsync(address: &mut usize, bytes: usize, pool: Handle, stream: Handle);
    cuMemFreeAsync(address: usize, stream: Handle);
    cuMemsetD32Async(address: usize, value: c_uint, count: usize, stream: Handle);
    cuMemcpyHtoDAsync_v2(to: usize, from: *const c_void, bytes: usize, stream: Handle);
    cuModuleLoadDataEx(module: &mut Handle, image: *const u8, count: c_uint, options: *const c_int, values: *mut usize);
    cuModuleGetFunction(function: &mut Handle, module: Handle, name: *const u8);
    cuLaunchKernelEx(config: &LaunchConfig, function: Handle, parameters: *const *const c_void, extra: usize);
}

impl Driver {
    pub fn get() -> Result<&'static Self> {
        static DRIVER: OnceLock<std::result::Result<Driver, String>> = OnceLock::new();
        if DRIVER.get().is_none() {
            require_headroom()?;
        }
        let loaded = DRIVER.get_or_init(|| {
            let driver = Self::load().map_err(|error| {
                std::error::Error::source(&error)
                    .map_or(error.to_string(), |cause| cause.to_string())
            })?;
            // SAFETY: this is the first call that the driver needs.
            match unsafe { driver.cuInit(0) } {
                Ok(()) => Ok(driver),
                // SAFETY: the refusal has just left its message.
                Err(_) => Err(unsafe { CStr::from_ptr(message::get()) }.to_string_lossy().into()),
            }
        });
        match loaded {
            Ok(driver) => Ok(driver),
            Err(cause) => refuse!(
                LIPV_ERROR_NO_CUDA,
                "LIPV_DEVICE_CUDA needs an NVIDIA GPU, and {CUDA_DRIVER} for CUDA 12 or later: {cause}"
            ),
        }
    }

    fn check(&self, function: &str, code: c_int) -> Result {
        if code == 0 {
            return Ok(());
        }
        let mut name = std::ptr::null();
        // SAFETY: the driver sets `name` to static text, or to NULL for a code that it lacks.
        let name = unsafe {
            (self.cuGetErrorName)(code, &mut name);
            name.as_ref().map_or(c"an unknown error", |name| CStr::from_ptr(name))
        };
        let status = if code == ERROR_OUT_OF_MEMORY { LIPV_ERROR_MEMORY } else { LIPV_ERROR_CUDA };
        Err(refusal(status, format_args!("{function} failed with {name:?} ({code})")))
    }

    pub fn context_of(&self, stream: Stream) -> Result<Handle> {
        let mut context = 0;
        // SAFETY: a `Stream` is alive, and so is its context.
        unsafe {
            match ((self.cuStreamGetCtx)(stream.0, &mut context), self.cuCtxFromGreenCtx) {
                // That is CUDA 12's answer for the stream of a green context.
                (ERROR_NOT_SUPPORTED, Some(convert))
                    if let Some(green) = self.green_context_of(stream)? =>
                {
                    self.check("cuCtxFromGreenCtx", convert(&mut context, green))?
                }
                (code, _) => self.check("cuStreamGetCtx", code)?,
            }
        }
        Ok(context)
    }

    pub fn green_context_of(&self, Stream(stream): Stream) -> Result<Option<Handle>> {
        let mut green = 0;
        if let Some(ask) = self.cuStreamGetGreenCtx {
            // SAFETY: a `Stream` is alive.
            self.check("cuStreamGetGreenCtx", unsafe { ask(stream, &mut green) })?;
        }
        Ok((green != 0).then_some(green))
    }

    /// Whether what is queued on the stream goes into a graph.
    pub fn is_capturing(&self, Stream(stream): Stream) -> Result<bool> {
        let mut status = 0;
        // SAFETY: a `Stream` is alive.
        unsafe { self.cuStreamIsCapturing(stream, &mut status) }.map(|()| status != 0)
    }

    /// Attributes of an address. Memory that the driver does not know gives zeros.
    pub fn describe<const N: usize>(
        &self,
        address: usize,
        attributes: [c_int; N],
    ) -> Result<[u64; N]> {
        // The driver writes 4 or 8 bytes of each, which on these little-endian hosts is its value.
        let mut values = [0; N];
        let pointers = values.each_mut().map(std::ptr::from_mut);
        // SAFETY: there is room for each attribute, and any address may be asked about.
        unsafe {
            self.cuPointerGetAttributes(
                N as c_uint,
                attributes.as_ptr(),
                pointers.as_ptr(),
                address,
            )
        }?;
        Ok(values)
    }

    /// Runs set-up work that would otherwise break a graph capture in progress.
    pub fn beside_captures<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let mut mode = CAPTURE_MODE_RELAXED;
        // SAFETY: this swaps the thread's mode, and the second call swaps it back.
        unsafe {
            self.cuThreadExchangeStreamCaptureMode(&mut mode)?;
            let result = work();
            self.cuThreadExchangeStreamCaptureMode(&mut mode)?;
            result
        }
    }
}
