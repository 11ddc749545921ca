//! What stands between every export and its work.

use crate::error::status::{LIPV_ERROR_INTERNAL, LIPV_OK, lipv_status};
use crate::error::{Refusal, Result, refusal};
use crate::platform::with_default_floats;
use std::panic::{AssertUnwindSafe, catch_unwind};

#[inline(always)]
#[allow(clippy::redundant_closure, reason = "a reference to `work` would not be inlined")]
pub fn guard(work: impl Fn() -> Result) -> lipv_status {
    let bug = || refusal(LIPV_ERROR_INTERNAL, format_args!("lipv met a bug: please report it"));
    with_default_floats(
        #[inline(always)]
        move || match catch_unwind(AssertUnwindSafe(
            #[inline(always)]
            || work(),
        ))
        .unwrap_or_else(|_| Err(bug()))
        {
            Ok(()) => LIPV_OK,
            Err(Refusal(status)) => status,
        },
    )
}
