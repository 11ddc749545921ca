//! Fused multiply-adds on an x86 that has none.

use fearless_simd::{f32x16, prelude::*, u32x16};

/// This is too many instructions to inline at every use.
#[inline(never)]
pub fn for_any_values<S: Simd, V: SimdFloat<S>>(a: V, b: V, c: V) -> V {
    a.mul_add_precise(b, c)
}

/// A product of floats is exact as a double, so only the sum is rounded twice. That can matter only
/// if the double is midway between two floats, or if the result is subnormal. Looking for both in
/// a whole vector at once takes half the time of the general way.
#[inline(always)]
pub fn through_doubles<S: Simd>(a: f32x16<S>, b: f32x16<S>, c: f32x16<S>) -> f32x16<S> {
    let (wide_a, wide_b, wide_c) = (a.widen(), b.widen(), c.widen());
    let (low, high) = (wide_a.0 * wide_b.0 + wide_c.0, wide_a.1 * wide_b.1 + wide_c.1);
    let rounded = low.narrow(high);
    // A double has 29 more bits than a float.
    let extra_bits = low.bitcast::<u32x16<S>>().unzip_low(high.bitcast::<u32x16<S>>()) << 3;
    if (extra_bits.simd_eq(1 << 31) | rounded.abs().simd_le(f32::MIN_POSITIVE)).any_true() {
        return for_any_values(a, b, c);
    }
    rounded
}
