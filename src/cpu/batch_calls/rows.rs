//! The inner loops: a formula over the rows of a block, a vector at a time.
//!
//! All of them add a row's terms in the same order, and as doubles, so that not even another order
//! of the elements is likely to show in a float's average.

use super::block::Block;
use super::piece::{OneSample, Piece, SamplePerLane};
use super::runner::{Operands, PACKED_BLOCK, PACKED_SAMPLE, Runner, Sums, Walk};
use crate::cpu::vectors::float::Float;
use crate::cpu::vectors::lanes::{emulates_fma, is_wide};
use crate::cpu::vectors::level::with_simd;
use crate::job::HostTimes;
use crate::math::coefficients::Coefficients;
use crate::math::formula::{Elements, Formula};
use crate::math::signature::{AVERAGES, FACTORS, Input, Signature};
use fearless_simd::{f64x8, prelude::*};
use std::marker::PhantomData;
use std::mem::MaybeUninit;

/// # Safety
/// The block must be inside the job, and the operands must cover it.
pub unsafe fn apply<F: Float, K: Formula>(
    runner: &Runner<F>,
    block: &Block,
    operands: &Operands<F>,
    sums: &mut [Sums],
) {
    let walker = Walker::<F, K> { runner, block, operands, sums, formula: PhantomData };
    // SAFETY: the caller's promise.
    unsafe { with_simd!(without_its_instructions simd => walker.choose_a_loop(simd)) }
}

/// Writes the formula's ranked values to output 0.
///
/// # Safety
/// As for `apply`.
pub unsafe fn rank<F: Float, K: Formula>(
    runner: &Runner<F>,
    block: &Block,
    operands: &Operands<F>,
    sums: &mut [Sums],
) {
    struct Ranked<K>(PhantomData<K>);

    impl<K: Formula> Formula for Ranked<K> {
        const NAME: &str = K::NAME;
        const PICOSECONDS: usize = K::PICOSECONDS;

        fn needs(signature: Signature) -> &'static [Input] {
            K::needs(signature)
        }

        #[inline(always)]
        fn apply<E: Elements>(e: &mut E) {
            if let Some(value) = K::ranked(e) {
                e.write(0, value);
            }
        }
    }
    if const { K::CAN_RANK } {
        // SAFETY: the caller's promise.
        unsafe { apply::<F, Ranked<K>>(runner, block, operands, sums) }
    }
}

/// Runs one of a walker's loops with the level's instructions, and with a signature in which the compiler
/// knows all that is known.
macro_rules! at_level {
    ($walker:ident, $simd:ident, $usual:expr, $($loop:tt)+) => {
        $simd.vectorize(
            #[inline(always)]
            move || {
                let signature = Signature { above_lowest: false, ..$walker.operands.signature };
                let signature = if $usual { K::usual(signature) } else { signature };
                let operands = Operands { signature, ..*$walker.operands };
                $walker.$($loop)+($simd, operands)
            },
        )
    };
}

/// Its methods all rest on the promise made to `apply`.
struct Walker<'a, F, K> {
    runner: &'a Runner<'a, F>,
    block: &'a Block,
    operands: &'a Operands<F>,
    sums: &'a mut [Sums],
    formula: PhantomData<K>,
}

impl<F: Float, K: Formula> Walker<'_, F, K> {
    /// Each loop is a function of its own, so that it has the registers to itself. The usual signature
    /// gets loops with no branches for the options, except in doubles that are averaged, which are rare.
    #[inline(always)]
    unsafe fn choose_a_loop<S: Simd>(self, simd: S) {
        let signature = Signature { above_lowest: true, ..self.operands.signature };
        // SAFETY: a block is taken for usual only if it is.
        unsafe {
            if const { emulates_fma::<S>() } {
                at_level!(self, simd, false, long_rows::<S, false>)
            } else if const { K::HAS_USUAL && (size_of::<F>() == 4 || !K::CAN_AVERAGE) } {
                match K::usual(signature) == signature && self.is_above_lowest() {
                    true => self.choose_a_walk::<S, true>(simd),
                    false => self.choose_a_walk::<S, false>(simd),
                }
            } else {
                self.choose_a_walk::<S, false>(simd)
            }
        }
    }

    #[inline(always)]
    unsafe fn choose_a_walk<S: Simd, const USUAL: bool>(self, simd: S) {
        // SAFETY: the caller's promise.
        unsafe {
            match self.runner.walk {
                Walk::Packed => at_level!(self, simd, USUAL, packed),
                Walk::Rows if self.block.length <= F::LANES => {
                    at_level!(self, simd, USUAL, short_rows)
                }
                Walk::Rows | Walk::Flat => at_level!(self, simd, USUAL, long_rows::<S, USUAL>),
            }
        }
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

    #[inline(always)]
    unsafe fn factor(&self, factor: usize, row: usize) -> F {
        let address = self.runner.job.factors().places[factor].address;
        // SAFETY: a factor that is present has a value for each sample.
        unsafe { *std::ptr::with_exposed_provenance::<F>(address).add(self.block.sample + row) }
    }

    #[inline(always)]
    unsafe fn sample(&self, signature: Signature, row: usize) -> OneSample<F> {
        let mut factors = [F::default(); FACTORS];
        // SAFETY: the row is in the block.
        unsafe {
            for (factor, value) in factors.iter_mut().enumerate() {
                if K::READS_FACTORS && signature.factors.contains(factor) {
                    *value = self.factor(factor, row);
                }
            }
            OneSample {
                step: *self.runner.table.get_unchecked(position(
                    self.runner.positions,
                    self.runner.times,
                    self.block.sample + row,
                )),
                factors,
            }
        }
    }

    /// With an inner loop, the compiler would set up that loop's constants anew for each row.
    #[inline(always)]
    unsafe fn short_rows<S: Simd>(self, simd: S, operands: Operands<F>) {
        let (settings, length) = (self.runner.settings, self.block.length);
        for row in 0..self.block.rows {
            // SAFETY: these elements are in the block.
            let terms = unsafe {
                let sample = self.sample(operands.signature, row);
                Piece::<S, F, _, 1>::apply::<K>(simd, &operands, settings, &sample, row, 0..length)
            };
            for (average, term) in terms.into_iter().enumerate() {
                if K::CAN_AVERAGE && operands.signature.averages.contains(average) {
                    self.sums[row][average] = sum_of(F::as_doubles(term.zeroed_from(length).0[0]));
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn long_rows<S: Simd, const USUAL: bool>(self, simd: S, operands: Operands<F>) {
        let settings = self.runner.settings;
        let (rows, length) = match self.runner.walk {
            Walk::Flat => (1, self.block.elements()),
            _ => (self.block.rows, self.block.length),
        };
        let wants = |average| K::CAN_AVERAGE && operands.signature.averages.contains(average);
        for row in 0..rows {
            // SAFETY: the row is in the block.
            let sample = unsafe { self.sample(operands.signature, row) };
            let mut totals = [f64x8::splat(simd, 0.0); AVERAGES];
            let mut done = 0;
            // A closure cannot take the number of vectors as a constant.
            macro_rules! apply_to_next {
                ($vectors:literal, $count:expr) => {{
                    let range = done..done + $count;
                    // SAFETY: these elements are in the block.
                    let terms = unsafe {
                        Piece::<S, F, _, $vectors>::apply::<K>(
                            simd, &operands, settings, &sample, row, range,
                        )
                    };
                    for average in 0..AVERAGES {
                        if wants(average) {
                            terms[average].zeroed_from($count).add_to(&mut totals[average]);
                        }
                    }
                }};
            }
            // The usual signature leaves registers enough for two at a time at every level.
            if const { is_wide::<S>() || USUAL } {
                while done + 2 * F::LANES <= length {
                    apply_to_next!(2, 2 * F::LANES);
                    done += 2 * F::LANES;
                }
            } else if const { !emulates_fma::<S>() } {
                while done + F::LANES <= length {
                    apply_to_next!(1, F::LANES);
                    done += F::LANES;
                }
            }
            while done < length {
                let count = F::LANES.min(length - done);
                apply_to_next!(1, count);
                done += count;
            }
            for (average, total) in totals.into_iter().enumerate() {
                if wants(average) {
                    self.sums[row][average] = sum_of(total);
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn packed<S: Simd>(self, simd: S, operands: Operands<F>) {
        const MOST_LANES: usize = <f32 as Float>::LANES;
        /// A value for each element, and room for a vector that runs over the end.
        type Column<T> = MaybeUninit<[T; PACKED_BLOCK + 2 * MOST_LANES]>;
        let Block { sample: first_sample, rows, length, .. } = *self.block;
        let (elements, signature, settings) =
            (rows * length, operands.signature, self.runner.settings);
        let mut steps = Column::<*const Coefficients<F>>::uninit();
        let mut factors = [Column::<F>::uninit(); FACTORS];
        let mut terms = [Column::<F>::uninit(); AVERAGES];
        let steps = steps.as_mut_ptr().cast::<*const Coefficients<F>>();
        let factors = factors.each_mut().map(|column| column.as_mut_ptr().cast::<F>());
        let terms = terms.each_mut().map(|column| column.as_mut_ptr().cast::<F>());
        let table = self.runner.table.as_ptr();

        // SAFETY: a column has room for the block, and each part is written before it is read.
        unsafe {
            let (positions, times) = (self.runner.positions, self.runner.times);
            for row in 0..rows {
                let step = table.add(position(positions, times, first_sample + row));
                steps.add(row * length).cast::<[_; PACKED_SAMPLE]>().write([step; PACKED_SAMPLE]);
            }
            steps.add(elements).cast::<[_; MOST_LANES]>().write([steps.read(); MOST_LANES]);
            for factor in signature.factors.iter() {
                for row in 0..rows {
                    let values = [self.factor(factor, row); PACKED_SAMPLE];
                    factors[factor].add(row * length).cast::<[F; PACKED_SAMPLE]>().write(values);
                }
                factors[factor].add(elements).write_bytes(0, F::LANES);
            }
            for done in (0..elements).step_by(F::LANES) {
                let samples = SamplePerLane { steps, factors, first: done };
                let range = done..elements.min(done + F::LANES);
                let values =
                    Piece::<S, F, _, 1>::apply::<K>(simd, &operands, settings, &samples, 0, range);
                for average in 0..AVERAGES {
                    if K::CAN_AVERAGE && signature.averages.contains(average) {
                        values[average].store(terms[average].add(done), F::LANES);
                    }
                }
            }
            for average in signature.averages.iter() {
                let terms = std::slice::from_raw_parts(terms[average], elements);
                match length {
                    1 => add_rows::<F, 1>(terms, self.sums, average),
                    2 => add_rows::<F, 2>(terms, self.sums, average),
                    3 => add_rows::<F, 3>(terms, self.sums, average),
                    _ => add_rows::<F, PACKED_SAMPLE>(terms, self.sums, average),
                }
            }
        }
    }
}

/// Where a sample's step is in the table.
///
/// # Safety
/// The sample must be in the job, whose timesteps are each known to have a step.
#[inline(always)]
unsafe fn position(positions: &[u32], times: HostTimes, sample: usize) -> usize {
    // SAFETY: the caller's promise.
    unsafe {
        let t = match times {
            HostTimes::Shared(t) => t,
            HostTimes::PerSample(times) => *times.get_unchecked(sample),
        };
        *positions.get_unchecked(t as usize) as usize
    }
}

/// Adds halves together until one lane is left.
#[inline(always)]
fn sum_of<S: Simd>(mut lanes: f64x8<S>) -> f64 {
    lanes += lanes.slide::<4>(lanes);
    lanes += lanes.slide::<2>(lanes);
    lanes[0] + lanes[1]
}

/// What [`sum_of`] would give for each row.
fn add_rows<F: Float, const LENGTH: usize>(terms: &[F], sums: &mut [Sums], average: usize) {
    for (row, sums) in terms.as_chunks::<LENGTH>().0.iter().zip(sums) {
        // Adding -0.0 changes nothing, so the compiler drops it.
        let term = |index: usize| row.get(index).map_or(-0.0, |&term| term.into());
        sums[average] = (term(0) + term(2)) + (term(1) + term(3));
    }
}
