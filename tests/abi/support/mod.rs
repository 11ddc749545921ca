mod buffers;
#[cfg(unix)]
pub mod c;
pub mod case;
#[cfg(unix)]
pub mod gpu;
pub mod memory;
mod pages;
pub mod process;
pub mod random;
pub mod reference;

use lipv::*;
use std::ffi::{CStr, CString};

pub fn last_error() -> String {
    unsafe { CStr::from_ptr(lipv_last_error()) }.to_str().unwrap().into()
}

#[track_caller]
pub fn ok(status: lipv_status) {
    assert_eq!(status, LIPV_OK, "{}", last_error());
}

#[track_caller]
pub fn assert_refused(status: lipv_status, expected: lipv_status, words: &str) {
    assert_eq!(status, expected, "expected {words:?}; the last error is {:?}", last_error());
    assert!(last_error().contains(words), "{:?} lacks {words:?}", last_error());
}

/// All NaNs count as one.
pub fn bits(values: &[f64]) -> Vec<u64> {
    values.iter().map(|value| if value.is_nan() { u64::MAX } else { value.to_bits() }).collect()
}

pub fn batch_of(dtype: i32, samples: usize, size: usize) -> lipv_batch {
    let mut batch = lipv_batch::default();
    ok(unsafe { lipv_batch_init(&mut batch, size_of_val(&batch), dtype, samples, size) });
    batch
}

pub fn step_args() -> lipv_step_args {
    let mut args = lipv_step_args::default();
    ok(unsafe { lipv_step_init(&mut args, size_of_val(&args)) });
    args
}

pub fn loss_args() -> lipv_loss_args {
    let mut args = lipv_loss_args::default();
    ok(unsafe { lipv_loss_init(&mut args, size_of_val(&args)) });
    args
}

pub fn coefficients() -> lipv_coefficients {
    lipv_coefficients { struct_size: size_of::<lipv_coefficients>(), ..Default::default() }
}

#[derive(Debug)]
pub struct Schedule(pub *mut lipv_schedule);

unsafe impl Send for Schedule {}
unsafe impl Sync for Schedule {}

impl Drop for Schedule {
    fn drop(&mut self) {
        unsafe { lipv_schedule_free(self.0) }
    }
}

impl Schedule {
    pub fn try_new(make: impl FnOnce(*mut *mut lipv_schedule) -> i32) -> Result<Self, i32> {
        let mut made = Self(std::ptr::null_mut());
        let status = make(&mut made.0);
        assert_eq!(made.0.is_null(), status != LIPV_OK);
        if status == LIPV_OK { Ok(made) } else { Err(status) }
    }

    #[track_caller]
    pub fn new(make: impl FnOnce(*mut *mut lipv_schedule) -> i32) -> Self {
        Self::try_new(make).map_err(|_| last_error()).unwrap()
    }

    /// A closure that named the field would borrow only that, and could not go to a thread.
    #[cfg(unix)]
    pub fn pointer(&self) -> *const lipv_schedule {
        self.0
    }

    pub fn from_betas(betas: &[f64]) -> Self {
        Self::new(|out| unsafe { lipv_schedule_from_betas(betas.as_ptr(), betas.len(), out) })
    }

    pub fn linear(steps: usize) -> Self {
        Self::new(|out| unsafe { lipv_schedule_linear(steps, 0.0, 0.0, out) })
    }

    pub fn cosine(steps: usize) -> Self {
        Self::new(|out| unsafe { lipv_schedule_cosine(steps, out) })
    }

    pub fn zero_snr(&self) -> Self {
        Self::new(|out| unsafe { lipv_schedule_with_zero_terminal_snr(self.0, out) })
    }

    pub fn try_respace(&self, text: impl Into<Vec<u8>>) -> Result<Self, i32> {
        let text = CString::new(text).unwrap();
        Self::try_new(|out| unsafe { lipv_schedule_respace(self.0, text.as_ptr(), out) })
    }

    pub fn respace(&self, text: &str) -> Self {
        self.try_respace(text).unwrap()
    }

    pub fn respace_n(&self, n: usize, spacing: i32, offset: i64) -> Result<Self, i32> {
        Self::try_new(|out| unsafe { lipv_schedule_respace_n(self.0, n, spacing, offset, out) })
    }

    pub fn keep(&self, kept: &[i64]) -> Result<Self, i32> {
        Self::try_new(|out| unsafe { lipv_schedule_keep(self.0, kept.as_ptr(), kept.len(), out) })
    }

    pub fn fit(&self, timesteps: &[i64], errors: &[f64]) -> Result<Self, i32> {
        let (count, errors) = (timesteps.len(), errors.as_ptr());
        Self::try_new(|out| unsafe {
            lipv_schedule_fit(self.0, timesteps.as_ptr(), errors, count, out)
        })
    }

    pub fn timesteps(&self) -> Vec<i64> {
        let mut timesteps = vec![-1; unsafe { lipv_schedule_length(self.0) }];
        ok(unsafe { lipv_schedule_timesteps(self.0, timesteps.as_mut_ptr(), timesteps.len()) });
        timesteps
    }

    pub fn at(&self, t: i64) -> lipv_coefficients {
        let mut step = coefficients();
        ok(unsafe { lipv_schedule_at(self.0, t, &mut step) });
        step
    }
}
