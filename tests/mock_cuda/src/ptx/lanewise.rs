//! Makes a function of numbers into an operation on a warp's registers.

use super::{Lanes, Mask, Register, WARP, lanes_of};
use std::cell::Cell;

/// A type that a register can hold.
pub trait Word: Copy + 'static {
    fn of(bits: u64) -> Self;
    /// A signed integer fills the high bits with its sign.
    fn bits(self) -> u64;
}

macro_rules! words {
    ($($type:ty),*: $of:expr, $bits:expr) => {$(
        impl Word for $type {
            fn of(bits: u64) -> Self {
                ($of as fn(u64) -> Self)(bits)
            }
            fn bits(self) -> u64 {
                ($bits as fn(Self) -> u64)(self)
            }
        }
    )*};
}

words!(u8, u16, u32, u64, i8, i16, i32, i64: |bits| bits as _, |value| value as _);
words!(bool: |bits| bits & 1 == 1, u64::from);
words!(f64: f64::from_bits, f64::to_bits);
// Every NaN that f32 arithmetic makes has the same bits.
words!(f32: |bits| f32::from_bits(bits as u32),
    |value| if value.is_nan() { 0x7fff_ffff } else { value.to_bits().into() });

/// Is given a warp's registers, the destination and the sources, and the lanes that take part.
type Run = dyn Fn(&mut [Lanes], &[Register; 4], Mask) + Send + Sync;

pub struct Operation {
    pub sources: usize,
    pub run: Box<Run>,
}

pub fn ternary<A: Word, B: Word, C: Word, R: Word>(
    function: impl Fn(A, B, C) -> R + Send + Sync + 'static,
) -> Operation {
    let run = move |registers: &mut [Lanes], &[to, a, b, c]: &[Register; 4], mask| {
        let cells = Cell::from_mut(registers).as_slice_of_cells();
        let [to, a, b, c] = [to, a, b, c].map(|register| cells[register].as_array_of_cells());
        let result = |lane: usize| {
            function(A::of(a[lane].get()), B::of(b[lane].get()), C::of(c[lane].get())).bits()
        };
        if mask != Mask::MAX {
            return lanes_of(mask).for_each(|lane| to[lane].set(result(lane)));
        }
        // The destination may be a source. Reading four lanes before writing them lets the compiler
        // use vectors all the same.
        for first in (0..WARP).step_by(4) {
            let results = [result(first), result(first + 1), result(first + 2), result(first + 3)];
            (0..4).for_each(|index| to[first + index].set(results[index]));
        }
    };
    Operation { sources: 3, run: Box::new(run) }
}

pub fn binary<A: Word, B: Word, R: Word>(
    function: impl Fn(A, B) -> R + Send + Sync + 'static,
) -> Operation {
    Operation { sources: 2, ..ternary(move |a, b, _: u64| function(a, b)) }
}

pub fn unary<A: Word, R: Word>(function: impl Fn(A) -> R + Send + Sync + 'static) -> Operation {
    Operation { sources: 1, ..binary(move |a, _: u64| function(a)) }
}
