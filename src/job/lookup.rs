//! Which step of a schedule each sample is at.

use super::extent::Extent;
use crate::error::{Result, require};
use crate::schedule::{Schedule, Table};

#[derive(Clone, Copy)]
pub struct StepLookup<'a> {
    pub schedule: &'a Schedule,
    /// The schedule's own, or its fitted one.
    pub table: &'a Table,
    /// The caller's timesteps, one or one for each sample. With none, all are at the highest.
    pub times: Extent,
    /// Positions from here on have too little signal for the job.
    pub usable: usize,
}

/// Timesteps that the host has read, each known to be usable.
#[derive(Clone, Copy)]
pub enum HostTimes<'a> {
    Shared(i64),
    PerSample(&'a [i64]),
}

impl HostTimes<'_> {
    #[inline(always)]
    pub fn of(&self, sample: usize) -> i64 {
        match *self {
            Self::Shared(t) => t,
            Self::PerSample(times) => times[sample],
        }
    }
}

impl<'a> StepLookup<'a> {
    #[inline(always)]
    pub fn at(schedule: &'a Schedule, samples: usize, t: *const i64, count: usize) -> Result<Self> {
        require!(
            count == 1 || count == samples,
            LIPV_ERROR_CONFLICT,
            "t_count is {}, but must be 1, or {} to give each sample its own",
            { count },
            { samples }
        );
        Ok(Self { times: Extent::of("t", t, count), ..Self::highest(schedule) })
    }

    #[inline(always)]
    pub fn highest(schedule: &'a Schedule) -> Self {
        let times = Extent::of::<i64>("t", std::ptr::null(), 0);
        Self { schedule, table: &schedule.table, times, usable: schedule.timesteps.len() }
    }

    /// Refuses the first t that the job cannot use.
    ///
    /// # Safety
    /// `times` must be sound, in host memory, and left alone while the result lives.
    #[inline(always)]
    pub unsafe fn read(&self) -> Result<HostTimes<'a>> {
        let (pointer, timesteps) = (self.times.pointer::<i64>(), &self.schedule.timesteps);
        match self.times.count {
            0 => Ok(HostTimes::Shared(timesteps[timesteps.len() - 1].into())),
            1 => {
                // SAFETY: the caller's promise.
                let t = unsafe { pointer.read() };
                if !self.can_use(t) {
                    self.explain("t", t)?;
                }
                Ok(HostTimes::Shared(t))
            }
            // SAFETY: the caller's promise.
            count => self.check_each(unsafe { std::slice::from_raw_parts(pointer, count) }),
        }
    }

    #[inline(always)]
    fn can_use(&self, t: i64) -> bool {
        (self.schedule.position(t) as usize) < self.usable
    }

    fn check_each(&self, times: &'a [i64]) -> Result<HostTimes<'a>> {
        // A chain that keeps every step needs no look-ups, and that loop vectorises.
        let keeps_all = self.schedule.timesteps.len() == self.schedule.training_steps();
        let last = self.usable as i64 - 1;
        if !(keeps_all && times.iter().fold(0, |signs, &t| signs | t | last.wrapping_sub(t)) >= 0)
            && let Some(index) = times.iter().position(|&t| !self.can_use(t))
        {
            self.explain(format_args!("t[{index}]"), times[index])?;
        }
        Ok(HostTimes::PerSample(times))
    }

    #[cold]
    fn explain(&self, name: impl std::fmt::Display + Copy, t: i64) -> Result {
        let position = self.schedule.find(name, t)?;
        require!(
            position < self.usable,
            LIPV_ERROR_ZERO_SNR,
            "{name} is {t}, where alpha_bar is {:?}: at zero SNR epsilon prediction cannot give \
             x0, so use v_prediction or sample. Nor can DDIM or multistep take classifier_grad there",
            self.schedule.links[position].after().kept
        );
        Ok(())
    }
}
