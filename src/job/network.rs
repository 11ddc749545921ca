//! The network's output, which the step and the loss take alike.

use super::constants::*;
use super::description::Job;
use super::options::unknown;
use super::tensor::{Dtype, Packing, Tensor};
use crate::error::{Result, refuse, require};
use crate::math::signature::{Input, Limit, Prediction, VarianceKind};
use libc::c_void;

impl Job<'_> {
    /// What the network's output means.
    #[inline(always)]
    pub(super) fn interpret(&mut self, prediction: i32, variance: i32, clip: f64) -> Result {
        self.choices.prediction = match prediction {
            LIPV_PREDICTION_EPSILON => Prediction::Epsilon,
            LIPV_PREDICTION_SAMPLE => Prediction::Sample,
            LIPV_PREDICTION_V => Prediction::Velocity,
            other => return Err(unknown("prediction", other, "LIPV_PREDICTION_")),
        };
        self.choices.variance = match variance {
            LIPV_VARIANCE_LEARNED_RANGE => VarianceKind::LearnedRange,
            LIPV_VARIANCE_FIXED_SMALL => VarianceKind::LowerEnd,
            LIPV_VARIANCE_FIXED_LARGE | LIPV_VARIANCE_FITTED => VarianceKind::UpperEnd,
            other => return Err(unknown("variance", other, "LIPV_VARIANCE_")),
        };
        if let (Some(steps), LIPV_VARIANCE_FITTED) = (&mut self.steps, variance) {
            steps.table = steps.schedule.fitted_table()?;
        }
        if self.choices.prediction == Prediction::Epsilon {
            self.need_signal();
        }
        require!(
            clip >= 0.0,
            LIPV_ERROR_RANGE,
            "clip is {:?}, but must be positive, or 0 for none",
            { clip }
        );
        (self.choices.limit, self.settings.limit) =
            if clip > 0.0 { (Limit::Clip, clip) } else { (Limit::None, f64::INFINITY) };
        Ok(())
    }

    /// For a job that divides by the signal, which the highest timesteps may lack.
    #[inline(always)]
    pub(super) fn need_signal(&mut self) {
        let double = self.is_double();
        if let Some(steps) = &mut self.steps {
            steps.usable = steps.schedule.steps_with_signal(double);
        }
    }

    /// Where its channels are.
    #[inline(always)]
    pub(super) fn lay_out(&mut self, layout: i32, channels: usize) -> Result {
        match layout {
            LIPV_CHANNELS_FIRST => require!(
                channels == 0,
                LIPV_ERROR_CONFLICT,
                "channels is {}, but only the layouts LIPV_CHANNELS_LAST and \
                 LIPV_CHANNELS_LAST_IN_MEMORY use it",
                { channels }
            ),
            LIPV_CHANNELS_LAST | LIPV_CHANNELS_LAST_IN_MEMORY if self.is_empty() => {}
            LIPV_CHANNELS_LAST | LIPV_CHANNELS_LAST_IN_MEMORY => {
                require!(
                    channels > 0,
                    LIPV_ERROR_MISSING,
                    "LIPV_CHANNELS_LAST needs channels, those of x"
                );
                require!(
                    self.sample_size.is_multiple_of(channels),
                    LIPV_ERROR_CONFLICT,
                    "sample_size ({}) is not a multiple of channels ({})",
                    { self.sample_size },
                    { channels }
                );
                self.run_length = channels;
            }
            other => return Err(unknown("layout", other, "LIPV_CHANNELS_")),
        }
        Ok(())
    }

    /// Its buffers, once the variance is known. Returns the mean channels.
    #[inline(always)]
    pub(super) fn take_output(
        &mut self,
        (output, size): (*const c_void, usize),
        v: *const c_void,
        model_dtype: i32,
    ) -> Result<Tensor> {
        let dtype = match model_dtype {
            0 => self.dtype,
            constant => Dtype::named("model_dtype", constant)?,
        };
        require!(
            dtype == self.dtype || (self.dtype == Dtype::F32 && dtype != Dtype::F64),
            LIPV_ERROR_CONFLICT,
            "model_dtype must be the same as dtype, or a half type when dtype is LIPV_F32"
        );
        let learned = self.choices.variance == VarianceKind::LearnedRange;
        require!(
            learned || v.is_null(),
            LIPV_ERROR_CONFLICT,
            "v is set, but the variance is fixed"
        );
        let (paired, elements) = (learned && v.is_null(), self.batch * self.sample_size);
        if size != elements << usize::from(paired) {
            explain_size(size, elements, paired)?;
        }
        let packing = if paired { Packing::PairedMean } else { Packing::Dense };
        let model = Tensor { dtype, packing, ..self.dense("model_output", output) };
        self.inputs.put(Input::Model as usize, model);
        self.inputs.put(Input::V as usize, model.partner("v", v));
        Ok(model)
    }
}

#[cold]
fn explain_size(size: usize, elements: usize, paired: bool) -> Result {
    let needed = elements << usize::from(paired);
    require!(
        size != 0,
        LIPV_ERROR_MISSING,
        "model_output_size is not set: give the number of elements that the network wrote"
    );
    let remedy = match size == elements {
        true => {
            ". It has no v channels, so set variance to LIPV_VARIANCE_FIXED_SMALL, \
             LIPV_VARIANCE_FIXED_LARGE or LIPV_VARIANCE_FITTED"
        }
        false => ", counted in elements",
    };
    // Naming a size here would lead the caller to halve it, which mixes v up with the mean channels.
    require!(
        size != 2 * elements,
        LIPV_ERROR_CONFLICT,
        "model_output has v channels, so set variance to LIPV_VARIANCE_LEARNED_RANGE and leave v \
         NULL, whatever the sampler. Do not change model_output_size"
    );
    refuse!(
        LIPV_ERROR_CONFLICT,
        "model_output_size is {size}, but x has {elements} elements and so it must be {needed}{remedy}"
    )
}
