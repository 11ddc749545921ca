//! The instructions that compute one register from others. Each is one line of a table below.

use super::lanewise::{Operation, Word, binary, ternary, unary};
use super::parse::size_of_type;
use crate::memory::GARBAGE;
use half::{bf16, f16};

/// Runs the rest with `$T` as the Rust type of a PTX type, or returns None.
macro_rules! with_type {
    ($kind:expr, $T:ident, $body:expr, $($name:pat => $type:ty),*) => {
        match $kind {
            $($name => {
                type $T = $type;
                $body
            })*
            _ => return None,
        }
    };
}

macro_rules! with_integer {
    ($kind:expr, $T:ident, $body:expr) => {
        with_type!($kind, $T, $body, "u8" => u8, "u16" | "b16" => u16, "u32" | "b32" => u32,
            "u64" | "b64" => u64, "s8" => i8, "s16" => i16, "s32" => i32, "s64" => i64)
    };
}

macro_rules! with_float {
    ($kind:expr, $T:ident, $body:expr) => {
        with_type!($kind, $T, $body, "f32" => f32, "f64" => f64)
    };
}

pub fn operation(opcode: &str) -> Option<Operation> {
    let (name, kind) = opcode.rsplit_once('.')?;
    if !matches!(kind, "pred" | "bf16") {
        size_of_type(kind).ok()?;
    }
    match name {
        // These keep a NaN's bits.
        "mov" => Some(unary(|a: u64| a)),
        "selp" => Some(ternary(|a: u64, b: u64, c: bool| if c { a } else { b })),
        // A global address is the same as its generic one.
        "cvta.to.global" | "cvta.global" => Some(unary(|a: u64| a)),
        _ if name.starts_with("cvt.") => conversion(&name[4..], kind),
        _ if kind == "pred" => logic(name),
        _ if kind.starts_with('f') => float(name, kind),
        _ => integer(name, kind),
    }
}

fn logic(name: &str) -> Option<Operation> {
    Some(match name {
        "and" => binary(|a: bool, b: bool| a & b),
        "or" => binary(|a: bool, b: bool| a | b),
        "xor" => binary(|a: bool, b: bool| a ^ b),
        "not" => unary(|a: bool| !a),
        _ => return None,
    })
}

fn integer(name: &str, kind: &str) -> Option<Operation> {
    Some(with_integer!(kind, T, {
        let wide = |a: T, b: T| a.bits().wrapping_mul(b.bits());
        let high = |a: T, b: T| (i128::from(a).wrapping_mul(b.into()) >> T::BITS) as T;
        match name {
            "add" => binary(T::wrapping_add),
            "sub" => binary(T::wrapping_sub),
            "mul.lo" => binary(T::wrapping_mul),
            "mul.hi" => binary(high),
            "mul.wide" => binary(wide),
            "mad.lo" => ternary(|a: T, b: T, c: T| a.wrapping_mul(b).wrapping_add(c)),
            "mad.hi" => ternary(move |a, b, c: T| high(a, b).wrapping_add(c)),
            "mad.wide" => ternary(move |a, b, c: u64| wide(a, b).wrapping_add(c)),
            "div" => binary(|a: T, b: T| a.checked_div(b).unwrap_or(T::of(GARBAGE))),
            "rem" => binary(|a: T, b: T| a.checked_rem(b).unwrap_or(T::of(GARBAGE))),
            "neg" => unary(T::wrapping_neg),
            "abs" => unary(|a: T| a.max(a.wrapping_neg())),
            "min" => binary(<T as Ord>::min),
            "max" => binary(<T as Ord>::max),
            "and" => binary(|a: T, b: T| a & b),
            "or" => binary(|a: T, b: T| a | b),
            "xor" => binary(|a: T, b: T| a ^ b),
            "not" => unary(|a: T| !a),
            "shl" => binary(T::unbounded_shl),
            "shr" => binary(T::unbounded_shr),
            "popc" => unary(T::count_ones),
            "clz" => unary(T::leading_zeros),
            _ => comparison::<T>(name)?,
        }
    }))
}

/// An add or a multiply without `.rn` is unknown, because the assembler may fuse it.
fn float(name: &str, kind: &str) -> Option<Operation> {
    Some(with_float!(kind, T, {
        // A NaN loses to a number, and -0 is below +0.
        let min = |a: T, b: T| if a == b { T::of(a.bits() | b.bits()) } else { a.min(b) };
        match name {
            "add.rn" => binary(|a: T, b: T| a + b),
            "sub.rn" => binary(|a: T, b: T| a - b),
            "mul.rn" => binary(|a: T, b: T| a * b),
            "div.rn" => binary(|a: T, b: T| a / b),
            "fma.rn" => ternary(T::mul_add),
            "rcp.rn" => unary(T::recip),
            "sqrt.rn" => unary(T::sqrt),
            "neg" => unary(|a: T| -a),
            "abs" => unary(T::abs),
            "min" => binary(min),
            "max" => binary(move |a: T, b: T| -min(-a, -b)),
            _ => comparison::<T>(name)?,
        }
    }))
}

/// `setp`, such as "setp.lt" or "setp.lt.and".
fn comparison<T: Word + PartialOrd>(name: &str) -> Option<Operation> {
    let name = name.strip_prefix("setp.")?;
    let (relation, combination) = name.split_once('.').unwrap_or((name, ""));
    // The outcomes that satisfy it, where ? is that an operand is NaN.
    let outcomes = match relation {
        "eq" => "=",
        "ne" => "<>",
        "lt" | "lo" => "<",
        "le" | "ls" => "<=",
        "gt" | "hi" => ">",
        "ge" | "hs" => ">=",
        "equ" => "=?",
        "neu" => "<>?",
        "ltu" => "<?",
        "leu" => "<=?",
        "gtu" => ">?",
        "geu" => ">=?",
        "num" => "<=>",
        "nan" => "?",
        _ => return None,
    };
    let [less, equal, greater, nan] = ['<', '=', '>', '?'].map(|it| outcomes.contains(it));
    let holds = move |a: T, b: T| {
        less & (a < b) | equal & (a == b) | greater & (a > b) | nan & a.partial_cmp(&b).is_none()
    };
    Some(match combination {
        "" => binary(holds),
        "and" => ternary(move |a, b, c: bool| holds(a, b) & c),
        "or" => ternary(move |a, b, c: bool| holds(a, b) | c),
        "xor" => ternary(move |a, b, c: bool| holds(a, b) ^ c),
        _ => return None,
    })
}

/// `cvt`. `name` is any rounding mode, and then the type of the result.
fn conversion(name: &str, from: &str) -> Option<Operation> {
    let (rounding, to) = name.split_once('.').unwrap_or(("", name));
    let narrow = |a: f32, bits: u16| if a.is_nan() { 0x7fff } else { bits };
    Some(match (rounding, to, from) {
        ("", "f32", "f16") => unary(|a: u16| f16::from_bits(a).to_f32()),
        ("", "f32", "bf16") => unary(|a: u16| bf16::from_bits(a).to_f32()),
        ("", "f64", "f32") => unary(|a: f32| f64::from(a)),
        ("rn", "f16", "f32") => unary(move |a| narrow(a, f16::from_f32(a).to_bits())),
        ("rn", "bf16", "f32") => unary(move |a| narrow(a, bf16::from_f32(a).to_bits())),
        ("rn", "f32", "f64") => unary(|a: f64| a as f32),
        ("rn", ..) => with_float!(to, R, with_integer!(from, T, unary(|a: T| a as R))),
        ("", ..) => with_integer!(to, R, with_integer!(from, T, unary(|a: T| R::of(a.bits())))),
        _ => with_float!(from, T, {
            let round = match rounding {
                "rni" => T::round_ties_even,
                "rzi" => T::trunc,
                "rmi" => T::floor,
                "rpi" => T::ceil,
                _ => return None,
            };
            if to == from {
                return Some(unary(round));
            }
            with_integer!(to, R, {
                let nan = if from == "f64" || R::BITS == 64 { 1 << (R::BITS - 1) } else { 0 };
                unary(move |a: T| if a.is_nan() { nan } else { round(a) as R })
            })
        }),
    })
}

/// Joins two halves of `bits` bits each.
pub fn join(bits: u32) -> Operation {
    binary(move |low: u64, high: u64| low & ((1 << bits) - 1) | high << bits)
}

pub fn bits_from(lowest: u32) -> Operation {
    unary(move |whole: u64| whole >> lowest)
}
