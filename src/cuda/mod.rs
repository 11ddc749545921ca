//! The CUDA back end: writes a formula out as PTX, has the driver compile it, and launches it.

mod cache;
mod context;
mod driver;
mod kernel;
mod launch;
mod noise;
mod ptx;
mod quantile;
mod sample;
mod scratch;
mod tables;
mod team;
mod tensors;
mod variant;

pub use driver::Stream;
pub use launch::run;
pub use tables::DeviceTables;
