//! The betas of a training chain.

use crate::error::{Result, collect, refuse, require};
use std::f64::consts::FRAC_PI_2;

/// The most training steps that a schedule may have. Each kept step takes about 250 bytes.
pub const LIPV_MAX_STEPS: usize = 10_000_000;

/// At least one beta, each in (0, 1), or 1 in the last place.
pub struct Betas(Vec<f64>);

pub fn check_steps(steps: usize) -> Result {
    require!(steps > 0, LIPV_ERROR_RANGE, "the number of steps is 0, but must be at least 1");
    require!(
        steps <= LIPV_MAX_STEPS,
        LIPV_ERROR_TOO_LARGE,
        "the number of steps is {steps}, but the limit is {LIPV_MAX_STEPS}"
    );
    Ok(())
}

fn check_ends(start: f64, end: f64) -> Result {
    for (name, beta) in [("beta_start", start), ("beta_end", end)] {
        let valid = beta > 0.0 && beta <= 1.0;
        require!(valid, LIPV_ERROR_RANGE, "{name} is {beta:?}, but must be in (0, 1]");
    }
    Ok(())
}

/// Point `index` of `count` evenly spaced ones, exact at both ends.
fn evenly(start: f64, end: f64, index: usize, count: usize) -> f64 {
    match index {
        0 => start,
        _ if index == count - 1 => end,
        _ => start + index as f64 * ((end - start) / (count - 1) as f64),
    }
}

impl Betas {
    pub fn from_fn(steps: usize, beta_at: impl FnMut(usize) -> f64) -> Result<Self> {
        check_steps(steps)?;
        let betas = collect((0..steps).map(beta_at))?;
        for (index, &beta) in betas.iter().enumerate() {
            require!(
                beta > 0.0 && (beta < 1.0 || beta == 1.0 && index == steps - 1),
                LIPV_ERROR_RANGE,
                "betas[{index}] is {beta:?}, but each must be in (0, 1], and only the last may be 1"
            );
        }
        Ok(Self(betas))
    }

    /// `clone` would abort if memory ran out.
    pub fn copy(&self) -> Result<Self> {
        collect(self.iter().copied()).map(Self)
    }

    pub fn linear(steps: usize, start: Option<f64>, end: Option<f64>) -> Result<Self> {
        check_steps(steps)?;
        let scale = 1000.0 / steps as f64;
        let (start, end) = match (start, end) {
            (Some(start), Some(end)) => (start, end),
            (None, None) if steps >= 20 => (1e-4 * scale, 0.02 * scale),
            (None, None) => refuse!(
                LIPV_ERROR_RANGE,
                "the default beta_end, 20 / steps, is above 1 for {steps} steps: give beta_start \
                 and beta_end, or respace a longer schedule"
            ),
            _ => refuse!(
                LIPV_ERROR_MISSING,
                "only one of beta_start and beta_end is given: give both, since OpenAI's code \
                 scales their defaults by 1000 / steps and diffusers does not"
            ),
        };
        check_ends(start, end)?;
        Self::from_fn(steps, |i| evenly(start, end, i, steps))
    }

    pub fn scaled_linear(steps: usize, start: f64, end: f64) -> Result<Self> {
        check_ends(start, end)?;
        Self::from_fn(steps, |i| evenly(start.sqrt(), end.sqrt(), i, steps).powi(2))
    }

    pub fn sigmoid(steps: usize, start: f64, end: f64) -> Result<Self> {
        check_ends(start, end)?;
        Self::from_fn(steps, |i| start + (end - start) / (1.0 + evenly(6.0, -6.0, i, steps).exp()))
    }

    /// The offset of 0.008 and the cap of 0.999 are the paper's.
    ///
    /// 1 - cos^2(b) / cos^2(a) is sin(b - a) sin(b + a) / cos^2(a), in which nothing cancels.
    pub fn cosine(steps: usize) -> Result<Self> {
        let stride = FRAC_PI_2 / 1.008 / steps as f64;
        Self::from_fn(steps, |i| {
            let angle = FRAC_PI_2 * 0.008 / 1.008 + i as f64 * stride;
            (stride.sin() * (2.0 * angle + stride).sin() / angle.cos().powi(2)).min(0.999)
        })
    }

    /// Shifts and scales sqrt(alpha_bar) so that its last value is 0 and its first is unchanged.
    ///
    /// Each step then loses, of the signal that it starts with, its own share of all that the
    /// steps from there on lost before.
    pub fn with_zero_terminal_snr(&self) -> Result<Self> {
        require!(self.len() > 1, LIPV_ERROR_RANGE, "zero terminal SNR needs at least 2 steps");
        let Self(mut betas) = self.copy()?;
        let mut lost_from_here = 0.0;
        for beta in betas[1..].iter_mut().rev() {
            let lost = *beta / (1.0 + (1.0 - *beta).sqrt());
            lost_from_here = lost + (1.0 - lost) * lost_from_here;
            let share = lost / lost_from_here;
            *beta = share * (2.0 - share);
        }
        Self::from_fn(betas.len(), |i| betas[i])
    }
}

impl std::ops::Deref for Betas {
    type Target = [f64];

    fn deref(&self) -> &[f64] {
        &self.0
    }
}
