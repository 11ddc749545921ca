//! From betas to the numbers of each kept step.

use crate::error::{Result, reserve};
use crate::math::coefficients::Coefficients;
use crate::math::curve::{Curve, ExactSum};

/// What a run of training steps does to a signal. Each part is the other's complement, and both
/// are kept because subtracting either from 1 would lose the other's digits.
#[derive(Clone, Copy)]
pub struct Decay {
    pub kept: f64,
    pub lost: f64,
}

impl Decay {
    pub const NONE: Self = Self { kept: 1.0, lost: 0.0 };

    pub fn of(beta: f64) -> Self {
        Self { kept: 1.0 - beta, lost: beta }
    }

    pub fn then(self, next: Self) -> Self {
        let (kept, lost) = (self.kept * next.kept, self.lost + self.kept * next.lost);
        // The smaller part is the accurate one.
        if lost < 0.5 { Self { kept: 1.0 - lost, lost } } else { Self { kept, lost: 1.0 - kept } }
    }
}

/// One kept step.
#[derive(Clone, Copy)]
pub struct Link {
    /// alpha_bar_prev and its complement.
    pub before: Decay,
    /// 1 - beta and beta.
    pub own: Decay,
}

pub fn links(betas: &[f64], timesteps: &[u32]) -> Result<Vec<Link>> {
    let mut links = reserve(timesteps.len())?;
    let (mut before, mut start) = (Decay::NONE, 0);
    for &t in timesteps {
        let steps = betas[start..=t as usize].iter().map(|&beta| Decay::of(beta));
        let link = Link { before, own: steps.fold(Decay::NONE, Decay::then) };
        links.push(link);
        (before, start) = (link.after(), t as usize + 1);
    }
    Ok(links)
}

impl Link {
    /// alpha_bar and its complement.
    pub fn after(&self) -> Decay {
        self.before.then(self.own)
    }

    pub fn beta_tilde(&self) -> f64 {
        self.before.lost / self.after().lost * self.own.lost
    }

    fn mean_from_x0(&self) -> f64 {
        self.own.lost / self.after().lost * self.before.kept.sqrt()
    }

    /// The step's gain in the logarithm of the signal-to-noise ratio.
    fn length(&self) -> f64 {
        (self.own.lost / (self.own.kept * self.before.lost)).ln_1p()
    }

    /// To the middle of this step, but no further than half the step above. Even timesteps make
    /// the low steps very long, and without that cap samples come out with too wide a spread.
    fn extrapolation(&self, above: &Self) -> f64 {
        if self.before.lost == 0.0 { 0.0 } else { (self.length() / above.length()).min(1.0) / 2.0 }
    }

    /// At the lowest timestep beta_tilde is 0, and the next step's stands in for it, or beta if
    /// there is no next step.
    #[inline(always)]
    pub fn coefficients(&self, next: Option<&Self>) -> Coefficients<f64> {
        let (before, own) = (self.before, self.own);
        let (share, rest) = match (before.lost == 0.0, next) {
            (false, _) => (before.lost, before.kept * own.lost),
            (true, Some(next)) => (next.own.lost, next.own.kept * own.lost),
            (true, None) => (1.0, 0.0),
        };
        self.with_variances(next, own.lost, share, rest)
    }

    /// The same step, with the variance that suits this error of the predicted x0 in place of beta.
    /// At the lowest timestep that variance is the error itself, whatever v is.
    pub fn fitted(&self, next: Option<&Self>, error: f64) -> Coefficients<f64> {
        let doubt = self.mean_from_x0().powi(2) * error;
        match self.beta_tilde() {
            0.0 => self.with_variances(next, doubt, 1.0, 0.0),
            beta_tilde => self.with_variances(next, beta_tilde + doubt, beta_tilde, doubt),
        }
    }

    /// The variance is `top` at v = 1, and `top * share / (share + rest)` at v = -1.
    #[inline(always)]
    fn with_variances(
        &self,
        next: Option<&Self>,
        top: f64,
        share: f64,
        rest: f64,
    ) -> Coefficients<f64> {
        let (before, own, after) = (self.before, self.own, self.after());
        let whole = ExactSum::new(share.max(rest), share.min(rest));
        let Curve { half_gap, middle, mantissa, exponent } =
            Curve::new(top, ExactSum::new(share, 0.0), whole);
        let mean_from_x0 = self.mean_from_x0();
        let log_lost = if after.kept < 0.5 { (-after.kept).ln_1p() } else { after.lost.ln() };
        Coefficients {
            signal: after.kept.sqrt(),
            noise_level: after.lost.sqrt(),
            inverse_signal: after.kept.sqrt().recip(),
            mean_from_x0,
            mean_from_x: before.lost / after.lost * own.kept.sqrt(),
            is_lowest: f64::from(before.lost == 0.0),
            half_gap,
            root_middle: middle.sqrt(),
            error_scale: mean_from_x0 / top.sqrt() * half_gap.exp(),
            middle,
            mantissa,
            exponent,
            log_middle: top.ln() - half_gap,
            prior_offset: -log_lost - after.kept,
            signal_prev: before.kept.sqrt(),
            noise_level_prev: before.lost.sqrt(),
            root_beta_tilde: self.beta_tilde().sqrt(),
            extrapolation: next.map_or(0.0, |above| self.extrapolation(above)),
        }
    }
}
