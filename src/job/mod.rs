//! A batch of work, described so that any back end can run any formula over it.
//!
//! Each call has a safe constructor, beside the C struct that it reads. Only [`Job::check`] trusts
//! the caller's buffers, and back ends see a job only through what that returns.

mod batch;
mod checked;
pub mod constants;
mod description;
mod extent;
mod lookup;
mod loss;
mod network;
pub mod options;
mod step;
mod tensor;
mod without_options;

pub use batch::{Draw, lipv_batch, lipv_generator, lipv_parallel};
pub use checked::Checked;
pub use description::Job;
pub use extent::Extent;
pub use lookup::{HostTimes, StepLookup};
pub use loss::lipv_loss_args;
pub use step::lipv_step_args;
pub use tensor::{Dtype, Packing, Tensor, Tensors};
