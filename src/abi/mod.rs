//! The C boundary. An export reads its arguments, makes one call and maps the error.
//!
//! Doc comments on exports become include/lipv.h. Its preamble, in preamble.h, states the rules
//! for pointers once, for every function.

#![allow(clippy::missing_safety_doc)]

mod batch;
mod guard;
mod library;
mod numbers;
mod schedule;
mod simple;
mod subroutines;
mod turn;
mod variance;

pub use batch::*;
pub use library::*;
pub use numbers::*;
pub use schedule::*;
pub use simple::*;
pub use subroutines::*;
pub use variance::*;
