//! The simple calls in Fortran 77's convention. The header's preamble states it.

use super::simple::*;
use super::variance::*;
use crate::error::status::lipv_status;
use crate::error::{Refusal, Result, require};
use libc::{c_double, c_float};

/// CALL LIPV_DROUND(V, N, BETA, ABAR, APREV, OUT, INFO) is lipv_learned_variance.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lipv_dround_(
    v: *const c_double,
    n: *const i32,
    beta: *const c_double,
    abar: *const c_double,
    aprev: *const c_double,
    out: *mut c_double,
    info: *mut lipv_status,
) {
    // SAFETY: the caller's pointers.
    unsafe { variance(lipv_learned_variance, v, n, [beta, abar, aprev], out, info) }
}

/// CALL LIPV_DVAR(V, N, BETA, ABAR, APREV, OUT, INFO) is lipv_variance_f64.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lipv_dvar_(
    v: *const c_double,
    n: *const i32,
    beta: *const c_double,
    abar: *const c_double,
    aprev: *const c_double,
    out: *mut c_double,
    info: *mut lipv_status,
) {
    // SAFETY: the caller's pointers.
    unsafe { variance(lipv_variance_f64, v, n, [beta, abar, aprev], out, info) }
}

/// LIPV_SVAR is lipv_variance_f32.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lipv_svar_(
    v: *const c_float,
    n: *const i32,
    beta: *const c_double,
    abar: *const c_double,
    aprev: *const c_double,
    out: *mut c_float,
    info: *mut lipv_status,
) {
    // SAFETY: the caller's pointers.
    unsafe { variance(lipv_variance_f32, v, n, [beta, abar, aprev], out, info) }
}

/// CALL LIPV_DSTEP(EPS, V, X, NOISE, N, ABAR, APREV, CLIP, XPREV, INFO) is lipv_step_f64.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lipv_dstep_(
    eps: *const c_double,
    v: *const c_double,
    x: *const c_double,
    noise: *const c_double,
    n: *const i32,
    abar: *const c_double,
    aprev: *const c_double,
    clip: *const c_double,
    xprev: *mut c_double,
    info: *mut lipv_status,
) {
    // SAFETY: the caller's pointers.
    unsafe {
        report(info, || {
            let [abar, aprev] = [double("ABAR", abar)?, double("APREV", aprev)?];
            Ok(lipv_step_f64(
                eps,
                v,
                x,
                noise,
                count(n)?,
                abar,
                aprev,
                double("CLIP", clip)?,
                xprev,
            ))
        })
    }
}

/// LIPV_SSTEP is lipv_step_f32.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lipv_sstep_(
    eps: *const c_float,
    v: *const c_float,
    x: *const c_float,
    noise: *const c_float,
    n: *const i32,
    abar: *const c_double,
    aprev: *const c_double,
    clip: *const c_double,
    xprev: *mut c_float,
    info: *mut lipv_status,
) {
    // SAFETY: the caller's pointers.
    unsafe {
        report(info, || {
            let [abar, aprev] = [double("ABAR", abar)?, double("APREV", aprev)?];
            Ok(lipv_step_f32(
                eps,
                v,
                x,
                noise,
                count(n)?,
                abar,
                aprev,
                double("CLIP", clip)?,
                xprev,
            ))
        })
    }
}

/// CALL LIPV_DRANDN(SEED, DRAW, N, OUT, INFO) is lipv_normal_f64. A negative SEED or DRAW is
/// converted as C would convert it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lipv_drandn_(
    seed: *const i32,
    draw: *const i32,
    n: *const i32,
    out: *mut c_double,
    info: *mut lipv_status,
) {
    // SAFETY: the caller's pointers.
    unsafe {
        report(info, || {
            Ok(lipv_normal_f64(
                read("SEED", seed)? as u64,
                read("DRAW", draw)? as u64,
                count(n)?,
                out,
            ))
        })
    }
}

/// LIPV_SRANDN is lipv_normal_f32.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lipv_srandn_(
    seed: *const i32,
    draw: *const i32,
    n: *const i32,
    out: *mut c_float,
    info: *mut lipv_status,
) {
    // SAFETY: the caller's pointers.
    unsafe {
        report(info, || {
            Ok(lipv_normal_f32(
                read("SEED", seed)? as u64,
                read("DRAW", draw)? as u64,
                count(n)?,
                out,
            ))
        })
    }
}

unsafe fn variance<F>(
    call: unsafe extern "C" fn(*const F, usize, f64, f64, f64, *mut F) -> lipv_status,
    v: *const F,
    n: *const i32,
    [beta, abar, aprev]: [*const f64; 3],
    out: *mut F,
    info: *mut lipv_status,
) {
    // SAFETY: the caller's pointers.
    unsafe {
        report(info, || {
            let [beta, abar, aprev] =
                [double("BETA", beta)?, double("ABAR", abar)?, double("APREV", aprev)?];
            Ok(call(v, count(n)?, beta, abar, aprev, out))
        })
    }
}

/// With nowhere to put a status, the call is not made.
unsafe fn report(info: *mut lipv_status, call: impl FnOnce() -> Result<lipv_status>) {
    if require_present("INFO", info).is_ok() {
        // SAFETY: the caller's pointer.
        unsafe { info.write_unaligned(call().unwrap_or_else(|Refusal(status)| status)) }
    }
}

/// A COMMON block may misalign a scalar.
unsafe fn read<T>(name: &str, scalar: *const T) -> Result<T> {
    // SAFETY: the caller's pointer.
    require_present(name, scalar).map(|()| unsafe { scalar.read_unaligned() })
}

/// A REAL that zeros follow reads as a subnormal double, which no caller means.
unsafe fn double(name: &str, scalar: *const f64) -> Result<f64> {
    // SAFETY: the caller's pointer.
    let value = unsafe { read(name, scalar) }?;
    // This runs under the host's floating-point settings, so it looks only at the bits.
    require!(
        !(1..1 << 52).contains(&value.to_bits()),
        LIPV_ERROR_RANGE,
        "{} looks like a REAL, but must be DOUBLE PRECISION",
        { name }
    );
    Ok(value)
}

unsafe fn count(n: *const i32) -> Result<usize> {
    // SAFETY: the caller's pointer.
    let n = unsafe { read("N", n) }?;
    require!(n >= 0, LIPV_ERROR_RANGE, "N is {n}, but must not be negative");
    Ok(n as usize)
}

fn require_present<T>(name: &str, pointer: *const T) -> Result {
    require!(!pointer.is_null(), LIPV_ERROR_NULL, "{} is NULL", { name });
    Ok(())
}
