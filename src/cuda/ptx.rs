//! [`Real`] as PTX text: running a formula on these values writes the code that computes it.
//!
//! A value is one register if a group's elements share it, and otherwise one for each.
//! Every float operation says `.rn`, without which the assembler would fuse adds and multiplies.
//! Formulas inline all that they call, so the text is kept out of line, which halves this code.

use crate::math::real::{Bits, Real, Single, operators_with_constants};
use std::cell::{Cell, RefCell};
use std::fmt::{Arguments, Write};
use std::ops::{Add, BitAnd, BitXor, Div, Mul, Neg, Sub};

/// The elements that a formula is run on at once: one Philox counter, and in f32 one 16-byte load.
pub const GROUP: usize = 4;

#[derive(Default)]
pub struct Ptx {
    text: RefCell<String>,
    names: Cell<u32>,
}

/// Appends formatted PTX.
macro_rules! emit {
    ($ptx:expr, $($text:tt)+) => { $ptx.write(format_args!($($text)+)) };
}

pub(super) use emit;

/// Registers of one type, such as "b32" or "pred".
#[derive(Clone, Copy)]
pub struct Registers<'p> {
    pub ptx: &'p Ptx,
    name: u32,
    pub width: usize,
}

impl Ptx {
    #[inline(never)]
    pub fn write(&self, text: Arguments) {
        let _ = writeln!(self.text.borrow_mut(), "{text}");
    }

    pub fn finish(self) -> String {
        self.text.into_inner()
    }

    fn fresh(&self) -> u32 {
        self.names.replace(self.names.get() + 1)
    }

    pub fn label(&self) -> String {
        format!("L{}", self.fresh())
    }

    pub fn declare(&self, kind: &str, width: usize) -> Registers<'_> {
        let name = self.fresh();
        emit!(self, ".reg .{kind} %v{name}_<{width}>;");
        Registers { ptx: self, name, width }
    }

    /// One register, set by `instruction result, sources`.
    pub fn scalar(&self, kind: &str, instruction: &str, sources: &str) -> Registers<'_> {
        let result = self.declare(kind, 1);
        emit!(self, "{instruction} {result}, {sources};");
        result
    }
}

impl<'p> Registers<'p> {
    /// The register of one element. A shared value has the same for all.
    #[inline(never)]
    pub fn lane(self, index: usize) -> String {
        format!("%v{}_{}", self.name, index % self.width)
    }

    /// `instruction result, self, others...` in each lane.
    pub fn apply(self, kind: &str, instruction: &str, others: &[Self]) -> Self {
        let width = others.iter().fold(self.width, |width, other| width.max(other.width));
        let result = self.ptx.declare(kind, width);
        for lane in 0..width {
            let sources = [self].into_iter().chain(others.iter().copied());
            let sources: Vec<_> = sources.map(|source| source.lane(lane)).collect();
            emit!(self.ptx, "{instruction} {}, {};", result.lane(lane), sources.join(", "));
        }
        result
    }
}

/// The first register, which for a shared value is the only one.
impl std::fmt::Display for Registers<'_> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str(&self.lane(0))
    }
}

/// Floats of `BITS` bits.
#[derive(Clone, Copy)]
pub struct Value<'p, const BITS: usize>(pub Registers<'p>);

/// Integers of `BITS` bits.
#[derive(Clone, Copy)]
pub struct Word<'p, const BITS: usize>(pub Registers<'p>);

impl<'p, const BITS: usize> Value<'p, BITS> {
    pub const KIND: &'static str = if BITS == 64 { "b64" } else { "b32" };

    pub fn splat(ptx: &'p Ptx, value: f64) -> Self {
        let bits = if BITS == 64 { value.to_bits() } else { (value as f32).to_bits().into() };
        Self(Word::<BITS>::splat(ptx, bits).0)
    }

    /// Gives values to registers that more than one path sets.
    #[inline(never)]
    fn assign<const N: usize>(targets: [Registers; N], values: [Self; N]) {
        for (to, Self(from)) in targets.into_iter().zip(values) {
            (0..to.width).for_each(|lane| {
                emit!(to.ptx, "mov.b{BITS} {}, {};", to.lane(lane), from.lane(lane))
            });
        }
    }

    #[inline(never)]
    fn apply(self, instruction: &str, others: &[Registers<'p>]) -> Self {
        Self(self.0.apply(Self::KIND, &format!("{instruction}.f{BITS}"), others))
    }
}

impl<'p, const BITS: usize> Word<'p, BITS> {
    #[inline(never)]
    pub fn splat(ptx: &'p Ptx, value: u64) -> Self {
        Self(ptx.scalar(Value::<BITS>::KIND, &format!("mov.b{BITS}"), &format!("{value:#x}")))
    }

    /// `instruction` ends in the letter of its type, such as "add.u".
    #[inline(never)]
    fn apply(self, instruction: &str, others: &[Registers<'p>]) -> Self {
        Self(self.0.apply(Value::<BITS>::KIND, &format!("{instruction}{BITS}"), others))
    }
}

macro_rules! operators {
    ($wrapper:ident: $($trait:ident $method:ident $instruction:literal),*) => {$(
        impl<const BITS: usize> $trait for $wrapper<'_, BITS> {
            type Output = Self;
            fn $method(self, other: Self) -> Self {
                self.apply($instruction, &[other.0])
            }
        }
    )*};
}
operators!(Value: Add add "add.rn", Sub sub "sub.rn", Mul mul "mul.rn", Div div "div.rn");
operators!(Word: Add add "add.u", Sub sub "sub.u", BitAnd bitand "and.b", BitXor bitxor "xor.b");
operators_with_constants!([const BITS: usize] Value<'_, BITS>);

impl<const BITS: usize> Neg for Value<'_, BITS> {
    type Output = Self;
    fn neg(self) -> Self {
        self.apply("neg", &[])
    }
}

impl<'p, const BITS: usize> Real for Value<'p, BITS> {
    type Mask = Registers<'p>;
    type Bits = Word<'p, BITS>;
    const DOUBLE: bool = BITS == 64;

    fn constant(self, value: f64) -> Self {
        Self::splat(self.0.ptx, value)
    }
    fn mul_add(self, factor: Self, addend: Self) -> Self {
        self.apply("fma.rn", &[factor.0, addend.0])
    }
    fn abs(self) -> Self {
        self.apply("abs", &[])
    }
    fn sqrt(self) -> Self {
        self.apply("sqrt.rn", &[])
    }
    #[inline(never)]
    fn lt(self, other: Self) -> Self::Mask {
        self.0.apply("pred", &format!("setp.lt.f{BITS}"), &[other.0])
    }
    #[inline(never)]
    fn le(self, other: Self) -> Self::Mask {
        self.0.apply("pred", &format!("setp.le.f{BITS}"), &[other.0])
    }
    #[inline(never)]
    fn is_zero(self) -> Self::Mask {
        self.0.apply("pred", &format!("setp.eq.f{BITS}"), &[self.constant(0.0).0])
    }
    fn select(mask: Self::Mask, if_true: Self, if_false: Self) -> Self {
        if_true.apply("selp", &[if_false.0, mask])
    }
    fn to_bits(self) -> Self::Bits {
        Word(self.0)
    }
    fn from_bits(bits: Self::Bits) -> Self {
        Self(bits.0)
    }

    fn patch<const N: usize>(
        keep: Self::Mask,
        usual: [Self; N],
        rare: impl FnOnce() -> [Self; N],
    ) -> [Self; N] {
        let (ptx, results) = (keep.ptx, [(); N].map(|()| keep.ptx.declare(Self::KIND, GROUP)));
        Self::assign(results, usual);
        let (all, done) = (ptx.scalar("pred", "mov.pred", &keep.lane(0)), ptx.label());
        (1..keep.width).for_each(|lane| emit!(ptx, "and.pred {all}, {all}, {};", keep.lane(lane)));
        emit!(ptx, "@{all} bra {done};");
        let rare = rare();
        Self::assign(results, std::array::from_fn(|i| Self::select(keep, usual[i], rare[i])));
        emit!(ptx, "{done}:");
        results.map(Self)
    }

    fn either<const N: usize>(
        condition: Self::Mask,
        if_true: impl FnOnce() -> [Self; N],
        if_false: impl FnOnce() -> [Self; N],
    ) -> [Self; N] {
        let ptx = condition.ptx;
        let results = [(); N].map(|()| ptx.declare(Self::KIND, GROUP));
        let (holds, done) = (ptx.label(), ptx.label());
        emit!(ptx, "@{condition} bra {holds};");
        Self::assign(results, if_false());
        emit!(ptx, "bra {done};\n{holds}:");
        Self::assign(results, if_true());
        emit!(ptx, "{done}:");
        results.map(Self)
    }
}

impl<const BITS: usize> Bits for Word<'_, BITS> {
    fn constant(self, value: u64) -> Self {
        Self::splat(self.0.ptx, value)
    }
    fn shift_left(self, count: u32) -> Self {
        self.apply("shl.b", &[Word::<32>::splat(self.0.ptx, count.into()).0])
    }
    fn shift_right(self, count: u32) -> Self {
        self.apply("shr.u", &[Word::<32>::splat(self.0.ptx, count.into()).0])
    }
}

impl Single for Value<'_, 32> {
    fn wide_product(word: Self::Bits, factor: u32) -> [Self::Bits; 2] {
        let product =
            Word::<64>(word.0.apply("b64", "mul.wide.u32", &[word.constant(factor.into()).0]));
        [product.shift_right(32), product].map(|word| Word(word.0.apply("b32", "cvt.u32.u64", &[])))
    }
    fn from_signed(word: Self::Bits) -> Self {
        Self(word.0.apply("b32", "cvt.rn.f32.s32", &[]))
    }
}
