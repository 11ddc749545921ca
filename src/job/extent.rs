//! The rules that the caller's buffers must keep.

use crate::error::{Result, refuse, require};

/// A range of memory that a call will touch.
#[derive(Clone, Copy)]
pub struct Extent {
    pub name: &'static str,
    pub address: usize,
    pub count: usize,
    pub element_size: usize,
}

impl Extent {
    #[inline(always)]
    pub fn of<T>(name: &'static str, pointer: *const T, count: usize) -> Self {
        Self { name, address: pointer.expose_provenance(), count, element_size: size_of::<T>() }
    }

    #[inline(always)]
    pub fn pointer<T>(self) -> *mut T {
        std::ptr::with_exposed_provenance_mut(self.address)
    }

    /// An empty extent is always good.
    #[inline(always)]
    pub fn check(self) -> Result {
        let Self { name, address, count, element_size } = self;
        if count == 0 {
            return Ok(());
        }
        require!(address != 0, LIPV_ERROR_NULL, "{} is NULL", { name });
        let room = (isize::MAX as usize).min(usize::MAX - address);
        require!(
            count <= room >> element_size.trailing_zeros(),
            LIPV_ERROR_TOO_LARGE,
            "{} would have {} elements, which overflows the address space",
            { name },
            { count }
        );
        require!(
            address & (element_size - 1) == 0,
            LIPV_ERROR_ALIGNMENT,
            "{} is at {:#x}, which is not a multiple of its element's {} bytes",
            { name },
            { address },
            { element_size }
        );
        Ok(())
    }

    /// For two checked extents.
    #[inline(always)]
    pub fn overlaps(self, other: Self) -> bool {
        let end = |extent: Self| extent.address + extent.count * extent.element_size;
        self.address.max(other.address) < end(self).min(end(other))
    }

    /// An output may be exactly an input, or else must be clear of it.
    #[inline(always)]
    pub fn check_against_input(self, input: Self) -> Result {
        let shape = |extent: Self| (extent.address, extent.count, extent.element_size);
        if self.overlaps(input) && shape(self) != shape(input) {
            refuse!(
                LIPV_ERROR_OVERLAP,
                "{} partly overlaps {}: pass the very same buffer, or a separate one",
                { self.name },
                { input.name }
            );
        }
        Ok(())
    }
}
