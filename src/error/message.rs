//! Each thread's last message.
//!
//! It is not a `thread_local!`: in a library that `dlopen` has loaded, glibc allocates those on
//! first use, and aborts if it cannot. A thread borrows a static page instead, until it ends.

use crate::platform::{self, ThreadKey};
use std::cell::UnsafeCell;
use std::ffi::{c_char, c_void};
use std::fmt::Arguments;
use std::io::Write;
use std::sync::LazyLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

/// With its flag, a page is then 512 bytes.
const TEXT_BYTES: usize = 511;

struct Page {
    taken: AtomicBool,
    text: UnsafeCell<[u8; TEXT_BYTES]>,
}

// SAFETY: only the thread that has taken a page touches its text.
unsafe impl Sync for Page {}

/// They take no memory until they are used.
static PAGES: [Page; 4096] =
    [const { Page { taken: AtomicBool::new(false), text: UnsafeCell::new([0; _]) } }; _];

static KEY: LazyLock<Option<ThreadKey>> = LazyLock::new(ThreadKey::new::<Page>);

impl platform::Release for Page {
    unsafe fn release(page: *const c_void) {
        // SAFETY: the key's values are pages.
        unsafe { &*page.cast::<Page>() }.taken.store(false, Release);
    }
}

fn own_page() -> Option<&'static Page> {
    // SAFETY: the key's values are pages.
    unsafe { KEY.as_ref()?.get().cast::<Page>().as_ref() }
}

fn take_page() -> Option<&'static Page> {
    let key = KEY.as_ref()?;
    let page = PAGES.iter().find(|page| !page.taken.swap(true, Acquire))?;
    let kept = key.set(std::ptr::from_ref(page).cast());
    page.taken.store(kept, Release);
    kept.then_some(page)
}

pub fn get() -> *const c_char {
    own_page().map_or(c"".as_ptr(), |page| page.text.get().cast_const().cast())
}

pub fn set(message: Arguments) {
    if let Some(page) = own_page().or_else(take_page) {
        // The caller may have passed its last message as an argument, so that is replaced last.
        let mut draft = [0; TEXT_BYTES];
        // What does not fit is dropped, and the last byte stays 0.
        let _ = (&mut draft[..TEXT_BYTES - 1]).write_fmt(message);
        // SAFETY: the page is this thread's.
        unsafe { page.text.get().write(draft) };
    }
}
