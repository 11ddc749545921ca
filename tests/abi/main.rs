//! Tests through the C ABI: the exported functions from Rust, and the shared library from C.

// Every unsafe block here is a call of the C ABI on buffers made a few lines above it.
#![allow(clippy::undocumented_unsafe_blocks)]

// Under Wine nothing can start a compiler. tests/python/on_wine.py builds the C programs for it.
#[cfg(unix)]
mod c_programs;
#[cfg(unix)]
mod cuda;
mod fit;
mod fuzz;
mod loss;
mod mask;
mod noise;
mod properties;
mod refusals;
mod samplers;
mod schedules;
mod simple;
#[cfg(unix)]
mod stability;
mod support;
mod thresholding;
mod variance;
mod vectors;
