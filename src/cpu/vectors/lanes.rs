//! [`Real`] on SIMD vectors.
//!
//! A vector is 64 bytes at every SIMD level, in as many registers as that takes. Sums therefore
//! add up in the same order everywhere.

use super::float::Float;
use super::memory::{self, VECTOR};
use crate::math::real::{Bits, Floor, Real, Single, operators_with_constants};
use fearless_simd::{f64x8, i32x16, prelude::*, u32x16};
use std::ops::{Add, BitAnd, BitXor, Div, Mul, Neg, Sub};

/// `N` vectors that go through each operation together. A polynomial is one long chain of
/// dependent steps, and a processor looks too few instructions ahead to overlap such chains itself.
#[derive(Clone, Copy)]
pub struct Lanes<S: Simd, F: Float, const N: usize = 1>(pub [F::Vector<S>; N]);

#[derive(Clone, Copy)]
pub struct Words<S: Simd, F: Float, const N: usize>(pub [<F::Vector<S> as SimdFloat<S>>::Bits; N]);

/// Whether a vector is one register, which leaves room for several at once.
pub const fn is_one_register<S: Simd>() -> bool {
    S::u8s::LEN == VECTOR
}

/// Whether fused multiply-adds are emulated, which is so slow that no loop is tuned for it.
pub const fn emulates_fma<S: Simd>() -> bool {
    cfg!(target_arch = "x86_64") && S::u8s::LEN == 16
}

/// `array::from_fn`, but certain to be inlined. It has no loop, as even `[value; N]` has: a formula
/// would hold thousands of them, and unrolling those would double the time to compile lipv.
macro_rules! per_vector {
    (in [$($place:literal),*] $index:pat => $value:expr) => {
        $crate::cpu::vectors::lanes::with_length::<_, _, N>([$({
            let $index = const { $place % N };
            $value
        }),*])
    };
    ($index:pat => $value:expr) => {
        if const { N == 1 } {
            per_vector!(in [0] $index => $value)
        } else if const { N == 2 } {
            per_vector!(in [0, 1] $index => $value)
        } else {
            per_vector!(in [0, 1, 2, 3] $index => $value)
        }
    };
}

#[inline(always)]
pub fn with_length<T: Copy, const M: usize, const N: usize>(values: [T; M]) -> [T; N] {
    assert!(const { M == N }, "lanes have 1, 2 or 4 vectors");
    // SAFETY: the two types are the same.
    unsafe { *(&raw const values).cast() }
}

pub(in crate::cpu) use per_vector;

impl<S: Simd, F: Float, const N: usize> Lanes<S, F, N> {
    #[inline(always)]
    pub fn splat(simd: S, value: F) -> Self {
        let vector = F::Vector::splat(simd, value);
        Self(per_vector!(_ => vector))
    }

    /// Reads the first `count` lanes of each vector, and zeroes the rest.
    ///
    /// # Safety
    /// Those elements must be readable.
    #[inline(always)]
    pub unsafe fn load(simd: S, from: *const F, count: usize) -> Self {
        let bytes = count * size_of::<F>();
        // SAFETY: the caller's promise.
        unsafe {
            Self(
                per_vector!(i => memory::load(simd, from.add(i * F::LANES).cast(), bytes).bitcast()),
            )
        }
    }

    /// Writes the first `count` lanes of each vector.
    ///
    /// # Safety
    /// Those elements must be writable.
    #[inline(always)]
    pub unsafe fn store(self, to: *mut F, count: usize) {
        let bytes = count * size_of::<F>();
        // SAFETY: the caller's promise.
        unsafe {
            per_vector!(i => memory::store(self.0[i].to_bytes(), to.add(i * F::LANES).cast(), bytes))
        };
    }

    /// Writes whole vectors in a long loop, past the caches if `uncached`.
    ///
    /// # Safety
    /// As for `store`, and if `uncached` as for [`memory::store_uncached`].
    #[inline(always)]
    pub unsafe fn store_in_bulk(self, to: *mut F, uncached: bool) {
        // SAFETY: the caller's promise.
        unsafe {
            if !uncached {
                memory::prefetch_ahead(to, N);
                return self.store(to, F::LANES);
            }
            per_vector!(i => memory::store_uncached(self.0[i].to_bytes(), to.add(i * F::LANES).cast()));
        }
    }

    #[inline(always)]
    pub fn all(mask: <Self as Real>::Mask) -> bool {
        let mut all = mask[0];
        for &next in &mask[1..] {
            all &= next;
        }
        all.all_true()
    }

    /// Zeroes all but the first `count` lanes, if they do not fill a vector.
    #[inline(always)]
    pub fn zeroed_from(self, count: usize) -> Self {
        if count >= F::LANES {
            return self;
        }
        let simd = self.0[0].token();
        let inside =
            F::Vector::from_fn(simd, |lane| F::from(lane as u8)).simd_lt(F::from(count as u8));
        Self(per_vector!(i => inside.select(self.0[i], F::Vector::splat(simd, F::default()))))
    }

    /// Adds the vectors to `total`, in order.
    #[inline(always)]
    pub fn add_to(self, total: &mut f64x8<S>) {
        for vector in self.0 {
            *total += F::as_doubles(vector);
        }
    }
}

macro_rules! operators {
    ($wrapper:ident: $($trait:ident $method:ident),*) => {$(
        impl<S: Simd, F: Float, const N: usize> $trait for $wrapper<S, F, N> {
            type Output = Self;
            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                Self(per_vector!(i => self.0[i].$method(other.0[i])))
            }
        }
    )*};
}
operators!(Lanes: Add add, Sub sub, Mul mul, Div div);
operators!(Words: Add add, Sub sub, BitAnd bitand, BitXor bitxor);
operators_with_constants!([S: Simd, F: Float, const N: usize] Lanes<S, F, N>);

impl<S: Simd, F: Float, const N: usize> Neg for Lanes<S, F, N> {
    type Output = Self;
    #[inline(always)]
    fn neg(self) -> Self {
        Self(per_vector!(i => -self.0[i]))
    }
}

impl<S: Simd, F: Float, const N: usize> Real for Lanes<S, F, N> {
    type Mask = [<F::Vector<S> as SimdBase<S>>::Mask; N];
    type Bits = Words<S, F, N>;
    const DOUBLE: bool = size_of::<F>() == 8;

    #[inline(always)]
    fn constant(self, value: f64) -> Self {
        Self::splat(self.0[0].token(), F::round_from(value))
    }
    #[inline(always)]
    fn mul_add(self, factor: Self, addend: Self) -> Self {
        if const { emulates_fma::<S>() } {
            return Self(
                per_vector!(i => F::emulated_mul_add(self.0[i], factor.0[i], addend.0[i])),
            );
        }
        Self(per_vector!(i => self.0[i].mul_add_precise(factor.0[i], addend.0[i])))
    }
    #[inline(always)]
    fn abs(self) -> Self {
        Self(per_vector!(i => self.0[i].abs()))
    }
    #[inline(always)]
    fn sqrt(self) -> Self {
        Self(per_vector!(i => self.0[i].sqrt()))
    }
    #[inline(always)]
    fn lt(self, other: Self) -> Self::Mask {
        per_vector!(i => self.0[i].simd_lt(other.0[i]))
    }
    #[inline(always)]
    fn le(self, other: Self) -> Self::Mask {
        per_vector!(i => self.0[i].simd_le(other.0[i]))
    }
    // With the limit first, x86's and Arm's instructions both keep a NaN.
    #[inline(always)]
    fn at_most(self, limit: Self) -> Self {
        Self(per_vector!(i => limit.0[i].min(self.0[i])))
    }
    #[inline(always)]
    fn at_least(self, limit: Self) -> Self {
        Self(per_vector!(i => limit.0[i].max(self.0[i])))
    }
    #[inline(always)]
    fn is_zero(self) -> Self::Mask {
        per_vector!(i => self.0[i].simd_eq(F::default()))
    }
    #[inline(always)]
    fn select(mask: Self::Mask, if_true: Self, if_false: Self) -> Self {
        Self(per_vector!(i => mask[i].select(if_true.0[i], if_false.0[i])))
    }
    #[inline(always)]
    fn to_bits(self) -> Self::Bits {
        Words(per_vector!(i => self.0[i].to_bits()))
    }
    #[inline(always)]
    fn from_bits(bits: Self::Bits) -> Self {
        Self(per_vector!(i => F::Vector::from_bits(bits.0[i])))
    }
    /// It goes by the top 32 bits alone, which compare as integers. That takes fewer instructions than
    /// comparing each vector, and a NaN counts as huge.
    #[inline(always)]
    fn is_clearly_within(self, limit: f64) -> bool {
        let top_bits = self.to_bits().constant(0x7FFF_FFFF << (8 * size_of::<F>() - 32));
        let sizes = self.to_bits() & top_bits;
        let mut largest = sizes.0[0].to_bytes().bitcast::<i32x16<S>>();
        for size in &sizes.0[1..] {
            largest = largest.max(size.to_bytes().bitcast::<i32x16<S>>());
        }
        let limit =
            if Self::DOUBLE { (limit.to_bits() >> 32) as u32 } else { (limit as f32).to_bits() };
        largest.simd_lt(limit as i32).all_true()
    }
    #[inline(always)]
    fn patch<const RESULTS: usize>(
        keep: Self::Mask,
        mut usual: [Self; RESULTS],
        rare: impl FnOnce() -> [Self; RESULTS],
    ) -> [Self; RESULTS] {
        if !Self::all(keep) {
            let rare = rare();
            for i in 0..RESULTS {
                usual[i] = Self::select(keep, usual[i], rare[i]);
            }
        }
        usual
    }
    #[inline(always)]
    fn either<const RESULTS: usize>(
        condition: Self::Mask,
        if_true: impl FnOnce() -> [Self; RESULTS],
        if_false: impl FnOnce() -> [Self; RESULTS],
    ) -> [Self; RESULTS] {
        if condition[0].all_true() { if_true() } else { if_false() }
    }
}

impl<S: Simd, F: Float, const N: usize> Bits for Words<S, F, N> {
    #[inline(always)]
    fn constant(self, value: u64) -> Self {
        let vector = SimdBase::splat(self.0[0].token(), F::truncate_bits(value));
        Self(per_vector!(_ => vector))
    }
    #[inline(always)]
    fn shift_left(self, count: u32) -> Self {
        Self(per_vector!(i => self.0[i] << count))
    }
    #[inline(always)]
    fn shift_right(self, count: u32) -> Self {
        Self(per_vector!(i => self.0[i] >> count))
    }
}

impl<S: Simd, const N: usize> Floor for Lanes<S, f64, N> {
    #[inline(always)]
    fn floor(self) -> Self {
        Self(per_vector!(i => self.0[i].floor()))
    }
}

impl<S: Simd, const N: usize> Single for Lanes<S, f32, N> {
    #[inline(always)]
    fn wide_product(word: Self::Bits, factor: u32) -> [Self::Bits; 2] {
        let products = per_vector!(i => high_and_low(word.0[i], factor));
        [Words(per_vector!(i => products[i].0)), Words(per_vector!(i => products[i].1))]
    }
    #[inline(always)]
    fn from_signed(word: Self::Bits) -> Self {
        Self(per_vector!(i => word.0[i].cast_signed().to_float()))
    }
}

#[inline(always)]
fn high_and_low<S: Simd>(words: u32x16<S>, factor: u32) -> (u32x16<S>, u32x16<S>) {
    if !cfg!(target_arch = "x86_64") {
        let (first, second) = words.widening_mul(factor);
        let (low, high) = first.bitcast::<u32x16<S>>().deinterleave(second.bitcast::<u32x16<S>>());
        return (high, low);
    }
    // x86 multiplies only the even words of a vector, so the odd ones take a second turn.
    let pairs: fearless_simd::u64x8<S> = words.bitcast();
    let even: u32x16<S> = ((pairs & u64::from(u32::MAX)) * u64::from(factor)).bitcast();
    let odd: u32x16<S> = ((pairs >> 32) * u64::from(factor)).bitcast();
    let is_even = u32x16::from_fn(words.simd, |lane| lane as u32 % 2).simd_eq(0);
    let high = is_even.select(even.slide_within_blocks::<1>(even), odd);
    (high, is_even.select(even, odd.slide_within_blocks::<3>(odd)))
}
