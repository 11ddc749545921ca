//! The jobs of the calls that have no options.

use super::batch::{Draw, lipv_batch, lipv_generator};
use super::constants::*;
use super::description::Job;
use super::lookup::StepLookup;
use crate::error::{Result, require};
use crate::math::signature::Input;
use crate::math::{step::Step, variance::Variance};
use crate::schedule::LoneStep;
use std::ffi::c_void;

impl<'a> Job<'a> {
    #[inline(always)]
    pub fn normal(
        batch: &lipv_batch,
        generator: &lipv_generator,
        out: *mut c_void,
    ) -> Result<Self> {
        let mut job = Self::new(batch, None)?;
        job.draw = Some(Draw::next_of(generator, 1));
        job.outputs.put(0, job.dense("out", out));
        job.require_output("out is NULL").map(|()| job)
    }

    /// The paper's step on predicted noise, for the CPU.
    #[inline(always)]
    pub fn lone_step(
        batch: &lipv_batch,
        step: &'a LoneStep,
        clip: f64,
        [epsilon, v, x, noise, x_prev]: [*const c_void; 5],
    ) -> Result<Self> {
        let mut job = Self { lone_step: step, ..Self::new(batch, None)? };
        job.interpret(LIPV_PREDICTION_EPSILON, LIPV_VARIANCE_LEARNED_RANGE, clip)?;
        job.input(Input::Model, "epsilon", epsilon);
        job.input(Input::V, "v", v);
        job.input(Input::X, "x", x);
        if step.doubles[0].is_lowest == 0.0 && !job.is_empty() {
            require!(
                !noise.is_null(),
                LIPV_ERROR_MISSING,
                "noise is NULL, but only the last step, where alpha_bar_prev is 1, needs none"
            );
            job.settings.temperature = 1.0;
            job.input(Input::Noise, "noise", noise);
        }
        job.outputs.put(Step::X_PREV, job.dense("x_prev", x_prev));
        job.require_output("x_prev is NULL").map(|()| job)
    }

    #[inline(always)]
    pub fn variance(
        batch: &lipv_batch,
        steps: StepLookup<'a>,
        [v, variance, log_variance]: [*const c_void; 3],
    ) -> Result<Self> {
        let mut job = Self::new(batch, Some(steps))?;
        job.input(Input::V, "v", v);
        job.outputs.put(Variance::VARIANCE, job.dense("variance", variance));
        job.outputs.put(Variance::LOG_VARIANCE, job.dense("log_variance", log_variance));
        job.require_output("variance and log_variance are both NULL").map(|()| job)
    }

    #[inline(always)]
    pub fn add_noise(
        batch: &lipv_batch,
        steps: StepLookup<'a>,
        [x0, noise, x_t]: [*const c_void; 3],
    ) -> Result<Self> {
        let mut job = Self::new(batch, Some(steps))?;
        job.input(Input::X, "x0", x0);
        job.input(Input::Noise, "noise", noise);
        job.outputs.put(0, job.dense("x_t", x_t));
        job.require_output("x_t is NULL").map(|()| job)
    }

    #[inline(always)]
    pub fn prior(
        batch: &lipv_batch,
        steps: StepLookup<'a>,
        [x0, out]: [*const c_void; 2],
    ) -> Result<Self> {
        let mut job = Self::new(batch, Some(steps))?;
        job.input(Input::X, "x0", x0);
        job.averages.put(0, job.per_sample("out", out));
        job.require_output("out is NULL").map(|()| job)
    }
}
