//! What lipv's threads need of every system.

/// Twice what the deepest call needs.
pub const STACK_BYTES: usize = 256 << 10;

/// What a new thread does. Each system wraps these two in functions of its own convention.
pub trait Thread {
    fn run(number: usize) -> !;
}

/// What becomes of a thread's value when the thread ends.
pub trait Release {
    /// # Safety
    /// The value must be one that was set for the key.
    unsafe fn release(value: *const std::ffi::c_void);
}
