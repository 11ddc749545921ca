//! Refusals: a status for programs and a message for people. Neither allocates.

pub mod message;
pub mod status;

use status::{LIPV_ERROR_MEMORY, lipv_status};

/// A status whose message is already the thread's last error.
pub struct Refusal(pub lipv_status);

pub type Result<T = ()> = std::result::Result<T, Refusal>;

#[cold]
#[inline(never)]
pub fn refusal(status: lipv_status, text: std::fmt::Arguments) -> Refusal {
    message::set(text);
    Refusal(status)
}

/// Returns a refusal with this status and message.
macro_rules! refuse {
    ($status:ident, $($message:tt)+) => {
        return Err($crate::error::refusal($crate::error::status::$status, format_args!($($message)+)))
    };
}

/// Refuses unless the condition holds. A NaN fails every comparison, so it is refused too.
///
/// Formatting borrows its arguments, which keeps them out of registers even when nothing is refused.
/// So the checks that every call makes pass a copy, by writing `{ value }`.
macro_rules! require {
    ($condition:expr, $($refusal:tt)+) => {
        match $condition {
            true => {}
            false => $crate::error::refuse!($($refusal)+),
        }
    };
}

pub(crate) use {refuse, require};

/// Makes room for `more` entries. Running out of memory must not abort the host.
pub fn make_room<T>(vector: &mut Vec<T>, more: usize) -> Result {
    vector.try_reserve_exact(more).map_err(|_| {
        let size = size_of::<T>();
        refusal(LIPV_ERROR_MEMORY, format_args!("there is no memory for {more} x {size} bytes"))
    })
}

/// An empty vector with this capacity.
pub fn reserve<T>(capacity: usize) -> Result<Vec<T>> {
    let mut vector = Vec::new();
    make_room(&mut vector, capacity).map(|()| vector)
}

/// `collect` through [`reserve`].
pub fn collect<T>(items: impl ExactSizeIterator<Item = T>) -> Result<Vec<T>> {
    let mut vector = reserve(items.len())?;
    vector.extend(items);
    Ok(vector)
}
