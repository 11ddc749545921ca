//! The runtime calls of include/cuda_runtime_api.h. They return the driver's status numbers.

use crate::driver::Handle;
use crate::driver::allocation::*;
use crate::driver::capture::*;
use crate::driver::context::*;
use crate::driver::status::*;
use crate::driver::stream::*;
use std::ffi::c_char;

/// Makes the first device's primary context current, if the thread has none.
fn enter() -> Status {
    let mut context = 0;
    cuInit(0)?;
    cuCtxGetCurrent(&mut context)?;
    if context == 0 {
        cuDevicePrimaryCtxRetain(&mut context, 0)?;
        cuCtxPushCurrent_v2(context)?;
    }
    Ok(())
}

macro_rules! runtime {
    ($($name:ident($($argument:ident: $type:ty),*) = $call:expr;)*) => {$(
        #[unsafe(no_mangle)]
        pub extern "C" fn $name($($argument: $type),*) -> Status {
            enter()?;
            $call
        }
    )*};
}

runtime! {
    cudaMalloc(address: &mut u64, size: usize) = cuMemAlloc_v2(address, size);
    cudaFree(address: u64) = if address == 0 { Ok(()) } else { cuMemFree_v2(address) };
    cudaDeviceSynchronize() = cuCtxSynchronize();
    cudaStreamCreate(stream: &mut Handle) = cuStreamCreate(stream, 0);
    cudaStreamSynchronize(stream: Handle) = cuStreamSynchronize(stream);
    cudaStreamDestroy(stream: Handle) = cuStreamDestroy_v2(stream);
    cudaStreamBeginCapture(stream: Handle, mode: i32) = cuStreamBeginCapture_v2(stream, mode);
    cudaStreamEndCapture(stream: Handle, graph: &mut Handle) = cuStreamEndCapture(stream, graph);
    cudaGraphInstantiate(executable: &mut Handle, graph: Handle, flags: u64) =
        cuGraphInstantiateWithFlags(executable, graph, flags);
    cudaGraphLaunch(executable: Handle, stream: Handle) = cuGraphLaunch(executable, stream);
    cudaGraphExecDestroy(executable: Handle) = cuGraphExecDestroy(executable);
    cudaGraphDestroy(graph: Handle) = cuGraphDestroy(graph);
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cudaMemcpy(
    to: *mut u8,
    from: *const u8,
    size: usize,
    kind: i32,
) -> Status {
    const HOST_TO_DEVICE: i32 = 1;
    const DEVICE_TO_HOST: i32 = 2;
    enter()?;
    // SAFETY: the caller gives `size` bytes on the host's side.
    unsafe {
        match kind {
            HOST_TO_DEVICE => cuMemcpyHtoDAsync_v2(to as u64, from, size, 0),
            DEVICE_TO_HOST => cuMemcpyDtoHAsync_v2(to, from as u64, size, 0),
            _ => Err(NOT_SUPPORTED),
        }
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn cudaGetErrorString(status: Status) -> *const c_char {
    name_of(status).unwrap_or(c"an unknown error").as_ptr()
}
