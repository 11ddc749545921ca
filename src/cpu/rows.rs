//! The inner loop: a formula over the rows of a block, a vector at a time.

use super::block::{Block, Context, Operands, Sums};
use super::lanes::{Float, Lanes};
use super::level::with_simd;
use crate::job::HostTimes;
use crate::math::coefficients::{Coefficients, Settings};
use crate::math::formula::{Choices, Elements, Formula, INPUTS, Input, MEANS, OUTPUTS};
use fearless_simd::Simd;
use std::marker::PhantomData;

/// # Safety
/// The operands must cover the block.
pub unsafe fn apply<F: Float, K: Formula>(
    context: &Context<F>,
    block: &Block,
    operands: &Operands<F>,
    sums: &mut [Sums],
) {
    with_simd!(simd => each_row::<_, F, K>(simd, context, block, operands, sums))
}

/// Writes the formula's ranked values to output 0.
///
/// # Safety
/// The operands must cover the block.
pub unsafe fn rank<F: Float, K: Formula>(
    context: &Context<F>,
    block: &Block,
    operands: &Operands<F>,
    sums: &mut [Sums],
) {
    struct Ranked<K>(PhantomData<K>);

    impl<K: Formula> Formula for Ranked<K> {
        const NAME: &str = K::NAME;
        const PICOSECONDS: usize = K::PICOSECONDS;

        #[inline(always)]
        fn apply<E: Elements>(e: &mut E) {
            if let Some(value) = K::ranked(e) {
                e.write(0, value);
            }
        }
    }
    // SAFETY: the caller's promise.
    unsafe { apply::<F, Ranked<K>>(context, block, operands, sums) }
}

#[inline(always)]
fn each_row<S: Simd, F: Float, K: Formula>(
    simd: S,
    context: &Context<F>,
    block: &Block,
    operands: &Operands<F>,
    sums: &mut [Sums],
) {
    let job = context.job;
    let positions = job.steps.map_or(&[][..], |steps| &steps.schedule.positions);
    let step_at = |t: i64| positions.get(t as usize).map(|&at| &context.table[at as usize]);
    let no_step = Coefficients::default();
    let (times, shared) = match context.times {
        HostTimes::Shared(t) => (&[][..], step_at(t).unwrap_or(&no_step)),
        HostTimes::PerSample(times) => (&times[block.sample..], &no_step),
    };
    let weights = job.weights.map(|tensor| std::ptr::with_exposed_provenance::<F>(tensor.address));
    let (length, choices, settings) = (block.length, job.choices, context.settings);
    let Operands { inputs, outputs, order_statistics } = *operands;

    for row in 0..block.rows {
        let mut vector = Vector {
            simd,
            choices,
            settings,
            step: *times.get(row).and_then(|&t| step_at(t)).unwrap_or(shared),
            // SAFETY: the checked buffer has a weight for each sample.
            weight: weights.map_or(F::from(1u8), |at| unsafe { *at.add(block.sample + row) }),
            order_statistics,
            inputs: inputs.map(|rows| (rows.first, row * rows.stride)),
            outputs: outputs.map(|rows| (rows.first, row * rows.stride)),
            sums: [Lanes::splat(simd, F::default()); MEANS],
            offset: 0,
            count: F::LANES,
        };
        while vector.offset + F::LANES <= length {
            K::apply(&mut vector);
            vector.offset += F::LANES;
        }
        if length % F::LANES != 0 {
            vector.count = length % F::LANES;
            K::apply(&mut vector);
        }
        if K::AVERAGES {
            let [first, second, third] = vector.sums;
            sums[row] = [first.sum(), second.sum(), third.sum()];
        }
    }
}

/// `count` elements of one row, from `offset` on.
struct Vector<S: Simd, F: Float> {
    simd: S,
    choices: Choices,
    settings: Settings<F>,
    step: Coefficients<F>,
    weight: F,
    order_statistics: [F; 2],
    /// The block's first element, or null, and how far this row is from it.
    inputs: [(*mut F, usize); INPUTS],
    outputs: [(*mut F, usize); OUTPUTS],
    sums: [Lanes<S, F>; MEANS],
    offset: usize,
    count: usize,
}

impl<S: Simd, F: Float> Elements for Vector<S, F> {
    type Real = Lanes<S, F>;

    #[inline(always)]
    fn choices(&self) -> Choices {
        self.choices
    }
    #[inline(always)]
    fn settings(&self) -> Settings<Self::Real> {
        self.settings.map(
            #[inline(always)]
            |value| Lanes::splat(self.simd, value),
        )
    }
    #[inline(always)]
    fn step(&self) -> Coefficients<Self::Real> {
        self.step.map(
            #[inline(always)]
            |value| Lanes::splat(self.simd, value),
        )
    }
    #[inline(always)]
    fn weight(&self) -> Self::Real {
        Lanes::splat(self.simd, self.weight)
    }
    #[inline(always)]
    fn order_statistics(&self) -> [Self::Real; 2] {
        let [below, above] = self.order_statistics;
        [Lanes::splat(self.simd, below), Lanes::splat(self.simd, above)]
    }
    #[inline(always)]
    fn has(&self, input: Input) -> bool {
        !self.inputs[input as usize].0.is_null()
    }
    #[inline(always)]
    fn read(&self, input: Input) -> Self::Real {
        let (first, row) = self.inputs[input as usize];
        // SAFETY: a formula reads only inputs that its job has, and these lanes are in the block.
        unsafe { Lanes::load(self.simd, first.add(row + self.offset), self.count) }
    }
    #[inline(always)]
    fn wants(&self, output: usize) -> bool {
        !self.outputs[output].0.is_null()
    }
    #[inline(always)]
    fn write(&mut self, output: usize, value: Self::Real) {
        let (first, row) = self.outputs[output];
        if self.wants(output) {
            // SAFETY: these lanes are in the block.
            unsafe { value.store(first.add(row + self.offset), self.count) }
        }
    }
    #[inline(always)]
    fn average(&mut self, mean: usize, value: Self::Real) {
        let counted = if self.count == F::LANES { value } else { value.first(self.count) };
        self.sums[mean] = self.sums[mean] + counted;
    }
}
