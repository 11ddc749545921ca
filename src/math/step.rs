//! The reverse step, from the network's raw output to x at the previous timestep.

use super::formula::{Elements, Formula, by_timestep, read_v};
use super::real::Real;
use super::signature::{Choices, Input, Limit, Prediction, Sampler, Set, Signature};
use super::variance::deviation_at_any_step;

pub struct Step;

impl Step {
    pub const X_PREV: usize = 0;
    pub const MEAN: usize = 1;
    pub const LOG_VARIANCE: usize = 2;
    pub const X0: usize = 3;

    #[inline(always)]
    fn usual(signature: Signature) -> Signature {
        Signature {
            choices: Choices { limit: signature.choices.limit, ..Choices::default() },
            inputs: Set::of_inputs(&[Input::X, Input::Model, Input::V, Input::Noise]),
            outputs: signature.outputs & Set::EMPTY.with(Self::X_PREV).with(Self::X0),
            above_lowest: true,
            ..Signature::default()
        }
    }
}

impl Formula for Step {
    const NAME: &str = "step";
    const PICOSECONDS: usize = 200;
    const USUAL: Option<fn(Signature) -> Signature> = Some(Self::usual);

    #[inline(always)]
    fn needs(signature: Signature) -> &'static [Input] {
        signature.choices.variance.without_v_if_fixed(&[Input::X, Input::Model, Input::V])
    }

    #[inline(always)]
    fn apply<E: Elements>(e: &mut E) {
        let step = e.coefficients();
        let Gaussian { x0, mean, deviation, log_variance } = match e.signature().choices.sampler {
            Sampler::Ddpm => ddpm(e),
            Sampler::DdimOrMultistep => ddim(e),
        };
        let mut x_prev = mean;
        if e.has(Input::Noise) {
            [x_prev] = by_timestep(
                (e.signature(), &step),
                #[inline(always)]
                || [(deviation * e.settings().temperature).mul_add(e.read(Input::Noise), mean)],
                #[inline(always)]
                || [mean],
            );
        }

        e.write(Self::X_PREV, x_prev);
        e.write(Self::MEAN, mean);
        e.write(Self::LOG_VARIANCE, log_variance);
        e.write(Self::X0, x0);
    }
}

/// What thresholding takes its quantile of. What is not finite counts as 0: at the top it would
/// raise the threshold, and so shrink every other element.
#[inline(always)]
pub fn magnitude_of_x0<E: Elements>(e: &E) -> E::Real {
    let value = predicted_x0(e, e.read(Input::X)).abs();
    E::Real::select(value.le(value.constant(E::Real::LARGEST)), value, value.constant(0.0))
}

/// What a sampler draws x_prev from, and the x0 that it ends up predicting.
struct Gaussian<R> {
    x0: R,
    mean: R,
    deviation: R,
    /// Only the paper's sampler is ever asked for this.
    log_variance: R,
}

/// The paper's sampler: the posterior's mean, with the network's variance.
#[inline(always)]
fn ddpm<E: Elements>(e: &E) -> Gaussian<E::Real> {
    let (step, v) = (e.coefficients(), read_v(e));
    // This branches, so it comes first, while there is nothing else to keep in registers.
    let deviation = deviation_at_any_step(v, step.half_gap, step.root_middle);
    let x = e.read(Input::X);
    let x0 = limited(e, predicted_x0(e, x));
    let mut mean = step.mean_from_x0.mul_add(x0, step.mean_from_x * x);
    if e.has(Input::ClassifierGrad) {
        mean = (deviation * deviation).mul_add(e.read(Input::ClassifierGrad), mean);
    }
    Gaussian { x0, mean, deviation, log_variance: step.log_variance(v) }
}

/// DDIM (Song and others, 2021). With the x0 of the step above it aims further along the line
/// through both, as DPM-Solver++ (2M) does (Lu and others, 2022).
///
/// ```text
/// keep = sqrt((1 - p - eta^2 beta_tilde) / (1 - a))
/// mean = (sqrt(p) - keep sqrt(a)) aim + keep x
/// ```
#[inline(always)]
fn ddim<E: Elements>(e: &E) -> Gaussian<E::Real> {
    let x = e.read(Input::X);
    let mut x0 = limited(e, predicted_x0(e, x));
    let (step, eta, zero) = (e.coefficients(), e.settings().eta, x.constant(0.0));
    if e.has(Input::ClassifierGrad) {
        let reach = step.noise_level * step.noise_level * step.inverse_signal;
        x0 = reach.mul_add(e.read(Input::ClassifierGrad), x0);
    }
    let mut aim = x0;
    if e.has(Input::PreviousX0) {
        let above = e.read(Input::PreviousX0);
        // A NaN stands for none, and fails this comparison.
        let change = E::Real::select(zero.le(above.abs()), x0 - above, zero);
        aim = x0 + step.extrapolation.scales(change);
    }

    // keep^2 goes linearly in eta^2 from DDIM's to the posterior's, and in that form nothing cancels.
    let (at_zero, at_one) = (step.noise_level_prev / step.noise_level, step.mean_from_x);
    let share = eta * eta;
    let square = share.mul_add(at_one * at_one, (-share + 1.0) * (at_zero * at_zero));
    // An eta above 1 can ask for more new noise than x_prev has in all.
    let keep = square.at_least(zero).sqrt();
    let deviation = (eta * step.root_beta_tilde).at_most(step.noise_level_prev);
    let mean = (-keep).mul_add(step.signal, step.signal_prev).mul_add(aim, keep * x);
    Gaussian { x0, mean, deviation, log_variance: zero }
}

#[inline(always)]
fn predicted_x0<E: Elements>(e: &E, x: E::Real) -> E::Real {
    let step = e.coefficients();
    let mut y = e.read(Input::Model);
    if e.has(Input::Uncond) {
        let uncond = e.read(Input::Uncond);
        y = e.settings().guidance_scale.mul_add(y - uncond, uncond);
    }
    match e.signature().choices.prediction {
        Prediction::Epsilon => (-step.noise_level).mul_add(y, x) * step.inverse_signal,
        Prediction::Sample => y,
        Prediction::Velocity => (-step.noise_level).mul_add(y, step.signal * x),
    }
}

#[inline(always)]
fn limited<E: Elements>(e: &E, x0: E::Real) -> E::Real {
    let settings = e.settings();
    match e.signature().choices.limit {
        // No limit is an infinite one, since clamping costs less than asking whether to.
        Limit::None | Limit::Clip => x0.within(settings.limit),
        Limit::Threshold => {
            let [below, above] = e.order_statistics();
            let quantile = settings.quantile_fraction.mul_add(above - below, below);
            let threshold = quantile.at_least(x0.constant(1.0)).at_most(settings.limit);
            x0.within(threshold) / threshold
        }
    }
}
