//! The contract between a formula and the back end that runs it over a batch.

use super::coefficients::{Coefficients, Settings};
use super::real::Real;

pub const INPUTS: usize = 7;
pub const FACTORS: usize = 3;
pub const OUTPUTS: usize = 4;
pub const AVERAGES: usize = 3;

/// What has a value for each element.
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
    Mask,
}

/// What has a value for each sample.
#[derive(Clone, Copy)]
pub enum Factor {
    Weight,
    MseWeight,
    /// The back end works this out first, whenever there is a mask.
    MaskAverage,
}

/// What happens to each element. A formula reads all of its inputs before it writes, so that an
/// output may replace an input.
pub trait Formula {
    const NAME: &str;
    /// The time that an f32 element takes on one core, roughly: it decides when threads pay.
    const PICOSECONDS: usize;
    /// Whether `apply` calls [`Elements::average`].
    const CAN_AVERAGE: bool = false;
    /// Whether it has its own `usual`, and its own `ranked`.
    const HAS_USUAL: bool = false;
    const CAN_RANK: bool = false;

    /// The inputs that `apply` reads without asking whether they are there.
    fn needs(form: Form) -> &'static [Input];

    fn apply<E: Elements>(e: &mut E);

    /// `form` with the commonest choices in place of its own. A back end that compiles ahead of
    /// time may have a loop just for jobs that this leaves unchanged.
    #[inline(always)]
    fn usual(form: Form) -> Form {
        form
    }

    /// The finite, non-negative values that [`Elements::order_statistics`] are taken of.
    #[inline(always)]
    fn ranked<E: Elements>(_: &E) -> Option<E::Real> {
        None
    }
}

/// Some elements, as a back end presents them.
pub trait Elements {
    type Real: Real;

    fn form(&self) -> Form;
    fn settings(&self) -> Settings<Self::Real>;
    fn step(&self) -> Coefficients<Self::Real>;
    fn factor_or(&self, factor: Factor, otherwise: Self::Real) -> Self::Real;
    /// The sample's two `ranked` values on either side of its quantile.
    fn order_statistics(&self) -> [Self::Real; 2];

    fn read(&self, input: Input) -> Self::Real;
    /// Does nothing unless the output is wanted.
    fn write(&mut self, output: usize, value: Self::Real);
    /// Counts `value` towards one of the sample's averages, if that is wanted.
    fn average(&mut self, average: usize, value: Self::Real);

    #[inline(always)]
    fn has(&self, input: Input) -> bool {
        self.form().inputs.contains(input as usize)
    }

    #[inline(always)]
    fn wants(&self, output: usize) -> bool {
        self.form().outputs.contains(output)
    }
}

/// Everything about a job that selects code: its choices, and which tensors it has.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Form {
    pub choices: Choices,
    pub inputs: Set,
    pub factors: Set,
    pub outputs: Set,
    pub averages: Set,
    /// Whether the back end has made sure that no sample is at the lowest timestep.
    pub above_lowest: bool,
}

/// Some numbers below 8.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Set(u8);

impl Set {
    pub const EMPTY: Self = Self(0);

    #[inline(always)]
    pub fn of_inputs(inputs: &[Input]) -> Self {
        inputs.iter().fold(Self::EMPTY, |set, &input| set.with(input as usize))
    }

    #[inline(always)]
    pub fn with(self, number: usize) -> Self {
        Self(self.0 | 1 << number)
    }

    #[inline(always)]
    pub fn contains(self, number: usize) -> bool {
        self.0 >> number & 1 != 0
    }

    #[inline(always)]
    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    /// From the lowest up.
    #[inline(always)]
    pub fn iter(mut self) -> impl Iterator<Item = usize> {
        std::iter::from_fn(move || {
            let lowest = (self.0 != 0).then_some(self.0.trailing_zeros() as usize);
            self.0 &= self.0.wrapping_sub(1);
            lowest
        })
    }
}

impl std::ops::BitAnd for Set {
    type Output = Self;

    #[inline(always)]
    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

/// The caller's options that select code.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Choices {
    pub prediction: Prediction,
    pub variance: VarianceKind,
    pub limit: Limit,
    pub objective: Objective,
    pub data: Data,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Prediction {
    #[default]
    Epsilon,
    Sample,
    Velocity,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum VarianceKind {
    #[default]
    LearnedRange,
    FixedSmall,
    FixedLarge,
}

impl VarianceKind {
    /// `inputs`, which end in v, less that if the variance is fixed.
    #[inline(always)]
    pub fn with_v(self, inputs: &[Input]) -> &[Input] {
        &inputs[..inputs.len() - usize::from(self != Self::LearnedRange)]
    }
}

/// What is done to the predicted x0.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Limit {
    #[default]
    None,
    Clip,
    Threshold,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Objective {
    #[default]
    Hybrid,
    Bound,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Data {
    #[default]
    Pixels,
    UncheckedPixels,
    Continuous,
}

/// `above()`, or `lowest()` for a sample at the chain's lowest timestep.
#[inline(always)]
pub fn by_timestep<R: Real, const N: usize>(
    (form, step): (Form, &Coefficients<R>),
    above: impl FnOnce() -> [R; N],
    lowest: impl FnOnce() -> [R; N],
) -> [R; N] {
    if form.above_lowest { above() } else { R::either(step.is_lowest.is_zero(), above, lowest) }
}

/// The network's v, or the end of the curve that a fixed variance stands at.
#[inline(always)]
pub fn read_v<E: Elements>(e: &E) -> E::Real {
    let is_lowest = e.step().is_lowest;
    match e.form().choices.variance {
        VarianceKind::LearnedRange => e.read(Input::V),
        VarianceKind::FixedSmall => is_lowest.constant(-1.0),
        // At the lowest timestep both fixed variances are the substitute for beta_tilde.
        VarianceKind::FixedLarge => is_lowest * -2.0 + 1.0,
    }
}
