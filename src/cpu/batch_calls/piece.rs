//! A few vectors of a block, as a formula sees them.

use super::block::Strided;
use super::runner::Operands;
use crate::cpu::vectors::float::Float;
use crate::cpu::vectors::lanes::{Lanes, per_vector};
use crate::cpu::vectors::memory::prefetch_ahead;
use crate::math::coefficients::{Coefficients, Settings};
use crate::math::formula::{Elements, Formula};
use crate::math::signature::{AVERAGES, FACTORS, Factor, Input, Signature};
use fearless_simd::prelude::*;
use std::ops::Range;

/// Where the lanes get the numbers that belong to their sample. The caller of a method promises that
/// there are numbers for `N` whole vectors, and that the factor is present.
pub trait Numbers<F: Float> {
    /// Whether the lanes are a long row's, of which much is likely still to come.
    const PREFETCHES: bool;

    unsafe fn step<S: Simd, const N: usize>(&self, simd: S) -> Coefficients<Lanes<S, F, N>>;
    unsafe fn factor<S: Simd, const N: usize>(&self, simd: S, factor: usize) -> Lanes<S, F, N>;
}

/// One sample for all the lanes. It is held by value, so the compiler knows that no store changes it.
pub struct OneSample<F> {
    pub step: Coefficients<F>,
    pub factors: [F; FACTORS],
}

impl<F: Float> Numbers<F> for OneSample<F> {
    const PREFETCHES: bool = true;

    #[inline(always)]
    unsafe fn step<S: Simd, const N: usize>(&self, simd: S) -> Coefficients<Lanes<S, F, N>> {
        self.step.map(
            #[inline(always)]
            |value| Lanes::splat(simd, value),
        )
    }

    #[inline(always)]
    unsafe fn factor<S: Simd, const N: usize>(&self, simd: S, factor: usize) -> Lanes<S, F, N> {
        Lanes::splat(simd, self.factors[factor])
    }
}

/// A sample for each lane, from columns that have an entry for each element from `first` on.
pub struct SamplePerLane<F> {
    pub steps: *const *const Coefficients<F>,
    pub factors: [*mut F; FACTORS],
    pub first: usize,
}

impl<F: Float> Numbers<F> for SamplePerLane<F> {
    const PREFETCHES: bool = false;

    /// The compiler drops the fields that the formula does not use.
    #[inline(always)]
    unsafe fn step<S: Simd, const N: usize>(&self, simd: S) -> Coefficients<Lanes<S, F, N>> {
        Coefficients::indices().map(
            #[inline(always)]
            |field| {
                Lanes(per_vector!(i => F::Vector::from_fn(
                    simd,
                    #[inline(always)]
                    // SAFETY: the caller's promise.
                    |lane| unsafe { *(*self.steps.add(self.first + i * F::LANES + lane)).cast::<F>().add(field) },
                )))
            },
        )
    }

    #[inline(always)]
    unsafe fn factor<S: Simd, const N: usize>(&self, simd: S, factor: usize) -> Lanes<S, F, N> {
        // SAFETY: the caller's promise.
        unsafe { Lanes::load(simd, self.factors[factor].add(self.first), F::LANES) }
    }
}

/// Only [`Piece::apply`] makes one, and its caller vouches for what `read` and `write` trust.
pub struct Piece<'a, S: Simd, F: Float, Source, const N: usize> {
    simd: S,
    operands: &'a Operands<F>,
    settings: Settings<F>,
    numbers: &'a Source,
    row: usize,
    offset: usize,
    /// In each vector.
    count: usize,
    terms: [Lanes<S, F, N>; AVERAGES],
}

impl<S: Simd, F: Float, Source: Numbers<F>, const N: usize> Piece<'_, S, F, Source, N> {
    /// Runs the formula on `elements` of a row, and returns its terms for the averages. They fill
    /// `N` vectors, or a part of a lone one.
    ///
    /// # Safety
    /// The operands must cover those elements, and `numbers` must cover `N` whole vectors.
    #[inline(always)]
    pub unsafe fn apply<K: Formula>(
        simd: S,
        operands: &Operands<F>,
        settings: Settings<F>,
        numbers: &Source,
        row: usize,
        elements: Range<usize>,
    ) -> [Lanes<S, F, N>; AVERAGES] {
        let (offset, count) = (elements.start, (elements.end - elements.start) / N);
        let terms = [Lanes::splat(simd, F::default()); AVERAGES];
        let mut piece = Piece { simd, operands, settings, numbers, row, offset, count, terms };
        K::apply(&mut piece);
        piece.terms
    }

    #[inline(always)]
    fn address(&self, rows: Strided<F>) -> *mut F {
        rows.first.wrapping_add(self.row * rows.stride + self.offset)
    }
}

impl<S: Simd, F: Float, Source: Numbers<F>, const N: usize> Elements
    for Piece<'_, S, F, Source, N>
{
    type Real = Lanes<S, F, N>;

    #[inline(always)]
    fn signature(&self) -> Signature {
        self.operands.signature
    }
    #[inline(always)]
    fn settings(&self) -> Settings<Self::Real> {
        self.settings.map(
            #[inline(always)]
            |value| Lanes::splat(self.simd, value),
        )
    }
    #[inline(always)]
    fn coefficients(&self) -> Coefficients<Self::Real> {
        // SAFETY: the promise made to `apply`.
        unsafe { self.numbers.step(self.simd) }
    }
    #[inline(always)]
    fn factor_or(&self, factor: Factor, otherwise: Self::Real) -> Self::Real {
        match self.operands.signature.factors.contains(factor as usize) {
            // SAFETY: the promise made to `apply`.
            true => unsafe { self.numbers.factor(self.simd, factor as usize) },
            false => otherwise,
        }
    }
    #[inline(always)]
    fn order_statistics(&self) -> [Self::Real; 2] {
        let [below, above] = self.operands.order_statistics;
        [Lanes::splat(self.simd, below), Lanes::splat(self.simd, above)]
    }
    #[inline(always)]
    fn read(&self, input: Input) -> Self::Real {
        assert!(self.has(input), "a formula reads only inputs that its job has");
        let from = self.address(self.operands.inputs[input as usize]);
        if Source::PREFETCHES && self.count == F::LANES {
            prefetch_ahead(from, N);
        }
        // SAFETY: the promise made to `apply`.
        unsafe { Lanes::load(self.simd, from, self.count) }
    }
    #[inline(always)]
    fn write(&mut self, output: usize, value: Self::Real) {
        let to = self.address(self.operands.outputs[output]);
        // SAFETY: the promise made to `apply`. Operands that stream are aligned.
        unsafe {
            match (self.wants(output), Source::PREFETCHES && self.count == F::LANES) {
                (true, true) => value.store_in_bulk(to, self.operands.streams),
                (true, false) => value.store(to, self.count),
                (false, _) => {}
            }
        }
    }
    #[inline(always)]
    fn average(&mut self, average: usize, value: Self::Real) {
        self.terms[average] = value;
    }
}
