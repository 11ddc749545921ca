//! Threads through pthreads. Rust's own allocate as they start, which aborts if the heap is full.

use super::thread::{Release, STACK_BYTES, Thread};
use libc::{c_void, pthread_attr_t};
use std::cell::UnsafeCell;
use std::ffi::CStr;
use std::mem::{transmute, zeroed};
use std::ptr::{null_mut, without_provenance_mut};

pub const CUDA_DRIVER: &str = "libcuda.so.1";

/// Starts a thread that calls `T::run(number)`, and takes none of the host's signals. It inherits the
/// caller's floating-point settings. Returns false if it cannot start.
pub fn spawn<T: Thread>(number: usize) -> bool {
    extern "C" fn start<T: Thread>(number: *mut c_void) -> *mut c_void {
        T::run(number.addr())
    }
    use libc::*;
    // SAFETY: each object is initialised before it is used, and the caller's mask is put back.
    unsafe {
        let (mut attributes, mut blocked, mut before) = (zeroed(), zeroed(), zeroed());
        if pthread_attr_init(&mut attributes) != 0 {
            return false;
        }
        pthread_attr_setdetachstate(&mut attributes, PTHREAD_CREATE_DETACHED);
        pthread_attr_setstacksize(&mut attributes, STACK_BYTES + stack_overhead(&attributes));
        sigfillset(&mut blocked);
        // These go to the thread that caused them, and blocking them would bypass the host's handler.
        for fault in [SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP, SIGSYS] {
            sigdelset(&mut blocked, fault);
        }
        pthread_sigmask(SIG_SETMASK, &blocked, &mut before);
        let error =
            pthread_create(&mut zeroed(), &attributes, start::<T>, without_provenance_mut(number));
        pthread_sigmask(SIG_SETMASK, &before, null_mut());
        pthread_attr_destroy(&mut attributes);
        error == 0
    }
}

/// glibc takes the host's thread-local variables out of each stack, and Fortran's can be huge.
fn stack_overhead(attributes: &pthread_attr_t) -> usize {
    type Function = unsafe extern "C" fn(&pthread_attr_t) -> usize;
    // SAFETY: this is the signature of glibc's function. Other C libraries give NULL.
    unsafe {
        let found = libc::dlsym(libc::RTLD_DEFAULT, c"__pthread_get_minstack".as_ptr());
        transmute::<*mut c_void, Option<Function>>(found).map_or(0, |least| least(attributes))
    }
}

/// Idle threads, [`ThreadKey`] and the handler of forks run lipv's code, so dlclose must not unmap
/// the library that contains it. That may be a plug-in of the host's, whose link lipv has no say in.
pub fn stay_loaded() {
    use libc::*;
    // SAFETY: the name is the loader's own, and nothing new is loaded.
    unsafe {
        let mut found: Dl_info = zeroed();
        if dladdr(stay_loaded as *const c_void, &mut found) != 0
            && dlopen(found.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE).is_null()
        {
            // lipv is in the program itself, which should not find this error later.
            dlerror();
        }
    }
}

/// Where one thread sleeps until another wakes it. Rust's `Mutex` and `Condvar` allocate on macOS.
pub struct Sleeper {
    lock: UnsafeCell<libc::pthread_mutex_t>,
    woken: UnsafeCell<libc::pthread_cond_t>,
}

impl Sleeper {
    /// # Safety
    /// It must not move once it has been used.
    pub unsafe fn new() -> Self {
        Self {
            lock: libc::PTHREAD_MUTEX_INITIALIZER.into(),
            woken: libc::PTHREAD_COND_INITIALIZER.into(),
        }
    }

    pub fn sleep_while(&self, condition: impl Fn() -> bool) {
        // SAFETY: both are initialised and have not moved, and the wait holds the lock.
        unsafe {
            libc::pthread_mutex_lock(self.lock.get());
            while condition() {
                libc::pthread_cond_wait(self.woken.get(), self.lock.get());
            }
            libc::pthread_mutex_unlock(self.lock.get());
        }
    }

    /// Call it once the condition is false. Taking the lock waits out a sleeper that saw it true.
    pub fn wake(&self) {
        // SAFETY: both are initialised and have not moved.
        unsafe {
            libc::pthread_mutex_lock(self.lock.get());
            libc::pthread_mutex_unlock(self.lock.get());
            libc::pthread_cond_signal(self.woken.get());
        }
    }
}

/// A number that no other living thread has.
pub fn thread_id() -> usize {
    // SAFETY: it has no conditions.
    unsafe { libc::pthread_self() as usize }
}

/// How many processors this thread may run on, where the system can say.
pub fn allowed_processors() -> Option<usize> {
    cfg_select! {
        // SAFETY: the set has the stated size.
        target_os = "linux" => unsafe {
            let mut set = zeroed();
            let known = libc::sched_getaffinity(0, size_of::<libc::cpu_set_t>(), &mut set) == 0;
            known.then(|| libc::CPU_COUNT(&set) as usize)
        },
        _ => None,
    }
}

pub fn in_each_forked_child(handler: unsafe extern "C" fn()) {
    // SAFETY: the library is never unloaded.
    unsafe { libc::pthread_atfork(None, None, Some(handler)) };
}

/// Unlike `std::env`, `getenv` neither allocates nor takes a lock that a fork could leave held.
pub fn read_variable<T>(name: &CStr, parse: impl FnOnce(&str) -> Option<T>) -> Option<T> {
    // SAFETY: `getenv` returns NULL or a C string.
    let value = unsafe { libc::getenv(name.as_ptr()).as_ref().map(|text| CStr::from_ptr(text)) }?;
    parse(value.to_str().ok()?)
}

/// A pointer for each thread, which starts as NULL.
pub struct ThreadKey(libc::pthread_key_t);

impl ThreadKey {
    /// `T::release` is given the pointer of each thread that ends with one.
    pub fn new<T: Release>() -> Option<Self> {
        unsafe extern "C" fn at_exit<T: Release>(value: *mut c_void) {
            // SAFETY: pthreads calls this only with a value that was set.
            unsafe { T::release(value) }
        }
        let mut key = 0;
        // SAFETY: the library is never unloaded.
        (unsafe { libc::pthread_key_create(&mut key, Some(at_exit::<T>)) } == 0)
            .then_some(Self(key))
    }

    pub fn get(&self) -> *const c_void {
        // SAFETY: the key exists.
        unsafe { libc::pthread_getspecific(self.0) }
    }

    pub fn set(&self, value: *const c_void) -> bool {
        // SAFETY: the key exists.
        unsafe { libc::pthread_setspecific(self.0, value) == 0 }
    }
}
