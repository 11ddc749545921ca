//! The caller's buffers, and the rules that they must keep.

use crate::error::{Result, refuse, require};
use std::ffi::c_void;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Dtype {
    F32,
    F64,
    F16,
    Bf16,
}

impl Dtype {
    #[inline(always)]
    pub fn size(self) -> usize {
        match self {
            Self::F64 => 8,
            Self::F32 => 4,
            Self::F16 | Self::Bf16 => 2,
        }
    }

    /// The type that arithmetic is done in. Half types are storage only.
    pub fn computed(self) -> Self {
        if self == Self::F64 { Self::F64 } else { Self::F32 }
    }
}

/// Where a tensor's elements lie in its buffer.
#[derive(Clone, Copy, PartialEq)]
pub enum Packing {
    Dense,
    /// One value for each sample.
    PerSample,
    /// The buffer alternates runs of `run` means with as many v, and this is half 0 or half 1.
    /// The run is a sample with channels first, and a pixel with channels last.
    Paired {
        run: usize,
        half: usize,
    },
}

#[derive(Clone, Copy)]
pub struct Tensor {
    pub name: &'static str,
    /// The start of the buffer, for both halves of a pair.
    pub address: usize,
    pub dtype: Dtype,
    pub packing: Packing,
}

impl Tensor {
    pub fn new(name: &'static str, pointer: *const c_void, dtype: Dtype, packing: Packing) -> Self {
        Self { name, address: pointer.expose_provenance(), dtype, packing }
    }

    /// Another buffer of the same type and packing.
    pub fn like(self, name: &'static str, pointer: *const c_void) -> Self {
        Self::new(name, pointer, self.dtype, self.packing)
    }

    /// The tensor, unless it is NULL.
    pub fn optional(self) -> Option<Self> {
        (self.address != 0).then_some(self)
    }

    /// The v that alternates with this tensor.
    pub fn second_half(self) -> Option<Self> {
        match self.packing {
            Packing::Paired { run, .. } => {
                Some(Self { packing: Packing::Paired { run, half: 1 }, ..self })
            }
            _ => None,
        }
    }
}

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
        Self { name, address: pointer.addr(), count, element_size: size_of::<T>() }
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
        if shape(self) != shape(input) && self.overlaps(input) {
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
