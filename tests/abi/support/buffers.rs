//! The buffers of one call, made from a case's tensors.

use super::case::{Case, is_per_sample};
use super::memory::{Buffer, Device, element_size, encode};
use super::random::Random;
use std::ffi::c_void;
use std::ptr::null_mut;

pub struct Made {
    name: &'static str,
    pub buffer: Box<dyn Buffer>,
    pub output: Option<&'static str>,
}

pub struct Buffers<'a> {
    pub case: &'a Case,
    pub device: &'a dyn Device,
    pub random: Random,
    pub made: Vec<Made>,
}

impl Buffers<'_> {
    pub fn make(&mut self, name: &'static str, bytes: &[u8], element: usize) -> *mut c_void {
        let skew = element * self.random.below(17) * self.random.below(2);
        self.made.push(Made { name, buffer: self.device.buffer(bytes, skew), output: None });
        self.made[self.made.len() - 1].buffer.pointer()
    }

    pub fn input(&mut self, name: &'static str) -> *mut c_void {
        let Some(mut values) = self.case.stored(name) else { return null_mut() };
        if let (Some(run), "model" | "uncond") = (self.case.run_length(), name) {
            // Nothing may depend on the unconditional v.
            let v = if name == "model" {
                self.case.stored("v").unwrap()
            } else {
                vec![f64::NAN; values.len()]
            };
            values =
                values.chunks(run).zip(v.chunks(run)).flat_map(|(a, b)| [a, b].concat()).collect();
        }
        let dtype = self.case.dtype_of(name);
        self.make(name, &encode(&values, dtype), element_size(dtype))
    }

    /// In place, the output is the input `replaces`, if the call has that.
    pub fn output(&mut self, name: &'static str, replaces: &str) -> *mut c_void {
        let case = self.case;
        if !case.wanted.contains(&if name == "grad_v" { "grad" } else { name }) {
            return null_mut();
        }
        let replaced = self.made.iter().position(|made| case.in_place && made.name == replaces);
        let index = replaced.unwrap_or_else(|| {
            let halves = if name == "grad" && case.run_length().is_some() { 2 } else { 1 };
            let count = case.batch * if is_per_sample(name) { 1 } else { halves * case.size };
            let dtype = case.dtype_of(name);
            self.make("output", &encode(&vec![-777.0; count], dtype), element_size(dtype));
            self.made.len() - 1
        });
        self.made[index].output = Some(name);
        self.made[index].buffer.pointer()
    }
}
