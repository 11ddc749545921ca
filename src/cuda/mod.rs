//! The CUDA back end: writes a formula out as PTX, has the driver compile it, and launches it.

mod context;
mod cooperate;
mod driver;
mod kernel;
mod launch;
mod ptx;
mod tensors;
mod variant;

pub use context::Tables;
pub use launch::run;
