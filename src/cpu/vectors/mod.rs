//! SIMD vectors: which instructions to use, arithmetic on them, and moving them to and from memory.

pub(super) mod convert;
pub(super) mod float;
mod fma;
pub(super) mod lanes;
pub mod level;
pub(super) mod memory;
