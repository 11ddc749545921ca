//! The CPU back end.

mod batch;
mod block;
mod convert;
mod float;
mod lanes;
pub mod level;
mod memory;
mod noise;
mod pairs;
pub mod pool;
mod rows;
pub mod variance;

pub use batch::run;
