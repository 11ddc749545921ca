//! The status numbers.

/// `LIPV_OK`, or why a call was refused. The numbers never change.
pub type lipv_status = i32;

/// The call succeeded.
pub const LIPV_OK: i32 = 0;
/// A pointer that the call needs is NULL.
pub const LIPV_ERROR_NULL: i32 = 1;
/// A number is outside its range, or is NaN.
pub const LIPV_ERROR_RANGE: i32 = 2;
/// alpha_bar_prev is less than alpha_bar_t.
pub const LIPV_ERROR_SWAPPED: i32 = 3;
/// alpha_bar_prev is 1: a chain's lowest timestep, which needs a schedule.
pub const LIPV_ERROR_FIRST_STEP: i32 = 4;
/// An output overlaps another output, or overlaps an input without being exactly that input.
pub const LIPV_ERROR_OVERLAP: i32 = 5;
/// A buffer is not aligned for its element type.
pub const LIPV_ERROR_ALIGNMENT: i32 = 6;
/// A size overflows, or is past a stated limit.
pub const LIPV_ERROR_TOO_LARGE: i32 = 7;
/// An enumeration has an unknown value.
pub const LIPV_ERROR_ENUM: i32 = 8;
/// A struct has a size that no release has had, or did not come from its own init call.
pub const LIPV_ERROR_STRUCT_SIZE: i32 = 9;
/// Two options contradict each other.
pub const LIPV_ERROR_CONFLICT: i32 = 10;
/// A choice that has no default was not made.
pub const LIPV_ERROR_MISSING: i32 = 11;
/// A spacing is malformed, or cannot give the number of steps that it asks for.
pub const LIPV_ERROR_SPACING: i32 = 12;
/// The schedule does not have this timestep.
pub const LIPV_ERROR_TIMESTEP: i32 = 13;
/// Epsilon prediction at a step that has no signal left.
pub const LIPV_ERROR_ZERO_SNR: i32 = 14;
/// Memory ran out.
pub const LIPV_ERROR_MEMORY: i32 = 15;
/// This processor or GPU lacks what was asked for.
pub const LIPV_ERROR_UNSUPPORTED: i32 = 16;
/// There is no usable CUDA driver or GPU.
pub const LIPV_ERROR_NO_CUDA: i32 = 17;
/// The CUDA driver reported an error.
pub const LIPV_ERROR_CUDA: i32 = 18;
/// A buffer of a CUDA call is not memory of the stream's GPU.
pub const LIPV_ERROR_DEVICE_POINTER: i32 = 19;
/// A bug in lipv. Outputs may be partly written.
pub const LIPV_ERROR_INTERNAL: i32 = 20;
