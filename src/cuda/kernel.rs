//! Writes the kernel that runs a formula over a batch.
//!
//! The grid's y dimension picks samples, and its x dimension strides over a sample's groups
//! of elements.

use super::cooperate;
use super::ptx::{GROUP, Ptx, Registers, Value, Word, emit};
use super::tensors::Place;
use super::variant::{Arguments, HostSteps, TimeSource, Variant};
use crate::math::coefficients::{Coefficients, Settings};
use crate::math::formula::{Choices, Elements, Formula, INPUTS, Input, MEANS};
use crate::math::normal::{STARTING_STREAM, four_normals};
use crate::math::real::Real;

/// The address of a field of [`Arguments`], or of one of its words.
macro_rules! argument {
    ($field:ident) => {
        argument!($field + 0)
    };
    ($field:ident + $bytes:expr) => {
        format!(
            "[arguments+{}]",
            std::mem::offset_of!($crate::cuda::variant::Arguments, $field) + $bytes
        )
    };
}

pub(super) use argument;

pub fn source<K: Formula>(variant: &Variant) -> String {
    let ptx = Ptx::default();
    let target =
        [90, 80, 70].into_iter().find(|&target| target <= variant.capability).unwrap_or(70);
    emit!(ptx, ".version 7.8\n.target sm_{target}\n.address_size 64");
    emit!(ptx, ".visible .entry lipv_{}(", K::NAME);
    emit!(ptx, ".param .align 8 .b8 arguments[{}]", size_of::<Arguments>());
    if variant.times == TimeSource::Host {
        emit!(ptx, ", .param .align 8 .b8 host_steps[{}]", size_of::<HostSteps>());
    }
    let (threads, blocks) = variant.residency();
    emit!(ptx, ") .maxntid {threads} .minnctapersm {blocks} {{");
    if variant.double {
        body::<K, 64>(&ptx, variant)
    } else {
        body::<K, 32>(&ptx, variant)
    }
    emit!(ptx, "ret;\n}}");
    ptx.finish()
}

fn body<K: Formula, const BITS: usize>(ptx: &Ptx, variant: &Variant) {
    let mut sample = Sample::<BITS>::enter(ptx, variant);
    if variant.ranks {
        sample.order_statistics = cooperate::order_statistics(ptx, variant, &|count| {
            sample.each_place(|elements| {
                K::ranked(elements).inspect(|&value| count(value, elements.place.valid));
            });
        });
    }
    sample.each_place(|elements| K::apply(elements));
    if variant.means.contains(&true) {
        cooperate::write_means::<BITS>(variant, &sample.sums);
    }
}

/// What a thread knows of its sample.
struct Sample<'p, const BITS: usize> {
    ptx: &'p Ptx,
    variant: &'p Variant,
    settings: Settings<Value<'p, BITS>>,
    step: Coefficients<Value<'p, BITS>>,
    weight: Value<'p, BITS>,
    order_statistics: [Value<'p, BITS>; 2],
    /// Whether the sample's t is usable, if the host could not check that.
    usable: Option<Registers<'p>>,
    /// The thread's f64 share of each mean's sum.
    sums: [Registers<'p>; MEANS],
}

impl<'p, const BITS: usize> Sample<'p, BITS> {
    /// Also sets the named registers that the other parts of the kernel use.
    fn enter(ptx: &'p Ptx, variant: &'p Variant) -> Self {
        let (first, end, size) = (argument!(first), argument!(end), argument!(sample_size));
        emit!(
            ptx,
            ".reg .b32 %thread, %threads, %block, %blocks, %row, %t, %position, %a, %b;
             .reg .b64 %sample, %size, %address, %wide;
             .reg .pred %p;
             mov.u32 %thread, %tid.x; mov.u32 %threads, %ntid.x;
             mov.u32 %block, %ctaid.x; mov.u32 %blocks, %nctaid.x;
             mov.u32 %row, %ctaid.y; mov.u32 %a, %ntid.y; mov.u32 %b, %tid.y;
             mad.lo.u32 %row, %row, %a, %b;
             ld.param.u64 %sample, {first}; mad.wide.u32 %sample, %row, 1, %sample;
             ld.param.u64 %wide, {end}; setp.ge.u64 %p, %sample, %wide; @%p ret;
             ld.param.u64 %size, {size};"
        );
        let usable = find_step(ptx, variant);

        let (kind, bytes, zero) = (Value::<BITS>::KIND, BITS / 8, Value::splat(ptx, 0.0));
        let load =
            |space: &str, from: &str| Value(ptx.scalar(kind, &format!("ld.{space}.{kind}"), from));
        let mut step = Coefficients::filled(zero);
        if variant.times != TimeSource::None {
            let (table, row) = (argument!(table), size_of::<Coefficients<u8>>() * bytes);
            emit!(
                ptx,
                "ld.param.u64 %address, {table}; mad.wide.u32 %address, %position, {row}, %address;"
            );
            step = Coefficients::indices()
                .map(|i| load("global.nc", &format!("[%address+{}]", i * bytes)));
        }
        let mut weight = zero.constant(1.0);
        if variant.weighted {
            let weights = argument!(weights);
            emit!(
                ptx,
                "ld.param.u64 %address, {weights}; mad.lo.u64 %address, %sample, {bytes}, %address;"
            );
            weight = load("global", "[%address]");
        }
        Self {
            ptx,
            variant,
            settings: Settings::indices().map(|i| load("param", &argument!(settings + 8 * i))),
            step,
            weight,
            order_statistics: [zero; 2],
            usable,
            sums: [(); MEANS].map(|()| Value::<64>::splat(ptx, 0.0).0),
        }
    }

    /// The loop over the thread's share of the sample.
    fn each_place(&self, body: impl Fn(&mut Thread<'_, 'p, BITS>)) {
        let (ptx, groups) = (self.ptx, self.variant.groups());
        let (again, done) = (ptx.label(), ptx.label());
        let span = ptx.scalar("b32", "mul.lo.u32", &format!("%threads, {}", GROUP * groups));
        let start = ptx.scalar("b64", "mul.wide.u32", &format!("%thread, {GROUP}"));
        emit!(ptx, "mad.wide.u32 {start}, %block, {span}, {start};");
        emit!(ptx, "{again}: setp.ge.u64 %p, {start}, %size; @%p bra {done};");

        // A thread's groups are a block's width apart, so that neighbours touch neighbouring
        // memory. Every load comes first, so that all of them are in flight together.
        let load_group = |group| {
            let from = format!("%threads, {}, {start}", GROUP * group);
            let place = Place::new(self.variant, ptx.scalar("b64", "mad.wide.u32", &from));
            let inputs = std::array::from_fn(|index| {
                let access = self.variant.inputs[index]?;
                Some(place.load(access, &argument!(inputs + 8 * index)))
            });
            Thread { sample: self, place, inputs }
        };
        for mut thread in (0..groups).map(load_group).collect::<Vec<_>>() {
            if self.variant.generates {
                thread.inputs[Input::Noise as usize] = Some(noise(&thread.place));
            }
            body(&mut thread);
        }
        // Otherwise the grid covers the sample, and a loop would only tie up registers.
        if self.variant.cooperates() {
            emit!(ptx, "mad.wide.u32 {start}, %blocks, {span}, {start}; bra {again};");
        }
        emit!(ptx, "{done}:");
    }

    fn nan_if_unusable(&self, value: Value<'p, BITS>) -> Value<'p, BITS> {
        self.usable.map_or(value, |usable| Value::select(usable, value, value.constant(f64::NAN)))
    }
}

/// Sets %t and %position. A t on the device that is unusable gets position 0 and a false result.
fn find_step<'p>(ptx: &'p Ptx, variant: &Variant) -> Option<Registers<'p>> {
    match variant.times {
        TimeSource::None => emit!(ptx, "mov.u32 %t, {STARTING_STREAM};"),
        TimeSource::Shared => {
            let (t, position) = (argument!(shared_step), argument!(shared_step + 4));
            emit!(ptx, "ld.param.u32 %t, {t}; ld.param.u32 %position, {position};");
        }
        TimeSource::Host => emit!(
            ptx,
            "mov.u64 %address, host_steps; mad.wide.u32 %address, %row, 8, %address;
             ld.param.u32 %t, [%address]; ld.param.u32 %position, [%address+4];"
        ),
        TimeSource::Device => {
            let (times, steps) = (argument!(times), argument!(training_steps));
            let (positions, usable) = (argument!(positions), argument!(usable));
            emit!(
                ptx,
                "ld.param.u64 %address, {times}; mad.lo.u64 %address, %sample, 8, %address;
                 ld.global.u64 %wide, [%address]; cvt.u32.u64 %t, %wide;
                 ld.param.u64 %address, {steps}; setp.lt.u64 %p, %wide, %address;
                 ld.param.u64 %address, {positions}; mad.wide.u32 %address, %t, 4, %address;
                 mov.u32 %position, 0xffffffff; @%p ld.global.nc.u32 %position, [%address];
                 ld.param.u32 %a, {usable};"
            );
            let usable = ptx.scalar("pred", "setp.lt.u32", "%position, %a");
            emit!(ptx, "selp.u32 %position, %position, 0, {usable};");
            return Some(usable);
        }
    }
    None
}

fn noise<'p, const BITS: usize>(place: &Place<'p>) -> Value<'p, BITS> {
    let ptx = place.start.ptx;
    let word = |instruction, source: &str| Word::<32>(ptx.scalar("b32", instruction, source));
    let key = [0, 4].map(|bytes| word("ld.param.u32", &argument!(seed + bytes)));
    let first_sample = argument!(first_sample);
    emit!(
        ptx,
        "ld.param.u64 %wide, {first_sample}; add.u64 %wide, %wide, %sample; mov.b64 {{%a, %b}}, %wide;"
    );
    let group = place.start.apply("b64", "shr.u64", &[Word::<32>::splat(ptx, 2).0]);
    let group = Word(group.apply("b32", "cvt.u32.u64", &[]));
    let [low, high, stream] = ["%a", "%b", "%t"].map(|source| word("mov.u32", source));
    let normals = four_normals::<Value<32>>([group, low, high, stream], key);

    let result = ptx.declare(Value::<BITS>::KIND, GROUP);
    let widen = if BITS == 64 { "cvt.f64.f32" } else { "mov.b32" };
    for (lane, Value(normal)) in normals.into_iter().enumerate() {
        emit!(ptx, "{widen} {}, {normal};", result.lane(lane));
    }
    Value(result)
}

/// The elements that a thread has in hand.
struct Thread<'s, 'p, const BITS: usize> {
    sample: &'s Sample<'p, BITS>,
    place: Place<'p>,
    inputs: [Option<Value<'p, BITS>>; INPUTS],
}

impl<'p, const BITS: usize> Elements for Thread<'_, 'p, BITS> {
    type Real = Value<'p, BITS>;

    fn choices(&self) -> Choices {
        self.sample.variant.choices
    }
    fn settings(&self) -> Settings<Self::Real> {
        self.sample.settings
    }
    fn step(&self) -> Coefficients<Self::Real> {
        self.sample.step
    }
    fn weight(&self) -> Self::Real {
        self.sample.weight
    }
    fn order_statistics(&self) -> [Self::Real; 2] {
        self.sample.order_statistics
    }
    fn has(&self, input: Input) -> bool {
        self.inputs[input as usize].is_some()
    }
    fn read(&self, input: Input) -> Self::Real {
        self.inputs[input as usize].expect("a formula reads only inputs that its job has")
    }
    fn wants(&self, output: usize) -> bool {
        self.sample.variant.outputs[output].is_some()
    }
    fn write(&mut self, output: usize, value: Self::Real) {
        if let Some(access) = self.sample.variant.outputs[output] {
            let value = self.sample.nan_if_unusable(value);
            self.place.store(access, &argument!(outputs + 8 * output), value);
        }
    }
    fn average(&mut self, mean: usize, value: Self::Real) {
        let counted = Value::select(self.place.valid, value, value.constant(0.0)).0;
        let (ptx, kind) = (counted.ptx, Self::Real::KIND);
        let lane =
            |lane| Value::<BITS>(ptx.scalar(kind, &format!("mov.{kind}"), &counted.lane(lane)));
        let total =
            self.sample.nan_if_unusable((1..GROUP).map(lane).fold(lane(0), |sum, next| sum + next));
        let total = if BITS == 64 { total.0 } else { total.0.apply("b64", "cvt.f64.f32", &[]) };
        emit!(ptx, "add.rn.f64 {0}, {0}, {total};", self.sample.sums[mean]);
    }
}
