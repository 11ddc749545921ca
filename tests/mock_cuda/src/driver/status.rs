//! `CUresult`.

use std::ffi::{CStr, c_char};
use std::num::NonZero;

#[repr(transparent)]
#[derive(Clone, Copy, PartialEq, Debug)]
pub struct Error(NonZero<i32>);

/// Rust passes `Status<()>` as an `int`, with `Ok` as 0.
pub type Status<T = ()> = Result<T, Error>;

macro_rules! errors {
    ($($name:ident = $code:literal,)*) => {
        $(pub const $name: Error = Error(NonZero::new($code).unwrap());)*

        pub fn name_of(status: Status) -> Option<&'static CStr> {
            let name = match status {
                Ok(()) => "CUDA_SUCCESS\0",
                $(Err($name) => concat!("CUDA_ERROR_", stringify!($name), "\0"),)*
                _ => return None,
            };
            CStr::from_bytes_with_nul(name.as_bytes()).ok()
        }
    };
}

errors! {
    INVALID_VALUE = 1,
    OUT_OF_MEMORY = 2,
    NOT_INITIALIZED = 3,
    INVALID_DEVICE = 101,
    INVALID_CONTEXT = 201,
    INVALID_PTX = 218,
    INVALID_HANDLE = 400,
    ILLEGAL_STATE = 401,
    NOT_FOUND = 500,
    NOT_READY = 600,
    CONTEXT_IS_DESTROYED = 709,
    LAUNCH_FAILED = 719,
    NOT_SUPPORTED = 801,
    STREAM_CAPTURE_UNSUPPORTED = 900,
    STREAM_CAPTURE_INVALIDATED = 901,
    STREAM_CAPTURE_IMPLICIT = 906,
    CAPTURED_EVENT = 907,
    STREAM_CAPTURE_WRONG_THREAD = 908,
}

impl Error {
    /// Says on stderr what a number cannot.
    pub fn because(self, cause: &str) -> Self {
        eprintln!("mock CUDA: {cause}");
        self
    }
}

pub fn require(condition: bool, error: Error) -> Status {
    if condition { Ok(()) } else { Err(error) }
}

#[unsafe(no_mangle)]
pub extern "C" fn cuGetErrorName(status: Status, name: &mut *const c_char) -> Status {
    *name = name_of(status).map_or(std::ptr::null(), CStr::as_ptr);
    require(!name.is_null(), INVALID_VALUE)
}
