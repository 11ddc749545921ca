//! The contract between a formula and the back end that runs it over a batch.

use super::coefficients::{Coefficients, Settings};
use super::real::Real;
use super::signature::{Factor, Input, Signature, VarianceKind};

/// What happens to each element. A formula reads all of its inputs before it writes, so that an
/// output may replace an input.
pub trait Formula {
    const NAME: &str;
    /// The time that an f32 element takes on one core, roughly: it decides when threads pay.
    const PICOSECONDS: usize;
    /// Whether `apply` calls [`Elements::average`], which does not compile without this.
    const CAN_AVERAGE: bool = false;
    /// Puts the commonest choices in place of a signature's own. A back end that compiles ahead of
    /// time may have a loop just for the jobs that this leaves unchanged.
    const USUAL: Option<fn(Signature) -> Signature> = None;

    /// The inputs that `apply` reads without asking whether they are there.
    fn needs(signature: Signature) -> &'static [Input];

    fn apply<E: Elements>(e: &mut E);
}

/// Some elements, as a back end presents them.
pub trait Elements {
    type Real: Real;

    fn signature(&self) -> Signature;
    fn settings(&self) -> Settings<Self::Real>;
    fn coefficients(&self) -> Coefficients<Self::Real>;
    fn factor_or(&self, factor: Factor, otherwise: Self::Real) -> Self::Real;
    /// The two magnitudes of x0 on either side of the sample's quantile.
    fn order_statistics(&self) -> [Self::Real; 2];

    fn read(&self, input: Input) -> Self::Real;
    /// Does nothing unless the output is wanted.
    fn write(&mut self, output: usize, value: Self::Real);
    /// Counts `value` towards one of the sample's averages, if that is wanted.
    fn average(&mut self, average: usize, value: Self::Real);

    #[inline(always)]
    fn has(&self, input: Input) -> bool {
        self.signature().inputs.contains(input as usize)
    }

    #[inline(always)]
    fn wants(&self, output: usize) -> bool {
        self.signature().outputs.contains(output)
    }
}

/// `above()`, or `lowest()` for a sample at the chain's lowest timestep.
#[inline(always)]
pub fn by_timestep<R: Real, const N: usize>(
    (signature, step): (Signature, &Coefficients<R>),
    above: impl FnOnce() -> [R; N],
    lowest: impl FnOnce() -> [R; N],
) -> [R; N] {
    if signature.above_lowest {
        above()
    } else {
        R::either(step.is_lowest.is_zero(), above, lowest)
    }
}

/// The network's v, or the end of the curve that a fixed variance stands at.
#[inline(always)]
pub fn read_v<E: Elements>(e: &E) -> E::Real {
    let is_lowest = e.coefficients().is_lowest;
    match e.signature().choices.variance {
        VarianceKind::LearnedRange => e.read(Input::V),
        VarianceKind::LowerEnd => is_lowest.constant(-1.0),
        // At the lowest timestep both fixed variances are the substitute for beta_tilde.
        VarianceKind::UpperEnd => is_lowest * -2.0 + 1.0,
    }
}
