//! The inner loops: a formula over the rows of a block, a vector at a time.
//!
//! The loops for short and for long rows add a row's terms in the same order, and as doubles, so that not even another order of the
//! elements is likely to show in a float's average.

use super::block::Block;
use super::piece::{Piece, Row};
use super::runner::{Operands, Runner, Sums};
use crate::cpu::vectors::float::Float;
use crate::cpu::vectors::lanes::{emulates_fma, is_one_register};
use crate::cpu::vectors::level::{with_instructions, with_simd};
use crate::job::HostTimes;
use crate::math::formula::Formula;
use crate::math::signature::{AVERAGES, FACTORS, Signature};
use fearless_simd::{f64x8, prelude::*};
use std::marker::PhantomData;

/// # Safety
/// The block must be inside the job, and the operands must cover it.
pub unsafe fn apply<F: Float, K: Formula>(
    runner: &Runner<F>,
    block: &Block,
    operands: &Operands<F>,
    sums: &mut [Sums],
) {
    let rows = Rows::<F, K> { runner, block, operands, sums, formula: PhantomData };
    // SAFETY: the caller's promise.
    unsafe { with_simd!(without_its_instructions simd => rows.choose_a_loop(simd)) }
}

/// Runs one of the loops with the level's instructions, and with a signature in which the compiler
/// knows all that is known. Each is a function of its own, so that it has the registers to itself.
macro_rules! at_level {
    ($rows:ident, $simd:ident, $usual:expr, $($loop:tt)+) => {
        with_instructions(
            $simd,
            #[inline(always)]
            move || {
                let signature = match K::USUAL {
                    Some(usual) if $usual => usual($rows.operands.signature),
                    _ => Signature { above_lowest: false, ..$rows.operands.signature },
                };
                let operands = Operands { signature, ..*$rows.operands };
                $rows.$($loop)+($simd, operands)
            },
        )
    };
}

/// Its methods all rest on the promise made to `apply`.
struct Rows<'a, F, K> {
    runner: &'a Runner<'a, F>,
    block: &'a Block,
    operands: &'a Operands<F>,
    sums: &'a mut [Sums],
    formula: PhantomData<K>,
}

impl<F: Float, K: Formula> Rows<'_, F, K> {
    /// The usual signature gets loops with no branches for the options, which saves up to two fifths
    /// of the time. The loss in doubles is too seldom used to be worth that code.
    #[inline(always)]
    unsafe fn choose_a_loop<S: Simd>(self, simd: S) {
        // SAFETY: a block is taken for usual only if it is.
        unsafe {
            if const { emulates_fma::<S>() } {
                at_level!(self, simd, false, long_rows::<S, false>)
            } else if const { K::USUAL.is_some() && (size_of::<F>() == 4 || !K::CAN_AVERAGE) } {
                match self.is_usual() {
                    true => self.by_length::<S, true>(simd),
                    false => self.by_length::<S, false>(simd),
                }
            } else {
                self.by_length::<S, false>(simd)
            }
        }
    }

    #[inline(always)]
    unsafe fn by_length<S: Simd, const USUAL: bool>(self, simd: S) {
        // SAFETY: the caller's promise.
        unsafe {
            match self.block.length <= F::LANES {
                true => at_level!(self, simd, USUAL, short_rows),
                false => at_level!(self, simd, USUAL, long_rows::<S, USUAL>),
            }
        }
    }

    #[inline(always)]
    fn is_usual(&self) -> bool {
        let signature = Signature { above_lowest: true, ..self.operands.signature };
        matches!(K::USUAL, Some(usual) if usual(signature) == signature) && self.is_above_lowest()
    }

    #[inline(always)]
    fn is_above_lowest(&self) -> bool {
        let Some(steps) = self.runner.job.steps() else {
            return self.runner.job.lone_step().doubles[0].is_lowest == 0.0;
        };
        let lowest = steps.schedule.timesteps[0].into();
        match self.runner.times {
            HostTimes::Shared(t) => t != lowest,
            HostTimes::PerSample(times) => {
                let times = &times[self.block.sample..][..self.block.rows];
                // Usable timesteps fit in 32 bits, which every level can compare.
                times.iter().fold(true, |above, &t| above & (t as u32 != lowest as u32))
            }
        }
    }

    /// The compiler drops the numbers that the formula does not read.
    #[inline(always)]
    unsafe fn row(&self, signature: Signature, index: usize) -> Row<F> {
        let Runner { job, times, positions, table, settings, .. } = *self.runner;
        let (sample, mut factors) = (self.block.sample + index, [F::default(); FACTORS]);
        // SAFETY: the sample is in the job, so it has a usable t and a value of each factor.
        unsafe {
            for (factor, value) in factors.iter_mut().enumerate() {
                if signature.factors.contains(factor) {
                    let address = job.factors().places[factor].address;
                    *value = *std::ptr::with_exposed_provenance::<F>(address).add(sample);
                }
            }
            let t = match times {
                HostTimes::Shared(t) => t,
                HostTimes::PerSample(times) => *times.get_unchecked(sample),
            };
            let step = *table.get_unchecked(*positions.get_unchecked(t as usize) as usize);
            Row { index, settings, step, factors }
        }
    }

    /// With an inner loop, the compiler would set up that loop's constants anew for each row. This
    /// saves a third of the time of a loss on tokens of 16 elements.
    #[inline(always)]
    unsafe fn short_rows<S: Simd>(self, simd: S, operands: Operands<F>) {
        let length = self.block.length;
        for index in 0..self.block.rows {
            // SAFETY: these elements are in the block.
            let terms = unsafe {
                let row = self.row(operands.signature, index);
                Piece::<S, F, K, 1>::apply(simd, &operands, &row, 0..length)
            };
            for (average, term) in terms.into_iter().enumerate() {
                if K::CAN_AVERAGE && operands.signature.averages.contains(average) {
                    self.sums[index][average] =
                        sum_of(F::as_doubles(term.zeroed_from(length).0[0]));
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn long_rows<S: Simd, const USUAL: bool>(self, simd: S, operands: Operands<F>) {
        let length = self.block.length;
        let wants = |average| K::CAN_AVERAGE && operands.signature.averages.contains(average);
        for index in 0..self.block.rows {
            // SAFETY: the row is in the block.
            let row = unsafe { self.row(operands.signature, index) };
            let mut totals = [f64x8::splat(simd, 0.0); AVERAGES];
            let mut done = 0;
            // A closure cannot take the number of vectors as a constant.
            macro_rules! apply_to_next {
                ($N:literal, $count:expr) => {{
                    let (count, next) = ($count, done..done + $count);
                    // SAFETY: these elements are in the block.
                    let terms = unsafe { <Piece<S, F, K, $N>>::apply(simd, &operands, &row, next) };
                    for average in 0..AVERAGES {
                        if wants(average) {
                            terms[average].zeroed_from(count).add_to(&mut totals[average]);
                        }
                    }
                    done += count;
                }};
            }
            // Two at a time pay where there are registers enough. The general loss has too few.
            if const {
                let is_light = USUAL || (K::USUAL.is_some() && !K::CAN_AVERAGE);
                is_one_register::<S>() || (is_light && !emulates_fma::<S>())
            } {
                while done + 2 * F::LANES <= length {
                    apply_to_next!(2, 2 * F::LANES);
                }
            } else if const { !emulates_fma::<S>() } {
                while done + F::LANES <= length {
                    apply_to_next!(1, F::LANES);
                }
            }
            while done < length {
                apply_to_next!(1, F::LANES.min(length - done));
            }
            for (average, total) in totals.into_iter().enumerate() {
                if wants(average) {
                    self.sums[index][average] = sum_of(total);
                }
            }
        }
    }
}

/// Adds the upper lanes to the lower until one is left.
#[inline(always)]
fn sum_of<S: Simd>(mut lanes: f64x8<S>) -> f64 {
    lanes += lanes.slide::<4>(lanes);
    lanes += lanes.slide::<2>(lanes);
    lanes[0] + lanes[1]
}
