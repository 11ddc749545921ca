//! Threads: how many to use, and a parallel loop in which the caller works too.

use rayon_core::{ThreadPool, ThreadPoolBuilder};
use std::ffi::CStr;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

pub const MOST_THREADS: usize = 1024;
/// The least work that is worth a thread that is awake.
const PICOSECONDS_PER_THREAD: usize = 10_000_000;
/// The least work that is worth waking threads: that costs the caller some 10 microseconds, and
/// they start some 60 later.
const PICOSECONDS_TO_WAKE: usize = 120_000_000;
/// About how long rayon's idle threads look for work before they sleep.
const NANOSECONDS_AWAKE: u64 = 20_000;

/// 0 stands for the default, until that is looked up.
static THREADS: AtomicUsize = AtomicUsize::new(0);

pub fn set_threads(count: usize) {
    THREADS.store(count, Relaxed);
    PerProcess::get().release_unless(threads() - 1);
}

pub fn threads() -> usize {
    if THREADS.load(Relaxed) == 0 {
        let count = from_environment(c"LIPV_NUM_THREADS")
            .or_else(|| from_environment(c"OMP_NUM_THREADS"))
            .or_else(|| std::thread::available_parallelism().ok().map(usize::from))
            .unwrap_or(1);
        // A count that another thread has just set wins.
        let _ = THREADS.compare_exchange(0, count.min(MOST_THREADS), Relaxed, Relaxed);
    }
    THREADS.load(Relaxed).max(1)
}

/// Unlike `std::env`, `getenv` neither allocates nor takes a lock that a fork could leave held.
fn from_environment(name: &CStr) -> Option<usize> {
    // SAFETY: `getenv` returns NULL or a C string.
    let value = unsafe { libc::getenv(name.as_ptr()).as_ref().map(|text| CStr::from_ptr(text)) }?;
    // OpenMP allows a list, with one count for each level of nesting.
    value.to_str().ok()?.split(',').next()?.trim().parse().ok().filter(|&count| count > 0)
}

/// Runs `job` with as many threads as pay for this much work.
///
/// A middling job gets threads only if it follows closely on another, as in a tight loop. Then they
/// are awake, or will be for the next.
pub fn with_threads_for<T>(picoseconds: usize, job: impl FnOnce(usize) -> T) -> T {
    static LAST_END: AtomicU64 = AtomicU64::new(0);
    let useful = picoseconds / PICOSECONDS_PER_THREAD;
    if useful < 2 {
        return job(1);
    }
    let awake = nanoseconds().wrapping_sub(LAST_END.load(Relaxed)) < NANOSECONDS_AWAKE;
    let result =
        job(if awake || picoseconds >= PICOSECONDS_TO_WAKE { useful.min(threads()) } else { 1 });
    LAST_END.store(nanoseconds(), Relaxed);
    result
}

fn nanoseconds() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_nanos() as u64)
}

/// Calls `work(thread, task)` once for each task. No two threads have the same `thread`, which is
/// below `threads`.
///
/// The caller waits only for tasks that a helper has begun, never for a helper to wake. So a busy
/// or missing pool costs speed and nothing else.
pub fn for_each(tasks: usize, threads: usize, work: &(dyn Fn(usize, usize) + Sync)) {
    let threads = threads.min(tasks);
    let Some(pool) = (threads > 1).then(|| PerProcess::get().pool()).flatten() else {
        return (0..tasks).for_each(|task| work(0, task));
    };
    let boundary = |thread: usize| (thread as u128 * tasks as u128 / threads as u128) as usize;
    let share = |thread| Share { next: boundary(thread).into(), end: boundary(thread + 1) };
    let shared = Arc::new(Loop {
        // SAFETY: `work` is called only for an unfinished task, and this function outlasts those.
        work: unsafe { std::mem::transmute::<&Work<'_>, *const Work<'static>>(work) },
        shares: (0..threads).map(share).collect(),
        unfinished: tasks.into(),
        panicked: false.into(),
    });
    let first_helper = shared.clone();
    pool.spawn(move || first_helper.help(1));
    shared.take_part(0);
    for spins in 0.. {
        match shared.unfinished.load(Acquire) {
            0 => break,
            _ if spins < 2000u64 => std::hint::spin_loop(),
            _ => std::thread::yield_now(),
        }
    }
    assert!(!shared.panicked.load(Relaxed), "a task panicked");
}

type Work<'a> = dyn Fn(usize, usize) + Sync + 'a;

struct Loop {
    work: *const Work<'static>,
    shares: Box<[Share]>,
    unfinished: AtomicUsize,
    panicked: AtomicBool,
}

// SAFETY: the pointer is to a `Sync` closure.
unsafe impl Send for Loop {}
// SAFETY: as above.
unsafe impl Sync for Loop {}

/// The tasks that one thread starts with, on a cache line of their own.
#[repr(align(128))]
struct Share {
    next: AtomicUsize,
    end: usize,
}

impl Loop {
    /// Helpers wake each other as a tree, so that the caller pays for one.
    fn help(self: Arc<Self>, thread: usize) {
        for child in 2 * thread..self.shares.len().min(2 * thread + 2) {
            if self.unfinished.load(Relaxed) > 0 {
                let shared = self.clone();
                rayon_core::spawn(move || shared.help(child));
            }
        }
        self.take_part(thread);
    }

    /// Works through the thread's own share, then through what is left of the others.
    fn take_part(&self, thread: usize) {
        let mut finished = 0;
        for share in self.shares[thread..].iter().chain(&self.shares[..thread]) {
            while share.next.load(Relaxed) < share.end {
                let task = share.next.fetch_add(1, Relaxed);
                if task < share.end {
                    // SAFETY: this task is unfinished, so `for_each` has not returned.
                    let work = AssertUnwindSafe(|| unsafe { (*self.work)(thread, task) });
                    if catch_unwind(work).is_err() {
                        self.panicked.store(true, Relaxed);
                    }
                    finished += 1;
                }
            }
        }
        self.unfinished.fetch_sub(finished, Release);
    }
}

/// A forked child has none of its parent's threads, and may find its lock held. So it leaves all
/// that alone and starts afresh.
struct PerProcess {
    process: u32,
    pool: Mutex<Option<Arc<ThreadPool>>>,
}

impl PerProcess {
    fn get() -> &'static Self {
        static CURRENT: AtomicPtr<PerProcess> = AtomicPtr::new(std::ptr::null_mut());
        let process = std::process::id();
        loop {
            let known = CURRENT.load(Acquire);
            // SAFETY: what is stored in `CURRENT` is never freed.
            if let Some(state) = unsafe { known.as_ref() }.filter(|s| s.process == process) {
                return state;
            }
            let fresh = Box::into_raw(Box::new(Self { process, pool: Mutex::new(None) }));
            if CURRENT.compare_exchange(known, fresh, AcqRel, Relaxed).is_err() {
                // SAFETY: no other thread has seen it.
                drop(unsafe { Box::from_raw(fresh) });
            }
        }
    }

    fn release_unless(&self, helpers: usize) {
        if let Ok(mut pool) = self.pool.lock() {
            pool.take_if(|pool| pool.current_num_threads() != helpers);
        }
    }

    /// None if threads cannot be started. They inherit the caller's floating-point settings,
    /// which during a call are the defaults.
    fn pool(&self) -> Option<Arc<ThreadPool>> {
        let helpers = threads() - 1;
        self.release_unless(helpers);
        let mut pool = self.pool.lock().ok()?;
        if pool.is_none() && helpers > 0 {
            let builder = ThreadPoolBuilder::new().num_threads(helpers).stack_size(1 << 20);
            *pool = builder.thread_name(|_| "lipv".into()).build().ok().map(Arc::new);
        }
        pool.clone()
    }
}
