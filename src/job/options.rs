//! What the option structs have in common.

use super::extent::Extent;
use crate::error::status::LIPV_ERROR_ENUM;
use crate::error::{Refusal, Result, refusal, require};

/// A struct that starts with `struct_size` and `struct_tag`, and that only its init call can make.
pub trait Options: Sized + Default {
    const INIT: &str;
    const TAG: u64;
    /// Its size in 0.2.0, which programs built then still pass. Later fields default to 0.
    const FIRST_SIZE: usize = size_of::<Self>();

    /// Stores `self` with its size and tag.
    ///
    /// # Safety
    /// `to` must have `size` bytes.
    unsafe fn initialise(self, to: *mut Self, size: usize) -> Result {
        Extent::of("the struct", to.cast::<u64>(), 1).check()?;
        if size != Self::FIRST_SIZE {
            check_size::<Self>(size)?;
        }
        // SAFETY: the caller's promise, and the struct starts with these two.
        unsafe {
            to.cast::<u8>().copy_from_nonoverlapping((&raw const self).cast(), size);
            to.cast::<[u64; 2]>().write([size as u64, Self::TAG]);
        }
        Ok(())
    }

    /// # Safety
    /// `from` must point to 16 bytes or more, and to a whole struct if they are this one's.
    #[inline(always)]
    unsafe fn read<'a>(name: &'static str, from: *const Self) -> Result<&'a Self> {
        Extent::of(name, from.cast::<u64>(), 1).check()?;
        require!(
            // SAFETY: the caller's promise.
            unsafe { from.cast::<[u64; 2]>().read() } == [size_of::<Self>() as u64, Self::TAG],
            LIPV_ERROR_STRUCT_SIZE,
            "{} did not come from {}, or its struct_size or struct_tag has been changed",
            { name },
            Self::INIT
        );
        // SAFETY: as above.
        Ok(unsafe { &*from })
    }

    /// `read`, for a struct that has grown. One of the first size is completed in `spare`.
    ///
    /// # Safety
    /// As for `read`.
    #[inline(always)]
    unsafe fn read_any_size<'a>(
        name: &'static str,
        from: *const Self,
        spare: &'a mut Option<Self>,
    ) -> Result<&'a Self> {
        Extent::of(name, from.cast::<u64>(), 1).check()?;
        // SAFETY: the caller's promise.
        unsafe {
            if from.cast::<[u64; 2]>().read() != [Self::FIRST_SIZE as u64, Self::TAG] {
                return Self::read(name, from);
            }
            let whole = spare.insert(Self::default());
            (&raw mut *whole).cast::<u8>().copy_from_nonoverlapping(from.cast(), Self::FIRST_SIZE);
            Ok(whole)
        }
    }
}

pub fn check_size<T>(size: usize) -> Result {
    require!(
        size == size_of::<T>(),
        LIPV_ERROR_STRUCT_SIZE,
        "struct_size is {size}, but the struct has {} bytes in this version of lipv: give the \
         sizeof of the struct itself, and use a library no older than the header",
        size_of::<T>()
    );
    Ok(())
}

/// The refusal of a value that is none of the constants that start with `prefix`.
#[cold]
pub fn unknown(name: &str, value: i32, prefix: &str) -> Refusal {
    refusal(LIPV_ERROR_ENUM, format_args!("{name} is {value}, which is none of {prefix}*"))
}

/// A number that a float can hold, and that is at least `least`.
#[inline(always)]
pub(super) fn finite(name: &str, value: f64, least: f64) -> Result<f64> {
    require!(
        value.abs() <= f32::MAX.into() && value >= least,
        LIPV_ERROR_RANGE,
        "{} is {:?}, but must be finite as a float{}",
        { name },
        { value },
        if least == 0.0 { ", and not negative" } else { "" }
    );
    Ok(value)
}
