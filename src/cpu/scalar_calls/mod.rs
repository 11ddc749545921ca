//! The variance from three scalars. One step serves the whole array, so these calls can use a
//! polynomial that is just long enough for its gap.

mod arrays;
mod degree;
mod full_precision;
mod rounded;

pub use arrays::Arrays;
pub use full_precision::full_precision;
pub use rounded::rounded;
