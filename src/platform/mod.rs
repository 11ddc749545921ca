//! What lipv needs of the processor and the operating system.

mod floats;
#[cfg(all(windows, target_env = "gnu"))]
mod mingw;
#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod system;

pub use floats::with_default_floats;
pub use system::*;

/// Twice what the deepest call needs.
const STACK_BYTES: usize = 256 << 10;

/// What a new thread does. Each system wraps these two in functions of its own convention.
pub trait Thread {
    fn run(number: usize) -> !;
}

/// What becomes of a thread's value when the thread ends.
pub trait Release {
    /// # Safety
    /// The value must be one that was set for the key.
    unsafe fn release(value: *const std::ffi::c_void);
}

#[cfg(not(any(target_arch = "x86_64", all(unix, target_arch = "aarch64"))))]
compile_error!("lipv supports x86-64, and 64-bit Arm on Unix");
