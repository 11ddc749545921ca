//! The contract between a formula and the back end that runs it over a batch.

use super::coefficients::{Coefficients, Settings};
use super::real::Real;

pub const INPUTS: usize = 6;
pub const OUTPUTS: usize = 4;
pub const MEANS: usize = 3;

#[derive(Clone, Copy)]
pub enum Input {
    /// The caller's buffer or the generator: a formula cannot tell.
    Noise,
    /// x_t when sampling, x0 when training.
    X,
    /// The mean channels of the network's output.
    Model,
    V,
    Uncond,
    ClassifierGrad,
}

/// What happens to each element. A formula reads all of its inputs before it writes, so that an
/// output may replace an input.
pub trait Formula {
    const NAME: &str;
    /// The time that an f32 element takes on one core, roughly: it decides when threads pay.
    const PICOSECONDS: usize;
    /// Whether `apply` calls [`Elements::average`].
    const AVERAGES: bool = false;

    fn apply<E: Elements>(e: &mut E);

    /// The finite, non-negative values that [`Elements::order_statistics`] are taken of.
    #[inline(always)]
    fn ranked<E: Elements>(_: &E) -> Option<E::Real> {
        None
    }
}

/// Some elements of one sample, as a back end presents them.
pub trait Elements {
    type Real: Real;

    fn choices(&self) -> Choices;
    fn settings(&self) -> Settings<Self::Real>;
    fn step(&self) -> Coefficients<Self::Real>;
    /// The sample's weight, or 1.
    fn weight(&self) -> Self::Real;
    /// The sample's two `ranked` values on either side of its quantile.
    fn order_statistics(&self) -> [Self::Real; 2];

    fn has(&self, input: Input) -> bool;
    fn read(&self, input: Input) -> Self::Real;
    fn wants(&self, output: usize) -> bool;
    fn write(&mut self, output: usize, value: Self::Real);
    /// Counts `value` towards one of the sample's means.
    fn average(&mut self, mean: usize, value: Self::Real);
}

/// The caller's options that select code.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Choices {
    pub prediction: Prediction,
    pub variance: VarianceKind,
    pub limit: Limit,
    pub objective: Objective,
    pub data: Data,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub enum Prediction {
    #[default]
    Epsilon,
    Sample,
    Velocity,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub enum VarianceKind {
    #[default]
    LearnedRange,
    FixedSmall,
    FixedLarge,
}

/// What is done to the predicted x0.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub enum Limit {
    #[default]
    None,
    Clip,
    Threshold,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub enum Objective {
    #[default]
    Hybrid,
    Bound,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub enum Data {
    #[default]
    Pixels,
    Continuous,
}

/// The network's v, or the end of the curve that a fixed variance stands at.
#[inline(always)]
pub fn read_v<E: Elements>(e: &E) -> E::Real {
    let is_first = e.step().is_first;
    match e.choices().variance {
        VarianceKind::LearnedRange => e.read(Input::V),
        VarianceKind::FixedSmall => is_first.constant(-1.0),
        // At the first step both fixed variances are the substitute for beta_tilde.
        VarianceKind::FixedLarge => is_first * -2.0 + 1.0,
    }
}
