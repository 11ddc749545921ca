//! The reverse step, from the network's raw output to x at the previous timestep.

use super::form::{Choices, Form, Input, Limit, Prediction, Set};
use super::formula::{Elements, Formula, by_timestep, read_v};
use super::real::Real;
use super::variance::deviation_at_any_step;

pub struct Step;

impl Step {
    pub const X_PREV: usize = 0;
    pub const MEAN: usize = 1;
    pub const LOG_VARIANCE: usize = 2;
    pub const X0: usize = 3;
}

impl Formula for Step {
    const NAME: &str = "step";
    const PICOSECONDS: usize = 200;
    const HAS_USUAL: bool = true;
    const CAN_RANK: bool = true;

    #[inline(always)]
    fn needs(form: Form) -> &'static [Input] {
        form.choices.variance.without_v_if_fixed(&[Input::X, Input::Model, Input::V])
    }

    #[inline(always)]
    fn usual(form: Form) -> Form {
        Form {
            choices: Choices { limit: Limit::Clip, ..Choices::default() },
            inputs: Set::of_inputs(&[Input::X, Input::Model, Input::V, Input::Noise]),
            outputs: form.outputs & Set::EMPTY.with(Self::X_PREV).with(Self::X0),
            above_lowest: true,
            ..Form::default()
        }
    }

    #[inline(always)]
    fn apply<E: Elements>(e: &mut E) {
        let (step, v) = (e.coefficients(), read_v(e));
        let deviation = deviation_at_any_step(v, step.half_gap, step.root_middle);
        let x = e.read(Input::X);
        let x0 = limited(e, predicted_x0(e, x));

        let mut mean = step.mean_from_x0.mul_add(x0, step.mean_from_x * x);
        if e.has(Input::ClassifierGrad) {
            mean = (deviation * deviation).mul_add(e.read(Input::ClassifierGrad), mean);
        }
        let mut x_prev = mean;
        if e.has(Input::Noise) {
            [x_prev] = by_timestep(
                (e.form(), &step),
                #[inline(always)]
                || [(deviation * e.settings().temperature).mul_add(e.read(Input::Noise), mean)],
                #[inline(always)]
                || [mean],
            );
        }

        e.write(Self::X_PREV, x_prev);
        e.write(Self::MEAN, mean);
        e.write(Self::LOG_VARIANCE, step.log_variance(v));
        e.write(Self::X0, x0);
    }

    /// What is not finite ranks as 0. At the top it would raise the threshold, and so shrink every
    /// other element.
    #[inline(always)]
    fn ranked<E: Elements>(e: &E) -> Option<E::Real> {
        let size = predicted_x0(e, e.read(Input::X)).abs();
        Some(E::Real::select(size.le(size.constant(E::Real::LARGEST)), size, size.constant(0.0)))
    }
}

#[inline(always)]
fn predicted_x0<E: Elements>(e: &E, x: E::Real) -> E::Real {
    let step = e.coefficients();
    let mut y = e.read(Input::Model);
    if e.has(Input::Uncond) {
        let uncond = e.read(Input::Uncond);
        y = e.settings().guidance_scale.mul_add(y - uncond, uncond);
    }
    match e.form().choices.prediction {
        Prediction::Epsilon => (-step.noise_level).mul_add(y, x) * step.inverse_signal,
        Prediction::Sample => y,
        Prediction::Velocity => (-step.noise_level).mul_add(y, step.signal * x),
    }
}

#[inline(always)]
fn limited<E: Elements>(e: &E, x0: E::Real) -> E::Real {
    let settings = e.settings();
    match e.form().choices.limit {
        Limit::None | Limit::Clip => x0.within(settings.limit),
        Limit::Threshold => {
            let [below, above] = e.order_statistics();
            let quantile = settings.quantile_fraction.mul_add(above - below, below);
            let threshold = quantile.at_least(x0.constant(1.0)).at_most(settings.limit);
            x0.within(threshold) / threshold
        }
    }
}
