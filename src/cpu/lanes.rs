//! [`Real`] on SIMD vectors.
//!
//! A vector is 64 bytes at every SIMD level, in as many registers as that takes. Sums therefore
//! add up in the same order everywhere.

use super::memory::{self, VECTOR};
use crate::job::Dtype;
use crate::math::coefficients::Coefficients;
use crate::math::real::{Bits, Real, Single};
use crate::schedule::Schedule;
use fearless_simd::{SimdFloatElement, f32x16, f64x8, prelude::*, u8x64, u32x16};
use std::ops::{Add, BitAnd, BitXor, Div, Mul, Neg, Sub};

/// A type that arithmetic is done in.
pub trait Float: SimdFloatElement + Into<f64> + Send + Sync + 'static {
    type Vector<S: Simd>: SimdFloat<S, Element = Self, ByteVector = u8x64<S>>;
    const DTYPE: Dtype;
    const LANES: usize = VECTOR / size_of::<Self>();

    fn round_from(value: f64) -> Self;
    fn truncate_bits(value: u64) -> Self::Bits;
    /// An integer that sorts as a non-negative float does.
    fn sort_key(&self) -> Self::Bits;
    fn table(schedule: &Schedule) -> &[Coefficients<Self>];
}

macro_rules! float {
    ($float:ty, $vector:ident, $dtype:ident, $table:ident) => {
        impl Float for $float {
            type Vector<S: Simd> = $vector<S>;
            const DTYPE: Dtype = Dtype::$dtype;

            #[inline(always)]
            fn round_from(value: f64) -> Self {
                value as Self
            }
            #[inline(always)]
            fn truncate_bits(value: u64) -> Self::Bits {
                value as Self::Bits
            }
            #[inline(always)]
            fn sort_key(&self) -> Self::Bits {
                self.to_bits()
            }
            fn table(schedule: &Schedule) -> &[Coefficients<Self>] {
                &schedule.$table
            }
        }
    };
}
float!(f32, f32x16, F32, singles);
float!(f64, f64x8, F64, doubles);

#[derive(Clone, Copy)]
pub struct Lanes<S: Simd, F: Float>(pub F::Vector<S>);

#[derive(Clone, Copy)]
pub struct Words<S: Simd, F: Float>(pub <F::Vector<S> as SimdFloat<S>>::Bits);

impl<S: Simd, F: Float> Lanes<S, F> {
    #[inline(always)]
    pub fn splat(simd: S, value: F) -> Self {
        Self(F::Vector::splat(simd, value))
    }

    /// # Safety
    /// `count` elements, at most a vector's, must be readable.
    #[inline(always)]
    pub unsafe fn load(simd: S, from: *const F, count: usize) -> Self {
        // SAFETY: the caller's promise.
        Self(unsafe { memory::load(simd, from.cast(), count * size_of::<F>()) }.bitcast())
    }

    /// # Safety
    /// `count` elements, at most a vector's, must be writable.
    #[inline(always)]
    pub unsafe fn store(self, to: *mut F, count: usize) {
        // SAFETY: the caller's promise.
        unsafe { memory::store(self.0.to_bytes(), to.cast(), count * size_of::<F>()) }
    }

    /// Zeroes the lanes from `count` on.
    #[inline(always)]
    pub fn first(self, count: usize) -> Self {
        let index = Self(F::Vector::from_fn(self.0.token(), |lane| F::from(lane as u8)));
        Self::select(index.lt(self.constant(count as f64)), self, self.constant(0.0))
    }

    /// Adds halves together until one lane is left.
    #[inline(always)]
    pub fn sum(self) -> f64 {
        let mut sum = self.0;
        if F::LANES == 16 {
            sum += sum.slide::<8>(sum);
        }
        sum += sum.slide::<4>(sum);
        sum += sum.slide::<2>(sum);
        (sum[0] + sum[1]).into()
    }
}

macro_rules! operators {
    ($wrapper:ident: $($trait:ident $method:ident),*) => {$(
        impl<S: Simd, F: Float> $trait for $wrapper<S, F> {
            type Output = Self;
            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                Self(self.0.$method(other.0))
            }
        }
    )*};
}
operators!(Lanes: Add add, Sub sub, Mul mul, Div div);
operators!(Words: Add add, Sub sub, BitAnd bitand, BitXor bitxor);
crate::math::real::operators_with_constants!([S: Simd, F: Float] Lanes<S, F>);

impl<S: Simd, F: Float> Neg for Lanes<S, F> {
    type Output = Self;
    #[inline(always)]
    fn neg(self) -> Self {
        Self(-self.0)
    }
}

impl<S: Simd, F: Float> Real for Lanes<S, F> {
    type Mask = <F::Vector<S> as SimdBase<S>>::Mask;
    type Bits = Words<S, F>;
    const DOUBLE: bool = size_of::<F>() == 8;

    #[inline(always)]
    fn constant(self, value: f64) -> Self {
        Self::splat(self.0.token(), F::round_from(value))
    }
    #[inline(always)]
    fn mul_add(self, factor: Self, addend: Self) -> Self {
        #[cfg(target_arch = "x86_64")]
        if self.0.token().level().as_avx2().is_none() {
            return emulated_mul_add(self, factor, addend);
        }
        Self(self.0.mul_add_precise(factor.0, addend.0))
    }
    #[inline(always)]
    fn abs(self) -> Self {
        Self(self.0.abs())
    }
    #[inline(always)]
    fn sqrt(self) -> Self {
        Self(self.0.sqrt())
    }
    #[inline(always)]
    fn lt(self, other: Self) -> Self::Mask {
        self.0.simd_lt(other.0)
    }
    #[inline(always)]
    fn le(self, other: Self) -> Self::Mask {
        self.0.simd_le(other.0)
    }
    #[inline(always)]
    fn select(mask: Self::Mask, if_true: Self, if_false: Self) -> Self {
        Self(mask.select(if_true.0, if_false.0))
    }
    #[inline(always)]
    fn to_bits(self) -> Self::Bits {
        Words(self.0.to_bits())
    }
    #[inline(always)]
    fn from_bits(bits: Self::Bits) -> Self {
        Self(F::Vector::from_bits(bits.0))
    }
    #[inline(always)]
    fn patch<const N: usize>(
        keep: Self::Mask,
        mut usual: [Self; N],
        rare: impl FnOnce() -> [Self; N],
    ) -> [Self; N] {
        if !keep.all_true() {
            unlikely();
            let rare = rare();
            for i in 0..N {
                usual[i] = Self::select(keep, usual[i], rare[i]);
            }
        }
        usual
    }
}

#[cold]
#[inline(always)]
pub fn unlikely() {}

/// Without FMA instructions this is a hundred others, too many to inline at every use.
#[cfg(target_arch = "x86_64")]
#[inline(never)]
fn emulated_mul_add<S: Simd, F: Float>(
    value: Lanes<S, F>,
    factor: Lanes<S, F>,
    addend: Lanes<S, F>,
) -> Lanes<S, F> {
    Lanes(value.0.mul_add_precise(factor.0, addend.0))
}

impl<S: Simd, F: Float> Bits for Words<S, F> {
    #[inline(always)]
    fn constant(self, value: u64) -> Self {
        Self(SimdBase::splat(self.0.token(), F::truncate_bits(value)))
    }
    #[inline(always)]
    fn shift_left(self, count: u32) -> Self {
        Self(self.0 << count)
    }
    #[inline(always)]
    fn shift_right(self, count: u32) -> Self {
        Self(self.0 >> count)
    }
}

impl<S: Simd> Single for Lanes<S, f32> {
    /// x86 multiplies the even words of a vector, so the odd ones take a second turn.
    #[cfg(target_arch = "x86_64")]
    #[inline(always)]
    fn wide_product(word: Self::Bits, factor: u32) -> [Self::Bits; 2] {
        const LOW: u64 = u32::MAX as u64;
        let pairs: fearless_simd::u64x8<S> = word.0.bitcast();
        let (even, odd) = ((pairs & LOW) * u64::from(factor), (pairs >> 32) * u64::from(factor));
        let high: u32x16<S> = ((even >> 32) | (odd & !LOW)).bitcast();
        let low: u32x16<S> = ((even & LOW) | (odd << 32)).bitcast();
        [Words(high), Words(low)]
    }
    #[cfg(not(target_arch = "x86_64"))]
    #[inline(always)]
    fn wide_product(word: Self::Bits, factor: u32) -> [Self::Bits; 2] {
        let (first, second) = word.0.widening_mul(factor);
        let (low, high) = first.bitcast::<u32x16<S>>().deinterleave(second.bitcast::<u32x16<S>>());
        [Words(high), Words(low)]
    }
    #[inline(always)]
    fn from_signed(word: Self::Bits) -> Self {
        Self(word.0.cast_signed().to_float())
    }
}
