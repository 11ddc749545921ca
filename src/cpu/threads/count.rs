//! How many threads a call may use, which a fork changes too.

use super::pool::{self, MOST_THREADS};
use crate::platform;
use std::ffi::CStr;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

/// What the user has asked of lipv itself, which holds for the host's threads too.
static LIMIT: AtomicUsize = AtomicUsize::new(UNKNOWN);
/// What lipv's own threads keep to if there is no such limit.
static DEFAULT: AtomicUsize = AtomicUsize::new(UNKNOWN);
const UNKNOWN: usize = 0;
const NO_LIMIT: usize = usize::MAX;
/// This knows a container's quota, but it allocates.
static CORES_AT_LOAD: LazyLock<usize> =
    LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));
pub(super) static FORKED: AtomicBool = AtomicBool::new(false);

pub fn prepare() {
    unsafe extern "C" fn forget_the_parent() {
        FORKED.store(true, Relaxed);
        // SAFETY: this runs in a forked child.
        unsafe { pool::forget_helpers() };
    }
    LazyLock::force(&CORES_AT_LOAD);
    platform::in_each_forked_child(forget_the_parent);
}

/// 0 goes back to the environment's.
pub fn set_limit(count: usize) {
    DEFAULT.store(UNKNOWN, Relaxed);
    LIMIT.store(count, Relaxed);
}

pub(super) fn limit() -> usize {
    remembered(&LIMIT, || from_environment(c"LIPV_NUM_THREADS").unwrap_or(NO_LIMIT))
}

pub fn count() -> usize {
    let cores = || platform::allowed_processors().unwrap_or(usize::MAX).min(*CORES_AT_LOAD);
    let count = match limit() {
        // OpenMP may have pinned the caller to one core, and lipv's threads would inherit that.
        NO_LIMIT => remembered(&DEFAULT, || {
            cores().min(from_environment(c"OMP_NUM_THREADS").unwrap_or(NO_LIMIT))
        }),
        limit => limit,
    };
    count.min(MOST_THREADS)
}

fn remembered(cell: &AtomicUsize, look_up: impl FnOnce() -> usize) -> usize {
    match cell.load(Relaxed) {
        UNKNOWN => {
            let found = look_up();
            // A count that another thread has just set wins.
            cell.compare_exchange(UNKNOWN, found, Relaxed, Relaxed).err().unwrap_or(found)
        }
        known => known,
    }
}

/// OpenMP allows a list, with one count for each level of nesting.
fn from_environment(name: &CStr) -> Option<usize> {
    platform::read_variable(name, |text| text.split(',').next()?.trim().parse().ok())
        .filter(|&count| count > 0)
}
