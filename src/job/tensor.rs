//! The caller's tensors: their types, and how they lie in memory.
//!
//! A network's output usually holds two tensors in one buffer, its mean channels and v. They are
//! called a pair, and each is a side of it.

use super::constants::*;
use crate::error::{Result, refuse};
use crate::math::signature::Set;
use std::ffi::c_void;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Dtype {
    #[default]
    F32,
    F64,
    F16,
    Bf16,
}

impl Dtype {
    #[inline(always)]
    pub fn named(name: &str, constant: i32) -> Result<Self> {
        Ok(match constant {
            LIPV_F32 => Self::F32,
            LIPV_F64 => Self::F64,
            LIPV_F16 => Self::F16,
            LIPV_BF16 => Self::Bf16,
            _ => refuse!(
                LIPV_ERROR_ENUM,
                "{} is {}, but must be LIPV_F32, LIPV_F64, LIPV_F16 or LIPV_BF16",
                { name },
                { constant }
            ),
        })
    }

    #[inline(always)]
    pub fn size(self) -> usize {
        match self {
            Self::F64 => 8,
            Self::F32 => 4,
            Self::F16 | Self::Bf16 => 2,
        }
    }

    /// The type that arithmetic is done in. Half types are storage only.
    #[inline(always)]
    pub fn computed(self) -> Self {
        if self == Self::F64 { Self::F64 } else { Self::F32 }
    }
}

/// Where a tensor's elements lie in its buffer.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Packing {
    #[default]
    Dense,
    /// One value for each sample.
    PerSample,
    /// The buffer alternates runs of mean channels with runs of v, and this is the mean channels.
    /// A run is a sample with channels first, and a pixel with channels last.
    PairedMean,
    /// The v of such a buffer.
    PairedV,
}

#[derive(Clone, Copy, Default)]
pub struct Tensor {
    pub name: &'static str,
    /// The start of the buffer, for both sides of a pair.
    pub address: usize,
    pub dtype: Dtype,
    pub packing: Packing,
}

impl Tensor {
    /// Another buffer of the same type and packing.
    #[inline(always)]
    pub fn like(self, name: &'static str, pointer: *const c_void) -> Self {
        Self { name, address: pointer.expose_provenance(), ..self }
    }

    /// The v that goes with these mean channels: the other side of their pair, or else a buffer of its own.
    #[inline(always)]
    pub fn partner(self, name: &'static str, own_buffer: *const c_void) -> Self {
        match self.packing {
            Packing::PairedMean => Self { packing: Packing::PairedV, ..self },
            _ => self.like(name, own_buffer),
        }
    }

    /// Which side of a pair this is, if it is in one: 0 for the mean channels, and 1 for v.
    #[inline(always)]
    pub fn side(&self) -> Option<usize> {
        (self.packing as usize).checked_sub(Packing::PairedMean as usize)
    }
}

/// A place for each tensor of one kind. A NULL tensor is absent, but keeps its name for messages.
#[derive(Clone, Copy)]
pub struct Tensors<const N: usize> {
    pub places: [Tensor; N],
    pub present: Set,
}

impl<const N: usize> Tensors<N> {
    #[inline(always)]
    pub fn none() -> Self {
        Self { places: [Tensor::default(); N], present: Set::EMPTY }
    }

    #[inline(always)]
    pub fn put(&mut self, place: usize, tensor: Tensor) {
        self.places[place] = tensor;
        if tensor.address != 0 {
            self.present = self.present.with(place);
        }
    }

    #[inline(always)]
    pub fn get(&self, place: usize) -> Option<&Tensor> {
        self.present.contains(place).then_some(&self.places[place])
    }

    /// Those that are present, with their places.
    #[inline(always)]
    pub fn iter(&self) -> impl Iterator<Item = (usize, &Tensor)> {
        self.present.iter().map(|place| (place, &self.places[place]))
    }

    /// The tensor there, unless it is the v in another's buffer.
    #[inline(always)]
    pub fn buffer(&self, place: usize) -> Option<&Tensor> {
        self.get(place).filter(|tensor| tensor.packing != Packing::PairedV)
    }

    pub fn buffers(&self) -> impl Iterator<Item = &Tensor> {
        (0..N).filter_map(|place| self.buffer(place))
    }
}
