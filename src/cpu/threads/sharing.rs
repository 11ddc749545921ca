//! A parallel loop, on the host's threads or on lipv's, in which the caller works too.

use super::count::{FORKED, count, limit};
use super::pool::{self, MOST_THREADS};
use crate::cpu::vectors::level;
use crate::job::{Checked, lipv_parallel};
use crate::platform;
use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

/// The least work that is worth a thread that is awake.
const PICOSECONDS_PER_THREAD: usize = 5_000_000;
/// The least work that is worth waking lipv's own: that costs the caller some 10 microseconds, and
/// they start some 50 later.
const PICOSECONDS_TO_WAKE: usize = 100_000_000;

/// The threads of one call.
#[derive(Clone, Copy)]
pub struct Threads {
    /// How many of them work.
    pub count: usize,
    host: lipv_parallel,
    /// The host is always asked for its whole team, because GCC's OpenMP would end the others.
    team: usize,
}

impl Threads {
    const ONE: Self = Self { count: 1, host: None, team: 1 };

    /// As many as pay for this much work with AVX-512, of the threads that a checked job may use.
    #[inline(always)]
    pub fn for_work(picoseconds: usize, job: Option<Checked>) -> Self {
        let (host, most) = job.map_or((None, 0), Checked::host_threads);
        let picoseconds = picoseconds.saturating_mul(level::slowness());
        let useful = picoseconds / PICOSECONDS_PER_THREAD;
        let host = host.filter(|_| !FORKED.load(Relaxed));
        if useful < 2 || (host.is_none() && picoseconds < PICOSECONDS_TO_WAKE) {
            return Self::ONE;
        }
        let team = if most == 0 { count() } else { most.min(MOST_THREADS) };
        Self { count: useful.min(team).min(limit()), host, team }
    }

    /// Calls `work(thread, task)` once for each task. No two threads have the same `thread`, which
    /// is below `self.count`.
    #[inline(always)]
    pub fn for_each(self, tasks: usize, work: impl Fn(usize, usize) + Sync) {
        match self.count.min(tasks) {
            0 | 1 => (0..tasks).for_each(|task| work(0, task)),
            count => Self { count, ..self }.share_out(tasks, &work),
        }
    }

    #[inline(never)]
    fn share_out(self, tasks: usize, work: &(dyn Fn(usize, usize) + Sync)) {
        let shares = self.count.min(MOST_SHARES);
        let boundary = |share: usize| tasks / shares * share + share.min(tasks % shares);
        let share = |index| Share { next: boundary(index).into(), end: boundary(index + 1) };
        let shared = Loop {
            work,
            shares: &std::array::from_fn::<_, MOST_SHARES, _>(share)[..shares],
            threads: self.count,
            caller: platform::thread_id(),
            arrivals: 1.into(),
            panicked: false.into(),
        };
        match self.host {
            // SAFETY: the host promises to return only when `join` has.
            Some(parallel) => unsafe {
                parallel(join, (&raw const shared).cast_mut().cast(), self.team as u32, 0);
                // A host that ran nothing has only lost time.
                shared.take_part(0);
            },
            None => pool::run(self.count, &|thread| shared.take_part(thread)),
        }
        assert!(!shared.panicked.load(Relaxed), "a task panicked");
    }
}

/// More threads than this start on the same shares.
const MOST_SHARES: usize = 32;

struct Loop<'a> {
    work: &'a (dyn Fn(usize, usize) + Sync),
    shares: &'a [Share],
    threads: usize,
    caller: usize,
    arrivals: AtomicUsize,
    panicked: AtomicBool,
}

/// The tasks that one thread starts with, on a cache line of their own.
#[repr(align(128))]
struct Share {
    next: AtomicUsize,
    end: usize,
}

/// What each of the host's threads runs. The caller takes the first share, as it will have done in
/// the host's own loops, so that data is likely to be in its cache.
unsafe extern "C" fn join(data: *mut c_void) {
    // SAFETY: `share_out` has passed its loop.
    let shared = unsafe { &*data.cast::<Loop>() };
    let is_caller = platform::thread_id() == shared.caller;
    let thread = if is_caller { 0 } else { shared.arrivals.fetch_add(1, Relaxed) };
    if thread < shared.threads {
        platform::with_default_floats(|| {
            shared.take_part(thread);
            0
        });
    }
}

impl Loop<'_> {
    /// Works through the thread's own share, then through what is left of the others.
    fn take_part(&self, thread: usize) {
        let (earlier, later) = self.shares.split_at(thread % self.shares.len());
        for share in later.iter().chain(earlier) {
            while share.next.load(Relaxed) < share.end {
                let task = share.next.fetch_add(1, Relaxed);
                let work = AssertUnwindSafe(|| (self.work)(thread, task));
                if task < share.end && catch_unwind(work).is_err() {
                    self.panicked.store(true, Relaxed);
                }
            }
        }
    }
}
