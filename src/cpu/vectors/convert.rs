//! Between a tensor's type and the arithmetic type.

use super::float::Float;
use super::level::with_simd;
use crate::job::Dtype;
use fearless_simd::Simd;
use half::{bf16, f16};
#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;
use std::slice::from_raw_parts;

/// Half types widen to f32, and f32 (generated noise) widens to f64.
///
/// # Safety
/// Both arrays must have `count` elements, and be apart.
pub unsafe fn widen<F: Float>(dtype: Dtype, from: *const u8, to: *mut F, count: usize) {
    // SAFETY: the caller's promise.
    unsafe {
        with_simd!(simd => {
            match dtype {
                Dtype::F16 => from_f16(simd, from.cast(), to.cast(), count),
                Dtype::Bf16 => convert_each(from.cast(), to.cast(), count, |bits: u16| u32::from(bits) << 16),
                _ => convert_each(from.cast(), to.cast(), count, |single: f32| f64::from(single)),
            }
        })
    }
}

/// Rounds f32 to a half type, to nearest even.
///
/// # Safety
/// Both arrays must have `count` elements, and be apart.
pub unsafe fn narrow(dtype: Dtype, from: *const f32, to: *mut u8, count: usize) {
    // SAFETY: the caller's promise.
    unsafe {
        with_simd!(simd => {
            match dtype {
                Dtype::F16 => to_f16(simd, from, to.cast(), count),
                _ => convert_each(from, to.cast(), count, bf16::from_f32),
            }
        })
    }
}

/// A loop that the compiler vectorises.
#[inline(always)]
unsafe fn convert_each<A: Copy, B>(
    from: *const A,
    to: *mut B,
    count: usize,
    convert: impl Fn(A) -> B,
) {
    // SAFETY: the promise made to `widen` or `narrow`.
    unsafe {
        let to = std::slice::from_raw_parts_mut(to.cast::<std::mem::MaybeUninit<B>>(), count);
        for (to, &from) in to.iter_mut().zip(from_raw_parts(from, count)) {
            to.write(convert(from));
        }
    }
}

#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), allow(unused_variables, unused_mut))]
unsafe fn from_f16<S: Simd>(simd: S, from: *const f16, to: *mut f32, count: usize) {
    let mut done = 0;
    // SAFETY: the promise made to `widen`, with instructions that `simd` proves are there.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        while simd.level().as_avx2().is_some() && done + 8 <= count {
            _mm256_storeu_ps(to.add(done), _mm256_cvtph_ps(_mm_loadu_si128(from.add(done).cast())));
            done += 8;
        }
        convert_each(from.add(done), to.add(done), count - done, f16::to_f32);
    }
}

#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), allow(unused_variables, unused_mut))]
unsafe fn to_f16<S: Simd>(simd: S, from: *const f32, to: *mut f16, count: usize) {
    let mut done = 0;
    // SAFETY: the promise made to `narrow`, with instructions that `simd` proves are there.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        while simd.level().as_avx2().is_some() && done + 8 <= count {
            let narrow =
                _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(_mm256_loadu_ps(from.add(done)));
            _mm_storeu_si128(to.add(done).cast(), narrow);
            done += 8;
        }
        convert_each(from.add(done), to.add(done), count - done, f16::from_f32);
    }
}
