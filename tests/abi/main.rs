//! Tests through the C ABI: the exported functions from Rust, and the shared library from C.

// Every unsafe block here is a call of the C ABI on buffers made a few lines above it.
#![allow(clippy::undocumented_unsafe_blocks)]

mod c_programs;
mod cuda;
mod fit;
mod fuzz;
mod loss;
mod mask;
mod noise;
mod properties;
mod refusals;
mod schedules;
mod stability;
mod support;
mod variance;
mod vectors;
