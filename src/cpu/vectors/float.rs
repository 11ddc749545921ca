//! The two types that arithmetic is done in.

use super::{fma, memory::VECTOR};
use crate::job::{Checked, Dtype};
use crate::math::coefficients::Coefficients;
use fearless_simd::{SimdFloatElement, f32x16, f64x8, prelude::*, u8x64};

pub trait Float: SimdFloatElement + Into<f64> + Send + Sync + 'static {
    type Vector<S: Simd>: SimdFloat<S, Element = Self, ByteVector = u8x64<S>>;
    const DTYPE: Dtype;
    const LANES: usize = VECTOR / size_of::<Self>();

    fn round_from(value: f64) -> Self;
    fn truncate_bits(value: u64) -> Self::Bits;
    /// An integer that sorts as a non-negative float does.
    fn sort_key(&self) -> Self::Bits;
    fn table(job: Checked<'_>) -> &[Coefficients<Self>];
    /// Eight doubles with the same sum.
    fn as_doubles<S: Simd>(vector: Self::Vector<S>) -> f64x8<S>;
    /// `a * b + c` rounded once, on a processor that has no instruction for it.
    fn emulated_mul_add<S: Simd>(
        a: Self::Vector<S>,
        b: Self::Vector<S>,
        c: Self::Vector<S>,
    ) -> Self::Vector<S>;
}

macro_rules! float {
    ($float:ty, $vector:ident, $dtype:ident, $table:ident, $mul_add:ident, |$value:ident| $as_doubles:expr) => {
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
            #[inline(always)]
            fn table(job: Checked<'_>) -> &[Coefficients<Self>] {
                job.steps().as_ref().map_or(&job.lone_step().$table, |steps| &steps.table.$table)
            }
            #[inline(always)]
            fn as_doubles<S: Simd>($value: Self::Vector<S>) -> f64x8<S> {
                $as_doubles
            }
            #[inline(always)]
            fn emulated_mul_add<S: Simd>(
                a: $vector<S>,
                b: $vector<S>,
                c: $vector<S>,
            ) -> $vector<S> {
                fma::$mul_add(a, b, c)
            }
        }
    };
}
float!(f32, f32x16, F32, singles, through_doubles, |vector| vector.widen().0 + vector.widen().1);
float!(f64, f64x8, F64, doubles, for_any_values, |vector| vector);
