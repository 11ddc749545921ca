//! lipv's own helper threads. Nothing here allocates, so a full heap costs speed and nothing else.

use crate::platform::{self, Sleeper};
use std::ptr::null_mut;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU8, AtomicUsize};

pub const MOST_THREADS: usize = 1024;
/// Some 20 microseconds. A helper that waited for longer would take a core from the host.
const SPINS: usize = 1000;

/// One call at a time has the helpers. Any other works alone, since the cores are busy anyway.
static IN_USE: AtomicBool = AtomicBool::new(false);
static POSTED: AtomicPtr<Post> = AtomicPtr::new(null_mut());
/// How many helpers may be looking at the post.
static READERS: AtomicUsize = AtomicUsize::new(0);
/// Helpers are numbered from 1, and never end. Each keeps its bell on its own stack.
static HELPERS: AtomicUsize = AtomicUsize::new(0);
static BELLS: [AtomicPtr<Bell>; MOST_THREADS] = [const { AtomicPtr::new(null_mut()) }; _];

struct Post<'a> {
    threads: usize,
    work: &'a (dyn Fn(usize) + Sync),
}

/// Calls `work(0)`, while each helper below `threads` that arrives in time calls it with its number.
///
/// The caller waits only for helpers that have begun, never for one to wake. `work` must not unwind.
pub fn run(threads: usize, work: &(dyn Fn(usize) + Sync)) {
    if IN_USE.swap(true, SeqCst) {
        return work(0);
    }
    let post = Post { threads, work };
    POSTED.store((&raw const post).cast_mut().cast(), SeqCst);
    for number in HELPERS.load(SeqCst) + 1..threads {
        if !platform::spawn::<Helper>(number) {
            break;
        }
        HELPERS.store(number, SeqCst);
    }
    ring(1);
    work(0);
    POSTED.store(null_mut(), SeqCst);
    while !spin_until(|| READERS.load(SeqCst) == 0) {
        std::thread::yield_now();
    }
    IN_USE.store(false, SeqCst);
}

/// # Safety
/// Only for a forked child, which has none of its parent's threads.
pub unsafe fn forget_helpers() {
    BELLS.iter().take(HELPERS.swap(0, SeqCst) + 2).for_each(|bell| bell.store(null_mut(), SeqCst));
    POSTED.store(null_mut(), SeqCst);
    READERS.store(0, SeqCst);
    IN_USE.store(false, SeqCst);
}

struct Helper;

impl platform::Thread for Helper {
    fn run(number: usize) -> ! {
        // SAFETY: the bell stays here for good.
        let bell = Bell { state: AWAKE.into(), sleeper: unsafe { Sleeper::new() } };
        BELLS[number].store((&raw const bell).cast_mut(), SeqCst);
        loop {
            READERS.fetch_add(1, SeqCst);
            // SAFETY: the caller keeps its post until it has taken it down and no reader is left.
            let posted = unsafe { POSTED.load(SeqCst).as_ref() };
            if let Some(post) = posted.filter(|post| number < post.threads) {
                // Helpers wake each other as a tree, so that the caller pays for one.
                (2 * number..post.threads.min(2 * number + 2)).for_each(ring);
                (post.work)(number);
            }
            READERS.fetch_sub(1, SeqCst);
            bell.wait();
        }
    }
}

/// A helper that has no bell yet is about to look at the post anyway.
fn ring(number: usize) {
    // SAFETY: its helper never ends.
    if let Some(bell) = unsafe { BELLS[number].load(SeqCst).as_ref() }
        && bell.state.swap(RUNG, SeqCst) == ASLEEP
    {
        bell.sleeper.wake();
    }
}

const AWAKE: u8 = 0;
const RUNG: u8 = 1;
const ASLEEP: u8 = 2;

struct Bell {
    state: AtomicU8,
    sleeper: Sleeper,
}

impl Bell {
    fn wait(&self) {
        if !spin_until(|| self.state.load(SeqCst) == RUNG)
            && self.state.compare_exchange(AWAKE, ASLEEP, SeqCst, SeqCst).is_ok()
        {
            self.sleeper.sleep_while(|| self.state.load(SeqCst) == ASLEEP);
        }
        self.state.store(AWAKE, SeqCst);
    }
}

fn spin_until(done: impl Fn() -> bool) -> bool {
    (0..SPINS).any(|_| {
        std::hint::spin_loop();
        done()
    })
}
