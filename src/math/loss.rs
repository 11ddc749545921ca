//! The loss and its gradients.

use super::exp::{exp, exp_and_remainders};
use super::formula::{Elements, Formula, by_timestep, read_v};
use super::likelihood::{LIPV_LARGEST_PIXEL, pixel_nats};
use super::real::Real;
use super::signature::{
    Choices, Data, Factor, Input, Limit, Objective, Prediction, Set, Signature,
};
use std::f64::consts::LOG2_E;

const LOG_TWO_PI: f64 = 1.8378770664093453;

pub struct Loss;

impl Loss {
    pub const GRAD_MODEL: usize = 0;
    pub const GRAD_V: usize = 1;
    pub const GRAD_X0: usize = 2;
    pub const GRAD_NOISE: usize = 3;

    pub const LOSS: usize = 0;
    pub const MSE: usize = 1;
    pub const VB: usize = 2;

    #[inline(always)]
    fn usual(signature: Signature) -> Signature {
        Signature {
            choices: Choices { data: signature.choices.data, ..Choices::default() },
            inputs: Set::of_inputs(&[Input::X, Input::Noise, Input::Model, Input::V]),
            outputs: signature.outputs & Set::EMPTY.with(Self::GRAD_MODEL).with(Self::GRAD_V),
            factors: signature.factors
                & Set::EMPTY.with(Factor::Weight as usize).with(Factor::MseWeight as usize),
            averages: signature.averages,
            above_lowest: true,
        }
    }
}

impl Formula for Loss {
    const NAME: &str = "loss";
    const PICOSECONDS: usize = 300;
    const CAN_AVERAGE: bool = true;
    const USUAL: Option<fn(Signature) -> Signature> = Some(Self::usual);

    #[inline(always)]
    fn needs(signature: Signature) -> &'static [Input] {
        signature.choices.variance.without_v_if_fixed(&[
            Input::X,
            Input::Noise,
            Input::Model,
            Input::V,
        ])
    }

    #[inline(always)]
    fn apply<E: Elements>(e: &mut E) {
        let (step, settings, signature) = (e.coefficients(), e.settings(), e.signature());
        let ratio = VarianceRatio::of(read_v(e), step.half_gap);
        let (x0, noise) = (e.read(Input::X), e.read(Input::Noise));
        let (zero, one) = (x0.constant(0.0), x0.constant(1.0));

        // The predicted x0 is linear in the network's output. Taking its error as slope * miss
        // avoids x_t, and with it a subtraction that would cancel most of an f32's digits.
        let (target, target_by_x0, target_by_noise, slope) = match signature.choices.prediction {
            Prediction::Epsilon => (noise, zero, one, -step.noise_level * step.inverse_signal),
            Prediction::Sample => (x0, one, zero, one),
            Prediction::Velocity => {
                let target = step.signal.mul_add(noise, -step.noise_level * x0);
                (target, -step.noise_level, step.signal, -step.noise_level)
            }
        };
        let mut miss = e.read(Input::Model) - target;
        if signature.choices.data == Data::Pixels {
            let scaled = x0.abs().le(x0.constant(LIPV_LARGEST_PIXEL.into()));
            miss = E::Real::select(scaled, miss, x0.constant(f64::NAN));
        }
        let (mut error, mut error_by_miss, mut error_by_x0) = (slope * miss, slope, zero);
        if signature.choices.limit == Limit::Clip {
            let predicted = x0 + error;
            let clipped = settings.limit.lt(predicted.abs());
            error = E::Real::select(clipped, predicted.within(settings.limit) - x0, error);
            error_by_miss = E::Real::select(clipped, zero, slope);
            error_by_x0 = E::Real::select(clipped, -one, zero);
        }
        let [vb, by_error, by_log_variance] = bound(e, x0, error, &ratio);

        // How much this element counts in its sample's averages.
        let count = match signature.factors.contains(Factor::MaskAverage as usize) {
            true => Some(e.read(Input::Mask).scales(one / e.factor_or(Factor::MaskAverage, one))),
            false => None,
        };
        let hybrid = signature.choices.objective == Objective::Hybrid;

        if !signature.outputs.is_empty() {
            let weight = e.factor_or(Factor::Weight, one);
            let [mse_weight, vb_weight] =
                if hybrid { [weight, weight * settings.vb_weight] } else { [zero, weight] };
            let mse_weight = e.factor_or(Factor::MseWeight, mse_weight);
            let mse_share = counted(count, mse_weight * (settings.per_element * 2.0));
            let vb_share = counted(count, vb_weight * (settings.per_element * LOG2_E));

            let through_mse = mse_share.scales(miss);
            let by_miss = through_mse + (vb_share * error_by_miss).scales(by_error);
            // The hybrid objective lets the bound train v alone.
            e.write(Self::GRAD_MODEL, if hybrid { through_mse } else { by_miss });
            e.write(Self::GRAD_V, (vb_share * step.half_gap).scales(by_log_variance));
            if e.wants(Self::GRAD_X0) || e.wants(Self::GRAD_NOISE) {
                let through_clip = (vb_share * error_by_x0).scales(by_error);
                e.write(Self::GRAD_X0, through_clip - target_by_x0.scales(by_miss));
                e.write(Self::GRAD_NOISE, (-target_by_noise).scales(by_miss));
            }
        }
        if !signature.averages.is_empty() {
            let (mse, weight) = (miss * miss, settings.vb_weight);
            let both = E::Real::select(weight.is_zero(), mse, weight.mul_add(vb, mse));
            let mut terms = [counted(count, if hybrid { both } else { vb }), counted(count, vb)];
            if signature.choices.data == Data::Continuous && !signature.above_lowest {
                terms = [finite_below(terms[0]), finite_below(terms[1])];
            }
            e.average(Self::LOSS, terms[0]);
            e.average(Self::MSE, counted(count, mse));
            e.average(Self::VB, terms[1]);
        }
    }
}

#[inline(always)]
fn counted<R: Real>(count: Option<R>, value: R) -> R {
    match count {
        Some(count) => count.scales(value),
        None => value,
    }
}

/// A log density can be hugely negative, and minus infinity would cancel plus infinity to NaN.
/// Any sample's sum of these limits, which is a double, is still finite.
#[inline(always)]
fn finite_below<R: Real>(value: R) -> R {
    value.at_least(value.constant(if R::DOUBLE { -1e290 } else { -1e38 }))
}

/// The network's variance, through u = f gap = log(Sigma / beta_tilde). Its exponential is the
/// longest chain of steps in the loss, so it is started first.
struct VarianceRatio<R> {
    v: R,
    minus_u: R,
    /// exp(-u), then that less 1, then that less -u.
    exponentials: [R; 3],
}

impl<R: Real> VarianceRatio<R> {
    #[inline(always)]
    fn of(v: R, half_gap: R) -> Self {
        let minus_u = v.mul_add(-half_gap, -half_gap);
        Self { v, minus_u, exponentials: exp_and_remainders(minus_u) }
    }
}

/// The step's term of the variational bound in bits, and the derivatives of that in nats by the
/// error of the predicted x0 and by log(Sigma).
///
/// With z = d / sqrt(beta_tilde), the KL divergence is
/// (u + expm1(-u) + z^2 exp(-u)) / 2. Its first two terms nearly cancel, so they come as one.
#[inline(always)]
fn bound<E: Elements>(
    e: &E,
    x0: E::Real,
    error: E::Real,
    ratio: &VarianceRatio<E::Real>,
) -> [E::Real; 3] {
    let step = e.coefficients();
    let VarianceRatio { v, minus_u, exponentials: [shrink, past_one, past_linear] } = *ratio;
    // Through `scales`, a perfect prediction costs nothing even where exp(-u) has overflowed.
    let z = error * step.error_scale;
    by_timestep(
        (e.signature(), &step),
        #[inline(always)]
        || {
            let pull = z.scales(shrink);
            let distance = z * pull;
            [
                (past_linear + distance) * (LOG2_E / 2.0),
                pull * step.error_scale,
                (past_one + distance) * -0.5,
            ]
        },
        #[inline(always)]
        || match e.signature().choices.data {
            Data::Pixels | Data::UncheckedPixels => {
                let [nats, by_error, by_log_variance] =
                    pixel_nats(x0, error, exp(minus_u * 0.5) * step.error_scale);
                [nats * LOG2_E, by_error, by_log_variance]
            }
            Data::Continuous => {
                let pull = z.scales(shrink);
                let twice = finite_below(step.log_variance(v)) + LOG_TWO_PI + z * pull;
                [twice * (LOG2_E / 2.0), pull * step.error_scale, (z * pull - 1.0) * -0.5]
            }
        },
    )
}

/// The average of each sample's mask, or NaN if any of it is negative.
pub struct MaskAverage;

impl Formula for MaskAverage {
    const NAME: &str = "mask_average";
    const PICOSECONDS: usize = 50;
    const CAN_AVERAGE: bool = true;

    fn needs(_: Signature) -> &'static [Input] {
        &[Input::Mask]
    }

    #[inline(always)]
    fn apply<E: Elements>(e: &mut E) {
        let mask = e.read(Input::Mask);
        e.average(0, E::Real::select(mask.lt(mask.constant(0.0)), mask.constant(f64::NAN), mask));
    }
}
