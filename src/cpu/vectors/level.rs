//! Which SIMD instructions to use.

use fearless_simd::{Level, Simd};
use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

/// Its numbers are those of LIPV_SIMD_*.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum SimdLevel {
    /// SSE2 on x86-64, and NEON on 64-bit Arm.
    Baseline = 1,
    Avx2,
    Avx512,
}

/// A [`SimdLevel`] that this processor has, or 0 before the first look.
static IN_USE: AtomicU8 = AtomicU8::new(0);

pub fn best() -> SimdLevel {
    match Level::new() {
        #[cfg(target_arch = "x86_64")]
        Level::Avx512(_) => SimdLevel::Avx512,
        #[cfg(target_arch = "x86_64")]
        Level::Avx2(_) => SimdLevel::Avx2,
        _ => SimdLevel::Baseline,
    }
}

/// Returns false, and changes nothing, if the processor lacks `level`.
pub fn set(level: SimdLevel) -> bool {
    let available = level <= best();
    if available {
        IN_USE.store(level as u8, Relaxed);
    }
    available
}

#[inline(always)]
pub fn current() -> SimdLevel {
    match IN_USE.load(Relaxed) {
        3 => SimdLevel::Avx512,
        2 => SimdLevel::Avx2,
        1 => SimdLevel::Baseline,
        _ => {
            std::hint::cold_path();
            set(best());
            best()
        }
    }
}

/// Roughly how many times as long work takes as with AVX-512.
#[inline(always)]
pub fn slowness() -> usize {
    match current() {
        SimdLevel::Avx512 => 1,
        SimdLevel::Baseline if cfg!(target_arch = "x86_64") => 16,
        _ => 2,
    }
}

/// Runs `work` as a function with the level's instructions.
#[inline(always)]
pub fn with_instructions<S: Simd, T>(simd: S, work: impl FnOnce() -> T) -> T {
    #[repr(align(64))]
    struct Line(#[allow(dead_code)] MaybeUninit<u8>);

    simd.vectorize(
        #[inline(always)]
        move || {
            // The compiler would spill vectors to a stack that is aligned to only 16 bytes. In one
            // process out of several, a spill then straddles two pages and doubles a loop's time.
            std::hint::black_box(&mut Line(MaybeUninit::uninit()));
            work()
        },
    )
}

/// Compiles `$body` for each level, with `$simd` as its token, and runs the one in use.
macro_rules! with_simd {
    ($simd:ident => $body:expr) => {
        with_simd!(without_its_instructions $simd => $crate::cpu::vectors::level::with_instructions(
            $simd,
            #[inline(always)]
            move || $body,
        ))
    };
    // For a body that only chooses, and calls `with_instructions` itself.
    (without_its_instructions $simd:ident => $body:expr) => {{
        macro_rules! run_with {
            ($token:expr) => {{
                let $simd = $token;
                $body
            }};
        }
        #[allow(unused_unsafe)]
        let result = cfg_select! {
            target_arch = "x86_64" => {{
                use fearless_simd::x86::{Avx2, Avx512, Sse2};
                use $crate::cpu::vectors::level::{SimdLevel, current};
                match current() {
                    // SAFETY: `current` gives only a level that this processor has.
                    SimdLevel::Avx512 => run_with!(unsafe { Avx512::assume_supported() }),
                    // SAFETY: as above.
                    SimdLevel::Avx2 => run_with!(unsafe { Avx2::assume_supported() }),
                    // SAFETY: every x86-64 has SSE2.
                    SimdLevel::Baseline => run_with!(unsafe { Sse2::assume_supported() }),
                }
            }}
            // SAFETY: every 64-bit Arm that Rust targets with an operating system has NEON.
            _ => run_with!(unsafe { fearless_simd::aarch64::Neon::assume_supported() }),
        };
        result
    }};
}

pub(in crate::cpu) use with_simd;
