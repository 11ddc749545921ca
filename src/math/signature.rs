//! Which tensors a job has, and which of the options that select code it has chosen.

pub const INPUTS: usize = 8;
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
    /// The x0 that the step above predicted.
    PreviousX0,
}

/// What has a value for each sample.
#[derive(Clone, Copy)]
pub enum Factor {
    Weight,
    MseWeight,
    /// The back end works this out first, whenever there is a mask.
    MaskAverage,
}

/// Everything about a job that selects code: its choices, and which tensors it has.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Signature {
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
    pub sampler: Sampler,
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
    /// Fixed at beta_tilde, where v is -1.
    LowerEnd,
    /// Fixed where v is 1: at beta, or in a fitted table at the fitted variance.
    UpperEnd,
}

impl VarianceKind {
    /// The last of `inputs` must be v.
    #[inline(always)]
    pub fn without_v_if_fixed(self, inputs: &[Input]) -> &[Input] {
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
pub enum Sampler {
    #[default]
    Ddpm,
    /// The second is the first with [`Input::PreviousX0`].
    DdimOrMultistep,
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
