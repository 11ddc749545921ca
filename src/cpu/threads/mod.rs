//! Threads: how many to use, lipv's own, and sharing tasks out among them.

mod count;
mod pool;
mod sharing;

pub use count::{count, prepare, set_limit};
pub use pool::MOST_THREADS;
pub use sharing::Threads;
