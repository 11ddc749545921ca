//! Threads through Win32. Rust's own allocate as they start, which aborts if the heap is full.

use super::thread::{Release, STACK_BYTES, Thread};
use std::ffi::{CStr, c_void};
use std::ptr::{null, null_mut, without_provenance};
use std::sync::{Condvar, Mutex};
use windows_sys::Win32::Foundation::CloseHandle;
use windows_sys::Win32::System::Environment::GetEnvironmentVariableA;
use windows_sys::Win32::System::LibraryLoader::*;
use windows_sys::Win32::System::Threading::*;

pub const CUDA_DRIVER: &str = "nvcuda.dll";

/// Starts a thread that calls `T::run(number)` and never ends. Returns false if it cannot start.
pub fn spawn<T: Thread>(number: usize) -> bool {
    unsafe extern "system" fn start<T: Thread>(number: *mut c_void) -> u32 {
        super::floats::with_default_floats(|| T::run(number.addr())) as u32
    }
    let (start, flags) = (Some(start::<T> as _), STACK_SIZE_PARAM_IS_A_RESERVATION);
    // SAFETY: the library is never unloaded, and closing the handle leaves the thread running.
    unsafe {
        let thread =
            CreateThread(null(), STACK_BYTES, start, without_provenance(number), flags, null_mut());
        !thread.is_null() && CloseHandle(thread) != 0
    }
}

/// Idle threads and [`ThreadKey`] run this library's code, so FreeLibrary must not unmap it.
pub fn stay_loaded() {
    let flags = GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_PIN;
    // SAFETY: with that flag, the name is any address in the module.
    unsafe { GetModuleHandleExW(flags, stay_loaded as *const u16, &mut null_mut()) };
}

/// Where one thread sleeps until another wakes it. On Windows these two never allocate.
#[derive(Default)]
pub struct Sleeper {
    lock: Mutex<()>,
    woken: Condvar,
}

impl Sleeper {
    /// # Safety
    /// As on Unix, it must not move once it has been used.
    pub unsafe fn new() -> Self {
        Self::default()
    }

    pub fn sleep_while(&self, condition: impl Fn() -> bool) {
        drop(self.lock.lock().map(|held| self.woken.wait_while(held, |()| condition())));
    }

    /// Call it once the condition is false. Taking the lock waits out a sleeper that saw it true.
    pub fn wake(&self) {
        drop(self.lock.lock());
        self.woken.notify_one();
    }
}

/// A number that no other living thread has.
pub fn thread_id() -> usize {
    // SAFETY: it has no conditions.
    unsafe { GetCurrentThreadId() as usize }
}

pub fn allowed_processors() -> Option<usize> {
    None
}

/// Windows has no fork.
pub fn in_each_forked_child(_: unsafe extern "C" fn()) {}

/// Unlike `std::env`, this does not allocate.
pub fn read_variable<T>(name: &CStr, parse: impl FnOnce(&str) -> Option<T>) -> Option<T> {
    let mut value = [0; 64];
    // SAFETY: the buffer has the stated size. A value that does not fit gives a larger length.
    let length = unsafe { GetEnvironmentVariableA(name.as_ptr().cast(), value.as_mut_ptr(), 64) };
    parse(str::from_utf8(value.get(..length as usize)?).ok()?)
}

/// A pointer for each thread, which starts as NULL.
pub struct ThreadKey(u32);

impl ThreadKey {
    /// `T::release` is given the pointer of each thread that ends with one.
    pub fn new<T: Release>() -> Option<Self> {
        unsafe extern "system" fn at_exit<T: Release>(value: *const c_void) {
            // SAFETY: Windows calls this only with a value that was set.
            unsafe { T::release(value) }
        }
        // SAFETY: the library is never unloaded.
        Some(Self(unsafe { FlsAlloc(Some(at_exit::<T>)) }))
            .filter(|key| key.0 != FLS_OUT_OF_INDEXES)
    }

    pub fn get(&self) -> *const c_void {
        // SAFETY: the key exists.
        unsafe { FlsGetValue(self.0) }
    }

    pub fn set(&self, value: *const c_void) -> bool {
        // SAFETY: the key exists.
        unsafe { FlsSetValue(self.0, value) != 0 }
    }
}
