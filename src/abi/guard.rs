//! What stands between every export and its work.

use super::environment::with_default_floats;
use crate::error::Result;
use crate::error::status::{LIPV_ERROR_INTERNAL, LIPV_OK, lipv_status};
use libc::c_char;
use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};

const MESSAGE_BYTES: usize = 512;

thread_local! {
    /// An array has no destructor to run at thread exit, when the library may be gone.
    static LAST_ERROR: Cell<[u8; MESSAGE_BYTES]> = const { Cell::new([0; MESSAGE_BYTES]) };
}

#[inline(always)]
pub fn guard(work: impl Fn() -> Result) -> lipv_status {
    with_default_floats(
        #[inline(always)]
        move || match catch_unwind(AssertUnwindSafe(&work)) {
            Ok(Ok(())) => LIPV_OK,
            Ok(Err(refusal)) => record(refusal.status, &refusal.message),
            Err(_) => record(LIPV_ERROR_INTERNAL, "lipv met a bug of its own: please report it"),
        },
    )
}

#[cold]
fn record(status: lipv_status, message: &str) -> lipv_status {
    let mut text = [0; MESSAGE_BYTES];
    let length = message.len().min(MESSAGE_BYTES - 1);
    text[..length].copy_from_slice(&message.as_bytes()[..length]);
    LAST_ERROR.set(text);
    status
}

pub fn last_error() -> *const c_char {
    LAST_ERROR.with(|text| text.as_ptr().cast_const().cast())
}
