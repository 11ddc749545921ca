//! What MinGW's maths library needs before its results can be trusted.

use std::arch::{asm, global_asm};

// Its `fma` and `fmaf` round twice, so these take their place in the link. With `no_mangle`, the DLL
// would export them.
global_asm!(".globl fma, fmaf", "fma: jmp {}", "fmaf: jmp {}", sym fma, sym fmaf);

extern "C" fn fma(a: f64, b: f64, c: f64) -> f64 {
    libm::fma(a, b, c)
}

extern "C" fn fmaf(a: f32, b: f32, c: f32) -> f32 {
    libm::fmaf(a, b, c)
}

/// Its `exp`, `log` and others run on the x87 unit and need all 64 bits, but Windows starts a thread
/// with 53. This holds the host's control word.
pub struct X87Defaults(u16);

impl X87Defaults {
    pub fn enter() -> Self {
        let mut words = [0u16, 0x37F];
        // SAFETY: only the C library uses the x87 unit, and these are the settings that it expects.
        unsafe {
            asm!("fnstcw [{0}]", "fldcw [{0} + 2]", in(reg) &raw mut words, options(nostack))
        };
        Self(words[0])
    }
}

impl Drop for X87Defaults {
    fn drop(&mut self) {
        // SAFETY: this is the host's word. A flag left raised would trap if the host has unmasked it.
        unsafe { asm!("fnclex", "fldcw [{}]", in(reg) &self.0, options(nostack)) };
    }
}
