//! The C boundary. An export checks its arguments, makes one call and maps the error.
//!
//! Doc comments on exports become include/lipv.h. Its preamble, in preamble.h, states the rules
//! for pointers once, for every function.

#![allow(clippy::missing_safety_doc)]

mod args;
mod enums;
mod environment;
mod guard;
mod library;
mod sampling;
mod schedule;
mod step;
mod training;
mod variance;

pub use enums::*;
pub use library::*;
pub use sampling::*;
pub use schedule::*;
pub use step::*;
pub use training::*;
pub use variance::*;
