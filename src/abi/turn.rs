//! One call's use of a generator, which threads may share.

use crate::error::Result;
use crate::job::{Extent, lipv_generator};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// A draw that no other call has. Dropping it gives the draw back, as a refused call must.
pub struct Turn<'a> {
    pub state: lipv_generator,
    draws: &'a AtomicU64,
}

impl Turn<'_> {
    /// # Safety
    /// The generator must outlive the turn, and meanwhile only other turns may change it.
    #[inline(always)]
    pub unsafe fn take(generator: *mut lipv_generator) -> Result<Self> {
        Extent::of("generator", generator.cast::<u64>(), 3).check()?;
        // SAFETY: the caller's promise, and the check has passed its alignment.
        unsafe {
            let (seed, first_sample) = ((*generator).seed, (*generator).first_sample);
            let draws = AtomicU64::from_ptr(&raw mut (*generator).draws);
            let state = lipv_generator { seed, draws: draws.fetch_add(1, Relaxed), first_sample };
            Ok(Self { state, draws })
        }
    }

    #[inline(always)]
    pub fn keep(self) {
        std::mem::forget(self);
    }
}

impl Drop for Turn<'_> {
    /// If another thread has drawn since, this draw is skipped.
    fn drop(&mut self) {
        let before = self.state.draws;
        let _ = self.draws.compare_exchange(before.wrapping_add(1), before, Relaxed, Relaxed);
    }
}
