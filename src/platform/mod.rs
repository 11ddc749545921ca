//! What lipv needs of the processor and the operating system.

mod floats;
mod unix;

pub use floats::with_default_floats;
pub use unix::*;

#[cfg(not(all(unix, any(target_arch = "x86_64", target_arch = "aarch64"))))]
compile_error!("lipv supports x86-64 and 64-bit Arm on Unix");
