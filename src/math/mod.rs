//! The maths, written once over [`real::Real`]. Nothing here knows of memory, threads or devices.
//!
//! Functions and closures are `inline(always)` because a back end enables its instruction set
//! only on the loop that they are inlined into.

pub mod coefficients;
pub mod curve;
pub mod exp;
pub mod formula;
pub mod forward;
pub mod likelihood;
mod log;
pub mod loss;
pub mod near_zero;
pub mod normal;
mod polynomials;
pub mod real;
pub mod rounded;
pub mod signature;
pub mod step;
pub mod variance;
