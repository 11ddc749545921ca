//! Buffers that notice an access out of bounds, and the encoding of their elements.

use super::pages;
use half::{bf16, f16};
use lipv::*;
use std::ffi::c_void;

pub fn element_size(dtype: i32) -> usize {
    match dtype {
        LIPV_F64 => 8,
        LIPV_F32 => 4,
        _ => 2,
    }
}

pub fn encode(values: &[f64], dtype: i32) -> Vec<u8> {
    let values = values.iter();
    match dtype {
        LIPV_F64 => values.flat_map(|x| x.to_ne_bytes()).collect(),
        LIPV_F32 => values.flat_map(|&x| (x as f32).to_ne_bytes()).collect(),
        LIPV_F16 => values.flat_map(|&x| f16::from_f32(x as f32).to_ne_bytes()).collect(),
        _ => values.flat_map(|&x| bf16::from_f32(x as f32).to_ne_bytes()).collect(),
    }
}

pub fn decode(bytes: &[u8], dtype: i32) -> Vec<f64> {
    let element = |bytes: &[u8]| match dtype {
        LIPV_F64 => f64::from_ne_bytes(bytes.try_into().unwrap()),
        LIPV_F32 => f32::from_ne_bytes(bytes.try_into().unwrap()).into(),
        LIPV_F16 => f16::from_ne_bytes(bytes.try_into().unwrap()).into(),
        _ => bf16::from_ne_bytes(bytes.try_into().unwrap()).into(),
    };
    bytes.chunks(element_size(dtype)).map(element).collect()
}

pub trait Buffer {
    fn pointer(&self) -> *mut c_void;
    fn read(&self) -> Vec<u8>;
}

/// Where the buffers of a call are.
pub trait Device {
    /// The batch, with its fields that say where it runs.
    fn place(&self, batch: lipv_batch) -> lipv_batch;
    /// A copy of `bytes`. `skew` is a small multiple of the element size, to vary the alignment.
    fn buffer(&self, bytes: &[u8], skew: usize) -> Box<dyn Buffer>;
}

pub struct Host;

impl Device for Host {
    fn place(&self, batch: lipv_batch) -> lipv_batch {
        batch
    }

    fn buffer(&self, bytes: &[u8], skew: usize) -> Box<dyn Buffer> {
        Box::new(Guarded::new(bytes, skew))
    }
}

/// Ends `skew` bytes before an unmapped page, among canaries.
pub struct Guarded {
    pages: &'static mut [u8],
    range: std::ops::Range<usize>,
}

const CANARY: u8 = 0xA5;

impl Guarded {
    pub fn new(bytes: &[u8], skew: usize) -> Self {
        let length = (bytes.len() + skew).max(1).next_multiple_of(pages::size());
        let pages =
            unsafe { std::slice::from_raw_parts_mut(pages::map_between_guards(length), length) };
        let range = length - skew - bytes.len()..length - skew;
        pages.fill(CANARY);
        pages[range.clone()].copy_from_slice(bytes);
        Self { pages, range }
    }
}

impl Buffer for Guarded {
    fn pointer(&self) -> *mut c_void {
        self.pages[self.range.start..].as_ptr().cast_mut().cast()
    }

    fn read(&self) -> Vec<u8> {
        let mut outside =
            self.pages[..self.range.start].iter().chain(&self.pages[self.range.end..]);
        assert!(outside.all(|&byte| byte == CANARY), "a write went outside its buffer");
        self.pages[self.range.clone()].to_vec()
    }
}

impl Drop for Guarded {
    fn drop(&mut self) {
        unsafe { pages::unmap(self.pages.as_mut_ptr(), self.pages.len()) }
    }
}
