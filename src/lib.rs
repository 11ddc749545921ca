//! The learned variance of Improved DDPM, its sampling step and its loss, behind a C ABI.
//!
//! Calls go one way: `abi` checks the caller's arguments and makes a `job`, a back end (`cpu` or
//! `cuda`) loops over it, and `math` says what happens to each element.
//! The variance itself is in math/variance.rs.

#![allow(non_camel_case_types)]

mod abi;
mod cpu;
mod cuda;
mod error;
mod job;
mod math;
mod schedule;

pub use abi::*;
pub use error::status::*;
pub use schedule::betas::LIPV_MAX_STEPS;
