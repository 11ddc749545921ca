//! The CPU back end.

pub mod arrays;
mod batch;
mod block;
mod convert;
mod float;
mod lanes;
pub mod level;
mod memory;
mod noise;
mod pairs;
mod piece;
mod pool;
mod rows;
mod runner;
mod staging;
pub mod threads;
pub mod variance;

pub use batch::run;
pub use pool::MOST_THREADS;
