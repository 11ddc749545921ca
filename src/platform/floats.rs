//! Runs work under the default floating-point settings, whatever the host's are.
//!
//! Rust code is undefined under any others. So one `asm!` block switches to the defaults, calls
//! the work and switches back, and nothing outside it does floating-point arithmetic.

use std::arch::asm;
use std::hint::cold_path;

/// `work` must not unwind.
#[inline(always)]
pub fn with_default_floats<W: FnMut() -> i32>(mut work: W) -> i32 {
    /// Never inlined, so that none of its arithmetic can move ahead of the switch.
    #[cfg(target_arch = "x86_64")]
    #[inline(never)]
    extern "sysv64" fn call<W: FnMut() -> i32>(work: &mut W) -> i32 {
        #[cfg(all(windows, target_env = "gnu"))]
        let _defaults = super::mingw::X87Defaults::enter();
        work()
    }
    #[cfg(target_arch = "aarch64")]
    #[inline(never)]
    extern "C" fn call<W: FnMut() -> i32>(work: &mut W) -> i32 {
        work()
    }

    let status: i32;
    #[cfg(target_arch = "x86_64")]
    // SAFETY: the blocks follow `call`'s convention and leave MXCSR as they found it.
    unsafe {
        const DEFAULT: u32 = 0x1F80;
        const STICKY_FLAGS: u32 = 0x3F;
        let mut saved = [0, DEFAULT];
        asm!("stmxcsr [{}]", in(reg) &raw mut saved, options(nostack, preserves_flags));
        if saved[0] & !STICKY_FLAGS == DEFAULT {
            return call(&mut work);
        }
        cold_path();
        asm!(
            "ldmxcsr [r12 + 4]",
            "call {call}",
            "ldmxcsr [r12]",
            call = sym call::<W>,
            in("r12") &raw const saved,
            in("rdi") &raw mut work,
            lateout("eax") status,
            clobber_abi("sysv64"),
        );
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: the blocks follow the C calling convention and leave FPCR as they found it.
    unsafe {
        let saved: u64;
        asm!("mrs {}, fpcr", out(reg) saved, options(nomem, nostack, preserves_flags));
        if saved == 0 {
            return call(&mut work);
        }
        cold_path();
        asm!(
            "msr fpcr, xzr",
            "bl {call}",
            "msr fpcr, x20",
            call = sym call::<W>,
            in("x20") saved,
            in("x0") &raw mut work,
            lateout("x0") status,
            clobber_abi("C"),
        );
    }
    status
}
