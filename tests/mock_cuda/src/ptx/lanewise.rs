//! Makes a function of numbers into an operation on a warp's registers.

use super::{Lanes, Mask, Register, WARP, lanes_of};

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
        let result = |registers: &[Lanes], lane: usize| {
            let [a, b, c] = [registers[a][lane], registers[b][lane], registers[c][lane]];
            function(A::of(a), B::of(b), C::of(c)).bits()
        };
        // The compiler vectorises the loop over a whole warp.
        if mask == Mask::MAX {
            let mut results = [0; WARP];
            (0..WARP).for_each(|lane| results[lane] = result(registers, lane));
            registers[to] = results;
        } else {
            lanes_of(mask).for_each(|lane| registers[to][lane] = result(registers, lane));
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
