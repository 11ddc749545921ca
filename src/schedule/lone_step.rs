//! One step of a schedule that the caller keeps, from its two values of alpha_bar.

use super::chain::{Decay, Link};
use crate::math::coefficients::Coefficients;

/// A table of one step, which needs no heap.
pub struct LoneStep {
    pub doubles: [Coefficients<f64>; 1],
    pub singles: [Coefficients<f32>; 1],
}

impl LoneStep {
    /// For a formula that reads no coefficients.
    // SAFETY: its fields are all floats.
    pub const BLANK: Self = unsafe { std::mem::zeroed() };

    /// It serves the paper's sampler on predicted noise. Every call pays for these numbers, so the
    /// compiler is left to drop the others.
    #[inline(always)]
    pub fn new(alpha_bar: f64, alpha_bar_prev: f64) -> Self {
        let before = Decay { kept: alpha_bar_prev, lost: 1.0 - alpha_bar_prev };
        let (kept, lost) = (alpha_bar, alpha_bar_prev - alpha_bar);
        let own = Decay { kept: kept / alpha_bar_prev, lost: lost / alpha_bar_prev };
        let all = Link { before, own }.coefficients(None);
        let step = Coefficients {
            noise_level: all.noise_level,
            inverse_signal: all.inverse_signal,
            mean_from_x0: all.mean_from_x0,
            mean_from_x: all.mean_from_x,
            is_lowest: all.is_lowest,
            half_gap: all.half_gap,
            root_middle: all.root_middle,
            ..Default::default()
        };
        Self { doubles: [step], singles: [step.map(|value| value as f32)] }
    }
}
