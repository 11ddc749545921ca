//! The inner loop: a formula over the rows of a block, a vector at a time.

use super::block::{Block, Context, Operands, Rows, Sums};
use super::float::Float;
use super::lanes::{Lanes, is_wide};
use super::level::with_simd;
use super::memory::prefetch_ahead;
use crate::job::HostTimes;
use crate::math::coefficients::{Coefficients, Settings};
use crate::math::formula::{Choices, Elements, Formula, Input, MEANS};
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
    if block.length <= F::LANES {
        with_simd!(simd => each_row::<_, F, K, true>(simd, context, block, operands, sums))
    } else {
        with_simd!(simd => each_row::<_, F, K, false>(simd, context, block, operands, sums))
    }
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
fn each_row<S: Simd, F: Float, K: Formula, const SHORT: bool>(
    simd: S,
    context: &Context<F>,
    block: &Block,
    operands: &Operands<F>,
    sums: &mut [Sums],
) {
    let job = context.job;
    let (positions, table) = (context.positions, context.table);
    let (times, time_stride) = match &context.times {
        HostTimes::Shared(t) => (std::ptr::from_ref(t), 0),
        HostTimes::PerSample(times) => (times[block.sample..][..block.rows].as_ptr(), 1),
    };
    let weights = job.weights.map(|tensor| std::ptr::with_exposed_provenance::<F>(tensor.address));
    let (length, choices, settings) = (block.length, job.choices, context.settings);
    let operands = *operands;

    macro_rules! for_each_row {
        (|$row:ident, $totals:ident| $body:block) => {
            for index in 0..block.rows {
                let sample = block.sample + index;
                let $row = Row {
                    simd,
                    choices,
                    settings,
                    // SAFETY: each row has a t, and each t is known to have a step.
                    step: unsafe {
                        let t = *times.add(index * time_stride);
                        *table.get_unchecked(*positions.get_unchecked(t as usize) as usize)
                    },
                    // SAFETY: the checked buffer has a weight for each sample.
                    weight: weights.map_or(F::from(1u8), |at| unsafe { *at.add(sample) }),
                    operands,
                    index,
                };
                let $totals = &mut [Lanes::splat(simd, F::default()); MEANS];
                $body
                if K::AVERAGES {
                    sums[index] = [$totals[0].sum(), $totals[1].sum(), $totals[2].sum()];
                }
            }
        };
    }

    // Short rows get loops of their own. With an inner loop, the compiler would set up that loop's
    // constants anew for each row.
    if SHORT && length == F::LANES {
        for_each_row!(|row, totals| { K::apply(&mut row.single(totals, 0, F::LANES)) });
    } else if SHORT {
        for_each_row!(|row, totals| { K::apply(&mut row.single(totals, 0, length % F::LANES)) });
    } else {
        for_each_row!(|row, totals| {
            let bulk = length - length % (2 * F::LANES);
            if const { is_wide::<S>() } {
                for offset in (0..bulk).step_by(2 * F::LANES) {
                    K::apply(&mut row.bulk::<2>(totals, offset));
                }
            } else {
                for offset in (0..bulk).step_by(F::LANES) {
                    K::apply(&mut row.bulk::<1>(totals, offset));
                }
            }
            for offset in (bulk..length).step_by(F::LANES) {
                K::apply(&mut row.single(totals, offset, F::LANES.min(length - offset)));
            }
        });
    }
}

/// All by value, so that the compiler knows that no store changes it.
#[derive(Clone, Copy)]
struct Row<S: Simd, F: Float> {
    simd: S,
    choices: Choices,
    settings: Settings<F>,
    step: Coefficients<F>,
    weight: F,
    operands: Operands<F>,
    index: usize,
}

type Totals<S, F> = [Lanes<S, F>; MEANS];

impl<S: Simd, F: Float> Row<S, F> {
    #[inline(always)]
    fn bulk<const N: usize>(self, totals: &mut Totals<S, F>, offset: usize) -> Piece<'_, S, F, N> {
        Piece { row: self, totals, offset, count: F::LANES, in_bulk: true }
    }

    #[inline(always)]
    fn single(self, totals: &mut Totals<S, F>, offset: usize, count: usize) -> Piece<'_, S, F, 1> {
        Piece { row: self, totals, offset, count, in_bulk: false }
    }
}

/// `N` vectors of a row from `offset` on, of which only a lone one may have a short `count`.
struct Piece<'a, S: Simd, F: Float, const N: usize> {
    row: Row<S, F>,
    totals: &'a mut Totals<S, F>,
    offset: usize,
    count: usize,
    /// Whether much of the row is likely still to come.
    in_bulk: bool,
}

impl<S: Simd, F: Float, const N: usize> Piece<'_, S, F, N> {
    #[inline(always)]
    fn splat(&self, value: F) -> Lanes<S, F, N> {
        Lanes::splat(self.row.simd, value)
    }

    #[inline(always)]
    fn address(&self, rows: Rows<F>) -> *mut F {
        rows.first.wrapping_add(self.row.index * rows.stride + self.offset)
    }
}

impl<S: Simd, F: Float, const N: usize> Elements for Piece<'_, S, F, N> {
    type Real = Lanes<S, F, N>;

    #[inline(always)]
    fn choices(&self) -> Choices {
        self.row.choices
    }
    #[inline(always)]
    fn settings(&self) -> Settings<Self::Real> {
        self.row.settings.map(
            #[inline(always)]
            |value| self.splat(value),
        )
    }
    #[inline(always)]
    fn step(&self) -> Coefficients<Self::Real> {
        self.row.step.map(
            #[inline(always)]
            |value| self.splat(value),
        )
    }
    #[inline(always)]
    fn weight(&self) -> Self::Real {
        self.splat(self.row.weight)
    }
    #[inline(always)]
    fn order_statistics(&self) -> [Self::Real; 2] {
        let [below, above] = self.row.operands.order_statistics;
        [self.splat(below), self.splat(above)]
    }
    #[inline(always)]
    fn has(&self, input: Input) -> bool {
        !self.row.operands.inputs[input as usize].first.is_null()
    }
    #[inline(always)]
    fn read(&self, input: Input) -> Self::Real {
        let from = self.address(self.row.operands.inputs[input as usize]);
        if self.in_bulk {
            prefetch_ahead(from, N);
        }
        // SAFETY: a formula reads only inputs that its job has, and these lanes are in the block.
        unsafe { Lanes::load(self.row.simd, from, self.count) }
    }
    #[inline(always)]
    fn wants(&self, output: usize) -> bool {
        !self.row.operands.outputs[output].first.is_null()
    }
    #[inline(always)]
    fn write(&mut self, output: usize, value: Self::Real) {
        let to = self.address(self.row.operands.outputs[output]);
        // SAFETY: these lanes are in the block, which has checked the alignment for streaming.
        unsafe {
            match (self.wants(output), self.in_bulk) {
                (true, true) => value.store_in_bulk(to, self.row.operands.streams),
                (true, false) => value.store(to, self.count),
                (false, _) => {}
            }
        }
    }
    #[inline(always)]
    fn average(&mut self, mean: usize, value: Self::Real) {
        value.add_to(&mut self.totals[mean], self.count);
    }
}
