//! Messages, the version, threads and the SIMD level.

use super::guard::guard;
use crate::cpu::threads::{self, MOST_THREADS};
use crate::cpu::vectors::level::{self, SimdLevel};
use crate::error::status::*;
use crate::error::{message, refuse, require};
use crate::job::constants::*;
use libc::c_char;

/// What takes a lock or allocates on first use is done when the library loads. Later a forked child
/// might find the lock held, or the heap might be full.
#[used]
#[cfg_attr(target_vendor = "apple", unsafe(link_section = "__DATA,__mod_init_func"))]
#[cfg_attr(windows, unsafe(link_section = ".CRT$XCU"))]
#[cfg_attr(all(unix, not(target_vendor = "apple")), unsafe(link_section = ".init_array"))]
static ON_LOAD: extern "C" fn() = {
    extern "C" fn prepare() {
        crate::platform::stay_loaded();
        level::current();
        message::get();
        threads::prepare();
    }
    prepare
};

/// Returns the version, such as "1.2.3", as static text.
#[unsafe(no_mangle)]
pub extern "C" fn lipv_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

/// Returns what a status means, as static text. Any integer may be passed.
#[unsafe(no_mangle)]
pub extern "C" fn lipv_status_string(status: lipv_status) -> *const c_char {
    let text = match status {
        LIPV_OK => c"success",
        LIPV_ERROR_NULL => c"a required pointer is NULL",
        LIPV_ERROR_RANGE => c"a number is out of range",
        LIPV_ERROR_SWAPPED => c"alpha_bar_t and alpha_bar_prev look swapped",
        LIPV_ERROR_FIRST_STEP => c"a chain's lowest timestep needs a schedule",
        LIPV_ERROR_OVERLAP => c"buffers overlap",
        LIPV_ERROR_ALIGNMENT => c"a buffer is misaligned",
        LIPV_ERROR_TOO_LARGE => c"a size is too large",
        LIPV_ERROR_ENUM => c"an enumeration has an unknown value",
        LIPV_ERROR_STRUCT_SIZE => c"a struct has the wrong size, or was not initialised",
        LIPV_ERROR_CONFLICT => c"options contradict each other",
        LIPV_ERROR_MISSING => c"a required choice is missing",
        LIPV_ERROR_SPACING => c"the spacing is malformed or impossible",
        LIPV_ERROR_TIMESTEP => c"the timestep is not in the schedule",
        LIPV_ERROR_ZERO_SNR => c"epsilon prediction at zero SNR",
        LIPV_ERROR_MEMORY => c"out of memory",
        LIPV_ERROR_UNSUPPORTED => c"this processor or GPU lacks what was asked for",
        LIPV_ERROR_NO_CUDA => c"no usable CUDA driver or GPU",
        LIPV_ERROR_CUDA => c"the CUDA driver reported an error",
        LIPV_ERROR_DEVICE_POINTER => c"a buffer is not on the GPU",
        LIPV_ERROR_INTERNAL => c"internal error",
        _ => c"unknown status",
    };
    text.as_ptr()
}

/// Returns the reason for this thread's last refused call, or "" if there has been none. A success
/// does not clear it. The text belongs to the thread, and its next refusal replaces it. Up to 4,096
/// living threads can each hold one.
#[unsafe(no_mangle)]
pub extern "C" fn lipv_last_error() -> *const c_char {
    message::get()
}

/// Limits the threads of every call, the caller's included, for the whole process.
///
/// n is from 0 to 1024. With 1, no thread is ever started. 0 restores the default, which is the
/// environment variable LIPV_NUM_THREADS if that is set. Otherwise it is the number of cores that
/// the caller may use, but no more than OMP_NUM_THREADS.
///
/// A call wakes lipv's threads only if it has about 100 microseconds of work or more. It uses the
/// host's (see lipv_batch) from about 10.
#[unsafe(no_mangle)]
pub extern "C" fn lipv_set_num_threads(n: i32) -> lipv_status {
    guard(move || {
        require!(
            (0..=MOST_THREADS as i32).contains(&n),
            LIPV_ERROR_RANGE,
            "the number of threads is {n}, but must be from 1 to {MOST_THREADS}, or 0 for the default"
        );
        threads::set_limit(n as usize);
        Ok(())
    })
}

/// Returns the most threads that a call uses, unless its batch gives a number.
#[unsafe(no_mangle)]
pub extern "C" fn lipv_num_threads() -> i32 {
    threads::count() as i32
}

/// Sets the SIMD level, one of LIPV_SIMD_*, for the whole process. Results do not depend on it.
/// A level that the processor lacks is refused with LIPV_ERROR_UNSUPPORTED.
#[unsafe(no_mangle)]
pub extern "C" fn lipv_set_simd_level(level: i32) -> lipv_status {
    guard(move || {
        let (level, name) = match level {
            LIPV_SIMD_BEST => (level::best(), "best"),
            LIPV_SIMD_BASELINE => (SimdLevel::Baseline, "baseline"),
            LIPV_SIMD_AVX2 => (SimdLevel::Avx2, "AVX2"),
            LIPV_SIMD_AVX512 => (SimdLevel::Avx512, "AVX-512"),
            _ => refuse!(LIPV_ERROR_ENUM, "level is {level}, which is none of LIPV_SIMD_*"),
        };
        require!(
            level::set(level),
            LIPV_ERROR_UNSUPPORTED,
            "this processor lacks the {name} level"
        );
        Ok(())
    })
}

/// Returns the SIMD level in use: LIPV_SIMD_BASELINE, LIPV_SIMD_AVX2 or LIPV_SIMD_AVX512.
#[unsafe(no_mangle)]
pub extern "C" fn lipv_simd_level() -> i32 {
    level::current() as i32
}
