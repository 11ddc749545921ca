//! A kernel's loads and stores, in every type and layout.

use super::ptx::{GROUP, Registers, Value, emit};
use super::variant::{Access, Variant, argument};
use crate::job::Dtype;

/// The group of elements that a thread is at.
pub struct Place<'p> {
    /// The first element, counted in its sample.
    pub start: Registers<'p>,
    /// Whether each element is inside the sample. A group that cannot be cut short shares one.
    pub valid: Registers<'p>,
    channels_last: bool,
}

impl<'p> Place<'p> {
    pub fn new(variant: &Variant, start: Registers<'p>) -> Self {
        let valid = start.ptx.declare("pred", if variant.whole_groups { 1 } else { GROUP });
        for element in 0..valid.width {
            let inside = valid.lane(element);
            emit!(
                start.ptx,
                "add.u64 %wide, {start}, {element}; setp.lt.u64 {inside}, %wide, %size;"
            );
        }
        Self { start, valid, channels_last: variant.channels_last }
    }

    /// Sets %wide to an element's place in the sample, and if asked %address to its run's.
    pub fn locate(&self, lane: usize, with_run: bool) {
        let ptx = self.start.ptx;
        emit!(ptx, "add.u64 %wide, {}, {lane};", self.start);
        if with_run {
            let reciprocal = ptx.scalar("b64", "ld.param.u64", &argument!(run_reciprocal));
            emit!(ptx, "shl.b64 %address, %wide, 1; mul.hi.u64 %address, %address, {reciprocal};");
        }
    }

    pub fn load<const BITS: usize>(&self, access: Access, buffer: &str) -> Value<'p, BITS> {
        let (ptx, kind) = (self.start.ptx, kind_of(access.dtype));
        let stored = ptx.declare(kind, GROUP);
        (0..stored.width).for_each(|lane| emit!(ptx, "mov.{kind} {}, 0;", stored.lane(lane)));
        self.transfer(access, buffer, stored, |guard, shape, registers| {
            emit!(ptx, "@{guard} ld.global{shape}.{kind} {registers}, [%address];");
        });
        Value(match access.dtype {
            Dtype::F16 => stored.apply("b32", "cvt.f32.f16", &[]),
            Dtype::Bf16 => {
                let sixteen = ptx.scalar("b32", "mov.u32", "16");
                stored.apply("b32", "cvt.u32.u16", &[]).apply("b32", "shl.b32", &[sixteen])
            }
            _ => stored,
        })
    }

    pub fn store<const BITS: usize>(&self, access: Access, buffer: &str, value: Value<'p, BITS>) {
        let (ptx, kind) = (self.start.ptx, kind_of(access.dtype));
        let stored = match access.dtype {
            Dtype::F16 => value.0.apply(kind, "cvt.rn.f16.f32", &[]),
            Dtype::Bf16 => value.0.apply(kind, "cvt.rn.bf16.f32", &[]),
            _ => value.0,
        };
        self.transfer(access, buffer, stored, |guard, shape, registers| {
            emit!(ptx, "@{guard} st.global{shape}.{kind} [%address], {registers};");
        });
    }

    /// Points %address at each piece in turn, and has `instruction` move it.
    fn transfer(
        &self,
        access: Access,
        buffer: &str,
        registers: Registers,
        instruction: impl Fn(&str, &str, &str),
    ) {
        let (ptx, bytes) = (self.start.ptx, access.dtype.size());
        let piece = if access.vectored { (16 / bytes).min(GROUP) } else { 1 };
        let run = ptx.scalar("b64", "ld.param.u64", &argument!(run));
        let sample = ptx.scalar("b64", "ld.param.u64", buffer);
        emit!(ptx, "mul.lo.u64 %wide, %sample, %size;");
        if let Some(side) = access.side {
            emit!(ptx, "shl.b64 %wide, %wide, 1; mad.lo.u64 %wide, {run}, {side}, %wide;");
        }
        emit!(ptx, "mad.lo.u64 {sample}, %wide, {bytes}, {sample};");

        for lane in (0..GROUP).step_by(piece) {
            let in_runs = access.side.is_some() && self.channels_last;
            self.locate(lane, in_runs);
            if in_runs {
                // Each whole run before the element has its partner to step over.
                emit!(ptx, "mad.lo.u64 %wide, %address, {run}, %wide;");
            }
            emit!(ptx, "mad.lo.u64 %address, %wide, {bytes}, {sample};");
            let names: Vec<_> = (lane..lane + piece).map(|i| registers.lane(i)).collect();
            let guard = self.valid.lane(lane);
            match piece {
                1 => instruction(&guard, "", &names[0]),
                _ => {
                    instruction(&guard, &format!(".v{piece}"), &format!("{{{}}}", names.join(", ")))
                }
            }
        }
    }
}

fn kind_of(dtype: Dtype) -> &'static str {
    match dtype {
        Dtype::F64 => "b64",
        Dtype::F32 => "b32",
        Dtype::F16 | Dtype::Bf16 => "b16",
    }
}
