//! Training: forward noising, the loss with its gradient, and the bound's prior term.

use super::exp::{exp, exp_and_remainders};
use super::formula::{Data, Elements, Formula, Input, Limit, Objective, Prediction, read_v};
use super::likelihood::pixel_nats;
use super::real::Real;
use std::f64::consts::LOG2_E;

const LOG_TWO_PI: f64 = 1.8378770664093453;

/// x_t = sqrt(a) x0 + sqrt(1 - a) noise
pub struct AddNoise;

impl Formula for AddNoise {
    const NAME: &str = "add_noise";
    const PICOSECONDS: usize = 100;

    #[inline(always)]
    fn apply<E: Elements>(e: &mut E) {
        let step = e.step();
        e.write(0, step.signal.mul_add(e.read(Input::X), step.noise * e.read(Input::Noise)));
    }
}

/// KL(N(sqrt(a) x0, 1 - a) || N(0, 1)) in bits.
pub struct Prior;

impl Formula for Prior {
    const NAME: &str = "prior";
    const PICOSECONDS: usize = 50;
    const AVERAGES: bool = true;

    #[inline(always)]
    fn apply<E: Elements>(e: &mut E) {
        let step = e.step();
        let mean = step.signal * e.read(Input::X);
        e.average(0, mean.mul_add(mean, step.prior_offset) * (LOG2_E / 2.0));
    }
}

pub struct Loss;

impl Loss {
    pub const GRAD_MODEL: usize = 0;
    pub const GRAD_V: usize = 1;

    pub const LOSS: usize = 0;
    pub const MSE: usize = 1;
    pub const VB: usize = 2;
}

impl Formula for Loss {
    const NAME: &str = "loss";
    const PICOSECONDS: usize = 300;
    const AVERAGES: bool = true;

    #[inline(always)]
    fn apply<E: Elements>(e: &mut E) {
        let (step, settings, choices) = (e.step(), e.settings(), e.choices());
        let (x0, noise, v) = (e.read(Input::X), e.read(Input::Noise), read_v(e));

        // The predicted x0 is linear in the network's output. Taking its error as slope * miss
        // avoids x_t, and with it a subtraction that would cancel most of an f32's digits.
        let (target, mut slope) = match choices.prediction {
            Prediction::Epsilon => (noise, -step.noise * step.inverse_signal),
            Prediction::Sample => (x0, x0.constant(1.0)),
            Prediction::Velocity => (step.signal.mul_add(noise, -step.noise * x0), -step.noise),
        };
        let miss = e.read(Input::Model) - target;
        let mut error = slope * miss;
        if choices.limit == Limit::Clip {
            let predicted = x0 + error;
            let clipped = settings.limit.lt(predicted.abs());
            error = E::Real::select(clipped, predicted.within(settings.limit) - x0, error);
            slope = E::Real::select(clipped, x0.constant(0.0), slope);
        }

        let [nats, by_error, by_log_variance] = bound(e, x0, error, v);
        let (mse, vb) = (miss * miss, nats * LOG2_E);
        let share = e.weight() * settings.per_element;
        let vb_by_v = step.half_gap * LOG2_E;
        let (loss, grad_model, grad_v) = match choices.objective {
            Objective::Hybrid => (
                settings.vb_weight.mul_add(vb, mse),
                miss * (share * 2.0),
                by_log_variance * (vb_by_v * share * settings.vb_weight),
            ),
            Objective::Bound => {
                (vb, by_error * (slope * (share * LOG2_E)), by_log_variance * (vb_by_v * share))
            }
        };

        e.write(Self::GRAD_MODEL, grad_model);
        e.write(Self::GRAD_V, grad_v);
        e.average(Self::LOSS, loss);
        e.average(Self::MSE, mse);
        e.average(Self::VB, vb);
    }
}

/// The step's term of the variational bound in nats, and its derivatives by the error of the
/// predicted x0 and by log(Sigma).
///
/// With u = f gap = log(Sigma / beta_tilde) and z = d / sqrt(beta_tilde), the KL divergence is
/// (u + expm1(-u) + z^2 exp(-u)) / 2. Its first two terms nearly cancel, so they come as one.
#[inline(always)]
fn bound<E: Elements>(e: &E, x0: E::Real, error: E::Real, v: E::Real) -> [E::Real; 3] {
    let step = e.step();
    let minus_u = (v + 1.0) * -step.half_gap;
    let z = error * step.error_scale;
    E::Real::either(
        step.is_not_first(),
        #[inline(always)]
        || {
            let [shrink, past_one, past_linear] = exp_and_remainders(minus_u);
            let pull = scaled(z, shrink);
            let distance = z * pull;
            [(past_linear + distance) * 0.5, pull * step.error_scale, (past_one + distance) * -0.5]
        },
        #[inline(always)]
        || match e.choices().data {
            Data::Pixels => pixel_nats(x0, error, exp(minus_u * 0.5) * step.error_scale),
            Data::Continuous => {
                let pull = scaled(z, exp(minus_u));
                let nats = (step.log_variance(v) + LOG_TWO_PI + z * pull) * 0.5;
                [nats, pull * step.error_scale, (z * pull - 1.0) * -0.5]
            }
        },
    )
}

/// A perfect prediction costs nothing, even where a runaway v has overflowed the factor.
#[inline(always)]
fn scaled<R: Real>(z: R, factor: R) -> R {
    R::select(z.abs().le(z.constant(0.0)), z, z * factor)
}
