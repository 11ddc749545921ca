//! The learned variance of Improved DDPM, its sampling step and its loss, behind a C ABI.
//!
//! Calls go one way: `abi` reads the caller's arguments and makes a `job`, a back end (`cpu` or
//! `cuda`) loops over it, and `math` says what happens to each element.
//! The variance itself is in math/variance.rs.

#![allow(non_camel_case_types)]

mod abi;
mod cpu;
mod cuda;
mod error;
mod job;
mod math;
mod platform;
mod schedule;

pub use abi::*;
pub use error::status::*;
pub use job::constants::*;
pub use job::{lipv_batch, lipv_generator, lipv_loss_args, lipv_parallel, lipv_step_args};
pub use math::likelihood::LIPV_LARGEST_PIXEL;
pub use schedule::betas::LIPV_MAX_STEPS;
