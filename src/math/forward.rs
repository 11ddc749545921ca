//! The forward process: noising, and how far its end is from pure noise.

use super::formula::{Elements, Formula};
use super::real::Real;
use super::signature::{Input, Signature};
use std::f64::consts::LOG2_E;

/// x_t = sqrt(a) x0 + sqrt(1 - a) noise
pub struct AddNoise;

impl Formula for AddNoise {
    const NAME: &str = "add_noise";
    const PICOSECONDS: usize = 100;

    fn needs(_: Signature) -> &'static [Input] {
        &[Input::X, Input::Noise]
    }

    #[inline(always)]
    fn apply<E: Elements>(e: &mut E) {
        let step = e.coefficients();
        e.write(0, step.signal.mul_add(e.read(Input::X), step.noise_level * e.read(Input::Noise)));
    }
}

/// KL(N(sqrt(a) x0, 1 - a) || N(0, 1)) in bits.
pub struct Prior;

impl Formula for Prior {
    const NAME: &str = "prior";
    const PICOSECONDS: usize = 50;
    const CAN_AVERAGE: bool = true;

    fn needs(_: Signature) -> &'static [Input] {
        &[Input::X]
    }

    #[inline(always)]
    fn apply<E: Elements>(e: &mut E) {
        let step = e.coefficients();
        let mean = step.signal * e.read(Input::X);
        e.average(0, mean.mul_add(mean, step.prior_offset) * (LOG2_E / 2.0));
    }
}
