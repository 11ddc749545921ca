//! A few vectors of a block, as a formula sees them.

use super::block::Strided;
use super::runner::Operands;
use crate::cpu::vectors::{float::Float, lanes::Lanes, memory::prefetch_ahead};
use crate::math::coefficients::{Coefficients, Settings};
use crate::math::formula::{Elements, Formula};
use crate::math::signature::{AVERAGES, FACTORS, Factor, Input, Signature};
use fearless_simd::prelude::*;
use std::marker::PhantomData;
use std::ops::Range;

/// A row of a block. It holds its numbers by value, so the compiler knows that no store changes them.
pub struct Row<F> {
    pub index: usize,
    pub settings: Settings<F>,
    pub step: Coefficients<F>,
    pub factors: [F; FACTORS],
}

/// Only [`Piece::apply`] makes one, and its caller vouches for what `read` and `write` trust.
pub struct Piece<'a, S: Simd, F: Float, K, const N: usize> {
    simd: S,
    operands: &'a Operands<F>,
    row: &'a Row<F>,
    offset: usize,
    /// In each vector.
    count: usize,
    terms: [Lanes<S, F, N>; AVERAGES],
    formula: PhantomData<K>,
}

impl<S: Simd, F: Float, K: Formula, const N: usize> Piece<'_, S, F, K, N> {
    /// Runs the formula on `elements` of a row, and returns its terms for the averages. They fill
    /// `N` vectors, or a part of a lone one.
    ///
    /// # Safety
    /// The operands must cover those elements.
    #[inline(always)]
    pub unsafe fn apply(
        simd: S,
        operands: &Operands<F>,
        row: &Row<F>,
        elements: Range<usize>,
    ) -> [Lanes<S, F, N>; AVERAGES] {
        let (offset, count) = (elements.start, (elements.end - elements.start) / N);
        let (terms, formula) = ([Lanes::splat(simd, F::default()); AVERAGES], PhantomData::<K>);
        let mut piece = Piece { simd, operands, row, offset, count, terms, formula };
        K::apply(&mut piece);
        piece.terms
    }

    #[inline(always)]
    fn address(&self, rows: Strided<F>) -> *mut F {
        rows.first.wrapping_add(self.row.index * rows.stride + self.offset)
    }
}

impl<S: Simd, F: Float, K: Formula, const N: usize> Elements for Piece<'_, S, F, K, N> {
    type Real = Lanes<S, F, N>;

    #[inline(always)]
    fn signature(&self) -> Signature {
        self.operands.signature
    }
    #[inline(always)]
    fn settings(&self) -> Settings<Self::Real> {
        self.row.settings.map(
            #[inline(always)]
            |value| Lanes::splat(self.simd, value),
        )
    }
    #[inline(always)]
    fn coefficients(&self) -> Coefficients<Self::Real> {
        self.row.step.map(
            #[inline(always)]
            |value| Lanes::splat(self.simd, value),
        )
    }
    #[inline(always)]
    fn factor_or(&self, factor: Factor, otherwise: Self::Real) -> Self::Real {
        match self.operands.signature.factors.contains(factor as usize) {
            true => Lanes::splat(self.simd, self.row.factors[factor as usize]),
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
        if self.count == F::LANES {
            prefetch_ahead(from, N);
        }
        // SAFETY: the promise made to `apply`.
        unsafe { Lanes::load(self.simd, from, self.count) }
    }
    #[inline(always)]
    fn write(&mut self, output: usize, value: Self::Real) {
        let to = self.address(self.operands.outputs[output]);
        // SAFETY: the promise made to `apply`. Uncached outputs are aligned.
        unsafe {
            match (self.wants(output), self.count == F::LANES) {
                (true, true) => value.store_in_bulk(to, self.operands.uncached),
                (true, false) => value.store(to, self.count),
                (false, _) => {}
            }
        }
    }
    #[inline(always)]
    fn average(&mut self, average: usize, value: Self::Real) {
        const { assert!(K::CAN_AVERAGE, "a formula that averages must set CAN_AVERAGE") };
        self.terms[average] = value;
    }
}
