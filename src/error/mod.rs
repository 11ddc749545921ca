//! Refusals: a status for programs and a message for people.

pub mod status;

use status::lipv_status;

pub struct Refusal {
    pub status: lipv_status,
    pub message: String,
}

/// Boxed, so that success stays one register wide.
pub type Result<T = ()> = std::result::Result<T, Box<Refusal>>;

#[cold]
#[inline(never)]
pub fn refusal(status: lipv_status, message: std::fmt::Arguments) -> Box<Refusal> {
    Box::new(Refusal { status, message: message.to_string() })
}

/// Returns a refusal with this status and message.
macro_rules! refuse {
    ($status:ident, $($message:tt)+) => {
        return Err($crate::error::refusal($crate::error::status::$status, format_args!($($message)+)))
    };
}

/// Refuses unless the condition holds. A NaN fails every comparison, so it is refused too.
macro_rules! require {
    ($condition:expr, $($refusal:tt)+) => {
        match $condition {
            true => {}
            false => $crate::error::refuse!($($refusal)+),
        }
    };
}

pub(crate) use {refuse, require};

/// An empty vector with this capacity. Running out of memory must not abort the host.
pub fn reserve<T>(capacity: usize) -> Result<Vec<T>> {
    let mut vector = Vec::new();
    require!(
        vector.try_reserve_exact(capacity).is_ok(),
        LIPV_ERROR_MEMORY,
        "there is no memory for {capacity} entries of {} bytes",
        size_of::<T>()
    );
    Ok(vector)
}

/// `collect` through [`reserve`].
pub fn collect<T>(items: impl ExactSizeIterator<Item = T>) -> Result<Vec<T>> {
    let mut vector = reserve(items.len())?;
    vector.extend(items);
    Ok(vector)
}
