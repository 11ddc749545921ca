//! The CPU back end. The two kinds of call both stand on `threads` and `vectors`.

pub mod batch_calls;
pub mod scalar_calls;
pub mod threads;
pub mod vectors;
