//! A sample as one of its threads sees it, and that thread's loop over its elements.

use super::noise::generate;
use super::ptx::{GROUP, Ptx, Registers, Value, emit};
use super::tensors::Place;
use super::variant::{Sharing, TimeSource, Variant, argument};
use crate::math::coefficients::{Coefficients, Settings};
use crate::math::formula::Elements;
use crate::math::real::Real;
use crate::math::signature::{AVERAGES, FACTORS, Factor, INPUTS, Input, Signature};

pub struct Sample<'p, const BITS: usize> {
    pub ptx: &'p Ptx,
    pub variant: &'p Variant,
    pub order_statistics: [Value<'p, BITS>; 2],
    /// The thread's f64 share of each average's sum.
    pub sums: [Registers<'p>; AVERAGES],
    settings: Settings<Value<'p, BITS>>,
    step: Coefficients<Value<'p, BITS>>,
    factors: [Option<Value<'p, BITS>>; FACTORS],
    /// Whether the sample's t is usable, if the host could not check that.
    usable: Option<Registers<'p>>,
}

impl<'p, const BITS: usize> Sample<'p, BITS> {
    /// Also sets %t.
    pub fn enter(ptx: &'p Ptx, variant: &'p Variant) -> Self {
        let (kind, bytes) = (Value::<BITS>::KIND, BITS / 8);
        let load =
            |space: &str, from: &str| Value(ptx.scalar(kind, &format!("ld.{space}.{kind}"), from));
        let (step, usable) = if variant.times == TimeSource::Shared {
            emit!(ptx, "ld.param.u32 %t, {};", argument!(shared_t));
            (Coefficients::indices().map(|i| load("param", &argument!(shared_step + 8 * i))), None)
        } else {
            let usable = find_step(ptx, variant, size_of::<Coefficients<u8>>() * bytes);
            let field = |i| load("global.nc", &format!("[%address+{}]", i * bytes));
            (Coefficients::indices().map(field), usable)
        };
        let factor = |factor| {
            let factors = argument!(factors + 8 * factor);
            emit!(
                ptx,
                "ld.param.u64 %address, {factors}; mad.lo.u64 %address, %sample, {bytes}, %address;"
            );
            load("global", "[%address]")
        };
        Self {
            ptx,
            variant,
            order_statistics: [Value::splat(ptx, 0.0); 2],
            sums: [(); AVERAGES].map(|()| Value::<64>::splat(ptx, 0.0).0),
            settings: Settings::indices().map(|i| load("param", &argument!(settings + 8 * i))),
            step,
            factors: std::array::from_fn(|i| {
                variant.signature.factors.contains(i).then(|| factor(i))
            }),
            usable,
        }
    }

    /// The loop over the thread's share of the sample. The assembler drops what `body` leaves unused.
    pub fn each_group(&self, body: impl Fn(&mut Group<'_, 'p, BITS>)) {
        let (ptx, groups) = (self.ptx, self.variant.groups());
        let (again, done) = (ptx.label(), ptx.label());
        let span = ptx.scalar("b32", "mul.lo.u32", &format!("%team, {}", GROUP * groups));
        let start = ptx.scalar("b64", "mul.wide.u32", &format!("%thread, {GROUP}"));
        emit!(ptx, "mad.wide.u32 {start}, %part, {span}, {start};");
        emit!(ptx, "{again}: setp.ge.u64 %p, {start}, %size; @%p bra {done};");

        // A thread's groups are a team's width apart, so that neighbours touch neighbouring
        // memory. Every load comes first, so that all of them are in flight together.
        let load_group = |group| {
            let from = format!("%team, {}, {start}", GROUP * group);
            let place = Place::new(self.variant, ptx.scalar("b64", "mad.wide.u32", &from));
            let inputs = std::array::from_fn(|index| {
                let access = self.variant.inputs[index]?;
                Some(place.load(access, &argument!(inputs + 8 * index)))
            });
            Group { sample: self, place, inputs }
        };
        for mut group in (0..groups).map(load_group).collect::<Vec<_>>() {
            if let Some(by_channel) = self.variant.noise_by_channel {
                group.inputs[Input::Noise as usize] = Some(generate(&group.place, by_channel));
            }
            body(&mut group);
        }
        // Otherwise the grid covers the sample, and a loop would only tie up registers.
        if self.variant.sharing != Sharing::Nothing {
            emit!(ptx, "mad.wide.u32 {start}, %parts, {span}, {start}; bra {again};");
        }
        emit!(ptx, "{done}:");
    }

    fn nan_if_unusable(&self, value: Value<'p, BITS>) -> Value<'p, BITS> {
        self.usable.map_or(value, |usable| Value::select(usable, value, value.constant(f64::NAN)))
    }
}

/// Sets %t, and points %address at its step in the table. An unusable t gets the lowest step.
/// For a t on the device, this returns whether it is usable.
fn find_step<'p>(ptx: &'p Ptx, variant: &Variant, step_bytes: usize) -> Option<Registers<'p>> {
    if variant.times == TimeSource::Host {
        emit!(
            ptx,
            "mov.u64 %address, host_times; mad.wide.u32 %address, %row, 4, %address;
             ld.param.u32 %t, [%address]; cvt.u64.u32 %wide, %t;"
        );
    } else {
        let (times, stride) = (argument!(times), argument!(time_stride));
        emit!(
            ptx,
            "ld.param.u64 %address, {times}; ld.param.u64 %wide, {stride};
             mad.lo.u64 %address, %sample, %wide, %address;
             ld.global.u64 %wide, [%address]; cvt.u32.u64 %t, %wide;"
        );
    }
    let (steps, positions) = (argument!(training_steps), argument!(positions));
    emit!(
        ptx,
        "ld.param.u64 %address, {steps}; setp.lt.u64 %p, %wide, %address;
         ld.param.u64 %address, {positions}; mad.wide.u32 %address, %t, 4, %address;
         mov.u32 %a, 0xffffffff; @%p ld.global.nc.u32 %a, [%address];
         ld.param.u32 %b, {};",
        argument!(usable)
    );
    let usable = ptx.scalar("pred", "setp.lt.u32", "%a, %b");
    emit!(
        ptx,
        "selp.u32 %a, %a, 0, {usable};
         ld.param.u64 %address, {}; mad.wide.u32 %address, %a, {step_bytes}, %address;",
        argument!(table)
    );
    (variant.times == TimeSource::Device).then_some(usable)
}

/// The elements that a thread has in hand.
pub struct Group<'s, 'p, const BITS: usize> {
    sample: &'s Sample<'p, BITS>,
    pub place: Place<'p>,
    inputs: [Option<Value<'p, BITS>>; INPUTS],
}

impl<'p, const BITS: usize> Elements for Group<'_, 'p, BITS> {
    type Real = Value<'p, BITS>;

    fn signature(&self) -> Signature {
        self.sample.variant.signature
    }
    fn settings(&self) -> Settings<Self::Real> {
        self.sample.settings
    }
    fn coefficients(&self) -> Coefficients<Self::Real> {
        self.sample.step
    }
    fn factor_or(&self, factor: Factor, otherwise: Self::Real) -> Self::Real {
        self.sample.factors[factor as usize].unwrap_or(otherwise)
    }
    fn order_statistics(&self) -> [Self::Real; 2] {
        self.sample.order_statistics
    }
    fn read(&self, input: Input) -> Self::Real {
        self.inputs[input as usize].expect("a formula reads only inputs that its job has")
    }
    fn write(&mut self, output: usize, value: Self::Real) {
        if let Some(access) = self.sample.variant.outputs[output] {
            let value = self.sample.nan_if_unusable(value);
            self.place.store(access, &argument!(outputs + 8 * output), value);
        }
    }
    /// Terms are added as doubles, so that their order does not show in a float's average.
    fn average(&mut self, average: usize, value: Self::Real) {
        if self.signature().averages.contains(average) {
            let terms = self.sample.nan_if_unusable(value).0;
            let terms = if BITS == 64 { terms } else { terms.apply("b64", "cvt.f64.f32", &[]) };
            let sum = self.sample.sums[average];
            for (valid, term) in (0..GROUP).map(|i| (self.place.valid.lane(i), terms.lane(i))) {
                emit!(sum.ptx, "@{valid} add.rn.f64 {sum}, {sum}, {term};");
            }
        }
    }
}
