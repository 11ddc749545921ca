//! A chain of kept timesteps, with its tables.

pub mod betas;
mod chain;
pub mod spacing;

use crate::error::{Result, collect, refuse};
use crate::math::coefficients::Coefficients;
use betas::Betas;
use chain::Link;

/// The position of a timestep that the chain does not keep.
pub const NOT_KEPT: u32 = u32::MAX;

/// Tables are indexed by position in the chain, from its lowest timestep up.
pub struct Schedule {
    training: Betas,
    pub timesteps: Vec<u32>,
    /// The position of each training timestep.
    pub positions: Vec<u32>,
    pub links: Vec<Link>,
    pub doubles: Vec<Coefficients<f64>>,
    pub singles: Vec<Coefficients<f32>>,
}

impl Schedule {
    pub fn new(betas: Betas) -> Result<Self> {
        let every_step = collect(0..betas.len() as u32)?;
        Self::of(betas, every_step)
    }

    /// The chain through other `timesteps` of the same training steps.
    pub fn keeping(&self, timesteps: Vec<u32>) -> Result<Self> {
        Self::of(self.training.copy()?, timesteps)
    }

    pub fn with_zero_terminal_snr(&self) -> Result<Self> {
        let betas = self.training.with_zero_terminal_snr()?;
        Self::of(betas, collect(self.timesteps.iter().copied())?)
    }

    fn of(training: Betas, timesteps: Vec<u32>) -> Result<Self> {
        let mut positions = collect(std::iter::repeat_n(NOT_KEPT, training.len()))?;
        for (position, &t) in timesteps.iter().enumerate() {
            positions[t as usize] = position as u32;
        }
        let links = chain::links(&training, &timesteps)?;
        let doubles = collect((0..links.len()).map(|i| links[i].coefficients(links.get(i + 1))))?;
        let singles = collect(doubles.iter().map(|row| row.map(|value| value as f32)))?;
        Ok(Self { training, timesteps, positions, links, doubles, singles })
    }

    pub fn training_steps(&self) -> usize {
        self.positions.len()
    }

    /// Where `t` is in the chain, or [`NOT_KEPT`].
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

    /// How many steps, from the first, have enough signal to divide by in this precision.
    #[inline]
    pub fn steps_with_signal(&self, double: bool) -> usize {
        // With room for x0, which is that many times larger than the network's error.
        let weakest = if double { 1e-150 } else { 1e-30 };
        match self.doubles.last() {
            Some(last) if last.signal >= weakest => self.doubles.len(),
            _ => self.doubles.partition_point(|step| step.signal >= weakest),
        }
    }
}
