//! Loads and stores of 64 bytes, or of fewer without touching the rest.

use fearless_simd::{prelude::*, u8x64};
#[cfg(target_arch = "x86_64")]
use std::{arch::x86_64::*, mem::transmute};

pub const VECTOR: usize = 64;

/// Reads `bytes` bytes, from 1 to [`VECTOR`], and zeroes the rest.
///
/// # Safety
/// Those bytes must be readable.
#[inline(always)]
pub unsafe fn load<S: Simd>(simd: S, from: *const u8, bytes: usize) -> u8x64<S> {
    // SAFETY: each path reads only `bytes` bytes, with instructions that `simd` proves are there.
    unsafe {
        if bytes == VECTOR {
            return u8x64::load_array(simd, from.cast::<[u8; VECTOR]>().read());
        }
        #[cfg(target_arch = "x86_64")]
        if simd.level().as_avx512().is_some() {
            let loaded = _mm512_maskz_loadu_epi8((1 << bytes) - 1, from.cast());
            return u8x64::load_array(simd, transmute::<__m512i, [u8; VECTOR]>(loaded));
        } else if simd.level().as_avx2().is_some() && bytes.is_multiple_of(4) {
            let [low, high] = word_masks(bytes);
            let low = _mm256_maskload_epi32(from.cast(), low);
            let high = _mm256_maskload_epi32(from.wrapping_add(32).cast(), high);
            return u8x64::load_array(simd, transmute::<[__m256i; 2], [u8; VECTOR]>([low, high]));
        }
        let mut padded = [0; VECTOR];
        from.copy_to_nonoverlapping(padded.as_mut_ptr(), bytes);
        u8x64::load_array(simd, padded)
    }
}

/// Writes the first `bytes` bytes, from 1 to [`VECTOR`].
///
/// # Safety
/// Those bytes must be writable.
#[inline(always)]
pub unsafe fn store<S: Simd>(value: u8x64<S>, to: *mut u8, bytes: usize) {
    let array = value.to_array();
    // SAFETY: each path writes only `bytes` bytes, with instructions that `value` proves are there.
    unsafe {
        if bytes == VECTOR {
            return to.cast::<[u8; VECTOR]>().write(array);
        }
        #[cfg(target_arch = "x86_64")]
        if value.simd.level().as_avx512().is_some() {
            let whole = transmute::<[u8; VECTOR], __m512i>(array);
            return _mm512_mask_storeu_epi8(to.cast(), (1 << bytes) - 1, whole);
        } else if value.simd.level().as_avx2().is_some() && bytes.is_multiple_of(4) {
            let [low, high] = transmute::<[u8; VECTOR], [__m256i; 2]>(array);
            let masks = word_masks(bytes);
            _mm256_maskstore_epi32(to.cast(), masks[0], low);
            return _mm256_maskstore_epi32(to.wrapping_add(32).cast(), masks[1], high);
        }
        to.copy_from_nonoverlapping(array.as_ptr(), bytes);
    }
}

#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn word_masks(bytes: usize) -> [__m256i; 2] {
    static ONES_THEN_ZEROS: [[u8; VECTOR]; 2] = [[0xFF; VECTOR], [0; VECTOR]];
    let window = &ONES_THEN_ZEROS.as_flattened()[VECTOR - bytes..][..VECTOR];
    // SAFETY: the window is as long as two vectors.
    unsafe { window.as_ptr().cast::<[__m256i; 2]>().read_unaligned() }
}

/// A call that touches this much overflows the caches, so its output may as well go past them. That
/// saves up to 30% of its time.
pub const UNCACHED_BYTES: usize = 32 << 20;

/// Writes past the caches, which saves reading the line first.
///
/// # Safety
/// `to` must be writable and aligned to [`VECTOR`], and [`finish_uncached_stores`] must follow.
#[inline(always)]
pub unsafe fn store_uncached<S: Simd>(value: u8x64<S>, to: *mut u8) {
    // SAFETY: the caller's promise, with instructions that `value` proves are there.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        if value.simd.level().as_avx512().is_some() {
            let whole = transmute::<[u8; VECTOR], __m512i>(value.to_array());
            return _mm512_stream_si512(to.cast(), whole);
        } else if value.simd.level().as_avx2().is_some() {
            let [low, high] = transmute::<[u8; VECTOR], [__m256i; 2]>(value.to_array());
            _mm256_stream_si256(to.cast(), low);
            return _mm256_stream_si256(to.add(32).cast(), high);
        }
        store(value, to, VECTOR);
    }
}

pub fn finish_uncached_stores() {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 has this instruction.
    unsafe {
        _mm_sfence()
    }
}

/// Asks for the `vectors` vectors that a loop now at `address` will reach in a kilobyte. A
/// processor's own prefetcher stops at each page's end, and this cannot fault.
#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), allow(unused_variables))]
pub fn prefetch_ahead<F>(address: *const F, vectors: usize) {
    #[cfg(target_arch = "x86_64")]
    for vector in 0..vectors {
        // SAFETY: every x86-64 has this instruction.
        unsafe {
            _mm_prefetch::<_MM_HINT_T0>(address.cast::<i8>().wrapping_add(1024 + vector * VECTOR))
        }
    }
}
