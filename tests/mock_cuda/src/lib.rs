//! A stand-in for libcuda.so.1 with two devices, which runs kernels by interpreting their PTX.
//!
//! It is as unforgiving as CUDA's rules allow:
//! - Work waits on its stream until the host waits for it. `cuMemFree_v2` and `cuEventQuery` do
//!   not wait.
//! - Fresh memory and registers hold garbage, and the host cannot read a device address.
//! - An unknown instruction fails the module's load. A bad access, a shared-memory hazard or a
//!   deadlock fails every later wait in the kernel's context. Each prints its cause on stderr.
//!
//! It leaves operand types to ptxas. Blocks run one at a time, so it sees no race in global memory.
//!
//! | Variable | Effect |
//! |---|---|
//! | `MOCK_CAPABILITY` | The devices' compute capability. The default is 90. |
//! | `MOCK_NO_POOLS` | If it is set, the devices have no memory pools. |
//! | `MOCK_PTX` | A folder in which each module's text is saved. |
//! | `MOCK_DELETE` | Statements that contain this text are left out of each kernel. |
//!
//! The hooks for tests are exported functions:
//! - `size_t mock_launches(uint32_t (*out)[4], size_t capacity)`
//!   Counts and clears this thread's launches. The first `capacity` are written as grid x, grid y,
//!   block x and block y.
//! - `CUresult mock_skip_kernels(bool)`
//!   This thread's launches are checked and listed, but not run.
//! - `CUresult mock_hold(int device, bool)`
//!   `cuModuleLoadDataEx` and `cuMemAlloc_v2` on the device block until it is released.
//! - `size_t mock_held_calls(void)`
//!   Counts the calls that are blocked now.
//! - `size_t mock_live_allocations(void)`
//!   Counts allocations. Stream-ordered ones come and go as their stream runs.
//! - `CUresult mock_green_stream(int device, CUstream *)`
//!   Makes a stream in a new green context.

// The exports have the names and the contracts of cuda.h and cuda_runtime_api.h.
#![allow(non_snake_case, clippy::missing_safety_doc)]

pub mod driver;
pub mod memory;
pub mod ptx;
mod runtime;
