//! The arithmetic that a back end supplies.
//!
//! Every operation is IEEE's, rounded to nearest and never fused behind our back, so a formula
//! gives the same bits on every back end.

use std::ops::{Add, BitAnd, BitXor, Div, Mul, Neg, Sub};

/// Some number of floats, worked on side by side.
pub trait Real:
    Copy
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
    + Neg<Output = Self>
    + Add<f64, Output = Self>
    + Sub<f64, Output = Self>
    + Mul<f64, Output = Self>
{
    type Mask: Copy;
    type Bits: Bits;

    /// Whether the lanes are f64 rather than f32.
    const DOUBLE: bool;
    const FRACTION_BITS: u32 = if Self::DOUBLE { 52 } else { 23 };
    const EXPONENT_BIAS: f64 = if Self::DOUBLE { 1023.0 } else { 127.0 };
    const LARGEST: f64 = if Self::DOUBLE { f64::MAX } else { f32::MAX as f64 };
    /// Adding this rounds a small number to an integer, and leaves that integer in the low bits.
    const ROUNDER: f64 = (3u64 << (Self::FRACTION_BITS - 1)) as f64;

    /// `value` in every lane. `self` only says which back end it belongs to.
    fn constant(self, value: f64) -> Self;
    /// `self * factor + addend`, rounded once.
    fn mul_add(self, factor: Self, addend: Self) -> Self;
    fn abs(self) -> Self;
    fn sqrt(self) -> Self;
    fn lt(self, other: Self) -> Self::Mask;
    fn le(self, other: Self) -> Self::Mask;
    fn is_zero(self) -> Self::Mask;
    fn select(mask: Self::Mask, if_true: Self, if_false: Self) -> Self;
    fn to_bits(self) -> Self::Bits;
    fn from_bits(bits: Self::Bits) -> Self;

    /// `usual` in the lanes of `keep` and `rare` in the others. It runs only if a lane needs it.
    fn patch<const N: usize>(
        keep: Self::Mask,
        usual: [Self; N],
        rare: impl FnOnce() -> [Self; N],
    ) -> [Self; N];

    /// A choice that is the same for all of a sample's elements.
    fn either<const N: usize>(
        condition: Self::Mask,
        if_true: impl FnOnce() -> [Self; N],
        if_false: impl FnOnce() -> [Self; N],
    ) -> [Self; N];

    /// True only if the size of every lane is below `limit`. It lets a formula skip a `patch`, whose
    /// mask would take up registers. A back end need not look.
    #[inline(always)]
    fn is_clearly_within(self, _limit: f64) -> bool {
        false
    }

    /// A NaN stays a NaN.
    #[inline(always)]
    fn at_most(self, limit: Self) -> Self {
        Self::select(limit.lt(self), limit, self)
    }

    /// A NaN stays a NaN.
    #[inline(always)]
    fn at_least(self, limit: Self) -> Self {
        Self::select(self.lt(limit), limit, self)
    }

    /// Clamps to `[-limit, limit]`.
    #[inline(always)]
    fn within(self, limit: Self) -> Self {
        self.at_least(-limit).at_most(limit)
    }

    /// The product, which is 0 where `self` is, even against an overflow or a NaN.
    #[inline(always)]
    fn scales(self, value: Self) -> Self {
        Self::select(self.is_zero(), self.constant(0.0), self * value)
    }

    /// The polynomial with these coefficients, lowest power first, each times `scale`.
    #[inline(always)]
    fn scaled_polynomial(self, coefficients: &[f64], scale: Self) -> Self {
        // The processor overlaps a short chain with the next vector's work.
        if coefficients.len() < 10 {
            return horner(self, coefficients, 1, scale);
        }
        // Even and odd powers apart, which halves the chain of dependent steps.
        let square = self * self;
        horner(square, &coefficients[1..], 2, scale)
            .mul_add(self, horner(square, coefficients, 2, scale))
    }

    #[inline(always)]
    fn polynomial(self, coefficients: &[f64]) -> Self {
        self.scaled_polynomial(coefficients, self.constant(1.0))
    }
}

/// Horner's rule on every `stride`th coefficient.
#[inline(always)]
fn horner<R: Real>(x: R, coefficients: &[f64], stride: usize, scale: R) -> R {
    let mut index = (coefficients.len() - 1) / stride * stride;
    let mut sum = scale * coefficients[index];
    while index > 0 {
        index -= stride;
        sum = sum.mul_add(x, scale * coefficients[index]);
    }
    sum
}

/// Wrapping unsigned integers as wide as the floats.
pub trait Bits:
    Copy + Add<Output = Self> + Sub<Output = Self> + BitAnd<Output = Self> + BitXor<Output = Self>
{
    fn constant(self, value: u64) -> Self;
    fn shift_left(self, count: u32) -> Self;
    fn shift_right(self, count: u32) -> Self;
}

/// What the rounded result needs besides.
pub trait Floor: Real {
    fn floor(self) -> Self;
}

/// What the noise generator needs of f32 lanes besides.
pub trait Single: Real {
    /// The high and the low word of the product.
    fn wide_product(word: Self::Bits, factor: u32) -> [Self::Bits; 2];
    fn from_signed(word: Self::Bits) -> Self;
}

/// Lets a formula write `x * 0.5`.
macro_rules! operators_with_constants {
    ([$($generics:tt)*] $real:ty) => {
        $crate::math::real::operators_with_constants!([$($generics)*] $real, Add add);
        $crate::math::real::operators_with_constants!([$($generics)*] $real, Sub sub);
        $crate::math::real::operators_with_constants!([$($generics)*] $real, Mul mul);
    };
    ([$($generics:tt)*] $real:ty, $trait:ident $method:ident) => {
        impl<$($generics)*> std::ops::$trait<f64> for $real {
            type Output = Self;
            #[inline(always)]
            fn $method(self, value: f64) -> Self {
                std::ops::$trait::$method(self, Real::constant(self, value))
            }
        }
    };
}

pub(crate) use operators_with_constants;
