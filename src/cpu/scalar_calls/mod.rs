//! The variance from three scalars. One step serves the whole array, so these calls can use a
//! polynomial that is just long enough for its gap. Each degree is a loop of its own, and more of
//! them would save under a tenth of a call's time.

mod arrays;
mod full_precision;
mod rounded;

pub use arrays::Arrays;
pub use full_precision::full_precision;
pub use rounded::rounded;
