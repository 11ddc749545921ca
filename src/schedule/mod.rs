//! A chain of kept timesteps, with its tables.

pub mod betas;
mod chain;
mod fit;
mod lone_step;
pub mod spacing;

use crate::error::{Result, collect, refuse};
use crate::math::coefficients::Coefficients;
use betas::Betas;
use chain::Link;
pub use lone_step::LoneStep;

/// The position of a timestep that the chain does not keep.
const NOT_KEPT: u32 = u32::MAX;

/// Tables are indexed by position in the chain, from its lowest timestep up.
pub struct Schedule {
    training: Betas,
    pub timesteps: Vec<u32>,
    /// The position of each training timestep.
    pub positions: Vec<u32>,
    pub links: Vec<Link>,
    pub table: Table,
    fit: Option<Fit>,
}

/// The numbers of each kept step, in both precisions.
pub struct Table {
    pub doubles: Vec<Coefficients<f64>>,
    pub singles: Vec<Coefficients<f32>>,
}

impl Table {
    fn from_fn(length: usize, step: impl Fn(usize) -> Coefficients<f64>) -> Result<Self> {
        let doubles = collect((0..length).map(step))?;
        let singles = collect(doubles.iter().map(|row| row.map(|value| value as f32)))?;
        Ok(Self { doubles, singles })
    }
}

struct Fit {
    /// The network's error at each training step.
    errors: Vec<f64>,
    /// Its large fixed variance is the fitted one.
    table: Table,
}

impl Schedule {
    pub fn new(betas: Betas) -> Result<Self> {
        let every_step = collect(0..betas.len() as u32)?;
        Self::of(betas, every_step, None)
    }

    /// The chain through other `timesteps` of the same training steps.
    pub fn keeping(&self, timesteps: Vec<u32>) -> Result<Self> {
        let errors =
            self.fit.as_ref().map(|fit| collect(fit.errors.iter().copied())).transpose()?;
        Self::of(self.training.copy()?, timesteps, errors)
    }

    /// The same chain, which knows the network's errors at some training timesteps.
    pub fn fitting(&self, timesteps: &[i64], errors: &[f64]) -> Result<Self> {
        spacing::by_list(self.training_steps(), timesteps)?;
        let errors = fit::interpolate(self.training_steps(), timesteps, errors)?;
        Self::of(self.training.copy()?, collect(self.timesteps.iter().copied())?, Some(errors))
    }

    fn fit(&self, name: &str) -> Result<&Fit> {
        match &self.fit {
            Some(fit) => Ok(fit),
            None => refuse!(
                LIPV_ERROR_MISSING,
                "the fitted {name} needs the network's errors, but the schedule has no fit: make \
                 one with lipv_schedule_fit, or in Python with fit"
            ),
        }
    }

    pub fn fitted(&self) -> Option<&Table> {
        self.fit.as_ref().map(|fit| &fit.table)
    }

    pub fn fitted_table(&self) -> Result<&Table> {
        self.fit("variance").map(|fit| &fit.table)
    }

    pub fn best_timesteps(&self, count: usize) -> Result<Vec<u32>> {
        fit::best_timesteps(&self.training, &self.fit("spacing")?.errors, count)
    }

    /// Errors that were measured at other noise levels no longer hold, so it has no fit.
    pub fn with_zero_terminal_snr(&self) -> Result<Self> {
        let betas = self.training.with_zero_terminal_snr()?;
        Self::of(betas, collect(self.timesteps.iter().copied())?, None)
    }

    fn of(training: Betas, timesteps: Vec<u32>, errors: Option<Vec<f64>>) -> Result<Self> {
        let mut positions = collect(std::iter::repeat_n(NOT_KEPT, training.len()))?;
        for (position, &t) in timesteps.iter().enumerate() {
            positions[t as usize] = position as u32;
        }
        let links = chain::links(&training, &timesteps)?;
        let table = Table::from_fn(links.len(), |i| links[i].coefficients(links.get(i + 1)))?;
        let fit = errors.map(|errors| {
            let fitted =
                |i: usize| links[i].fitted(links.get(i + 1), errors[timesteps[i] as usize]);
            Table::from_fn(links.len(), fitted).map(|table| Fit { errors, table })
        });
        Ok(Self { training, timesteps, positions, links, table, fit: fit.transpose()? })
    }

    pub fn betas(&self) -> &[f64] {
        &self.training
    }

    pub fn training_steps(&self) -> usize {
        self.positions.len()
    }

    /// Where `t` is in the chain, or a number past the end of every chain.
    #[inline(always)]
    pub fn position(&self, t: i64) -> u32 {
        self.positions.get(t as usize).map_or(NOT_KEPT, |&at| at)
    }

    /// Where `t` is in the chain. A refusal calls it `name`.
    #[inline]
    pub fn find(&self, name: impl std::fmt::Display, t: i64) -> Result<usize> {
        match self.position(t) {
            NOT_KEPT => refuse!(
                LIPV_ERROR_TIMESTEP,
                "{name} is {t}, which is not among the schedule's {} timesteps from {} to {}: \
                 t is the training timestep, not an index into the chain",
                self.timesteps.len(),
                self.timesteps[0],
                self.timesteps[self.timesteps.len() - 1]
            ),
            position => Ok(position as usize),
        }
    }

    /// How many steps, from the lowest, have enough signal to divide by in this precision.
    #[inline]
    pub fn steps_with_signal(&self, double: bool) -> usize {
        let weakest = weakest_signal(double);
        match self.table.doubles.last() {
            Some(last) if last.signal >= weakest => self.table.doubles.len(),
            _ => self.table.doubles.partition_point(|step| step.signal >= weakest),
        }
    }
}

/// The least sqrt(alpha_bar) to divide by. It leaves room for x0, which is that many times larger
/// than the network's error.
pub const fn weakest_signal(double: bool) -> f64 {
    if double { 1e-150 } else { 1e-30 }
}
