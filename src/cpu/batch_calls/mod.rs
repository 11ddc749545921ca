//! The calls over a batch.
//!
//! `tasks` cuts a job into blocks. `runner` presents each block as rows of floats, and `rows` runs
//! the formula over them, one `piece` at a time. The other files prepare what a block needs.

mod block;
mod noise;
mod pairs;
mod piece;
mod quantile;
mod rows;
mod runner;
mod staging;
mod tasks;

pub use tasks::run;
