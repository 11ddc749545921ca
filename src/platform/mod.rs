//! What lipv needs of the processor and the operating system.

mod floats;
#[cfg(all(windows, target_env = "gnu"))]
mod mingw;
#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod system;
mod thread;

pub use floats::with_default_floats;
pub use system::*;
pub use thread::{Release, Thread};

#[cfg(not(any(target_arch = "x86_64", all(unix, target_arch = "aarch64"))))]
compile_error!("lipv supports x86-64, and 64-bit Arm on Unix");
