//! What lipv needs of the processor and the operating system.

mod floats;
#[cfg(all(windows, target_env = "gnu"))]
mod mingw;
mod thread;

pub use floats::with_default_floats;
pub use thread::{Release, Thread};

cfg_select! {
    all(unix, any(target_arch = "x86_64", target_arch = "aarch64")) => {
        mod unix;
        pub use unix::*;
    }
    all(windows, target_arch = "x86_64") => {
        mod windows;
        pub use windows::*;
    }
    _ => {
        compile_error!("lipv supports x86-64, and 64-bit Arm on Unix");
    }
}
