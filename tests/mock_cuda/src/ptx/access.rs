//! Loads, stores and atomic updates, with their checks.

use super::lanewise::Word;
use super::shared::Shared;
use super::{Kernel, Lanes, Mask, Register, Result, lanes_of};
use crate::memory::{Allocation, Memory};

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Space {
    Global,
    Shared,
    Parameter,
}

/// Gives the new value from the old one and the operand.
type Update = fn(u64, u64) -> u64;

#[derive(Clone, Copy)]
pub enum Effect {
    Load { signed: bool },
    Store,
    Atomic { operation: Update, old: Register },
}

pub fn atomic_operation(name: &str, kind: &str, space: Option<Space>) -> Option<Update> {
    fn flush(bits: u64) -> f32 {
        f32::of(if f32::of(bits).is_subnormal() { bits & 1 << 31 } else { bits })
    }
    Some(match (name, kind, space?) {
        ("add", "u32" | "s32" | "u64", _) => u64::wrapping_add,
        ("add", "f32", Space::Global) => |a, b| flush((flush(a) + flush(b)).bits()).bits(),
        ("add", "f32", _) => |a, b| (f32::of(a) + f32::of(b)).bits(),
        ("add", "f64", _) => |a, b| (f64::of(a) + f64::of(b)).bits(),
        _ => return None,
    })
}

/// The memory that a block can reach.
pub struct Spaces<'a> {
    pub kernel: &'a Kernel,
    pub device: i32,
    pub global: &'a mut Memory,
    pub shared: Shared,
    pub parameters: Vec<u8>,
}

pub struct Access {
    pub space: Space,
    pub effect: Effect,
    pub base: Register,
    pub offset: u64,
    /// The bytes in each value.
    pub size: usize,
    pub values: Vec<Register>,
}

impl Access {
    pub fn run(
        &self,
        spaces: &mut Spaces,
        registers: &mut [Lanes],
        mask: Mask,
        first_thread: usize,
    ) -> Result {
        match self.size {
            1 => self.run_sized::<1>(spaces, registers, mask, first_thread),
            2 => self.run_sized::<2>(spaces, registers, mask, first_thread),
            4 => self.run_sized::<4>(spaces, registers, mask, first_thread),
            _ => self.run_sized::<8>(spaces, registers, mask, first_thread),
        }
    }

    fn run_sized<const SIZE: usize>(
        &self,
        spaces: &mut Spaces,
        registers: &mut [Lanes],
        mask: Mask,
        first_thread: usize,
    ) -> Result {
        let (space, size) = (self.space, SIZE * self.values.len());
        // Most lanes use the allocation that the one before did.
        let mut allocation: Option<&mut Allocation> = None;
        for lane in lanes_of(mask) {
            let address = registers[self.base][lane].wrapping_add(self.offset);
            let address = if space == Space::Global { address } else { address & 0xffff_ffff };
            let thread = first_thread + lane;
            let fault = move |what| {
                format!("{what}: thread {thread}, {size} bytes of {space:?} at {address:#x}")
            };
            let outside = move || fault("out of bounds");
            if address & (size as u64 - 1) != 0 {
                return Err(fault("misaligned"));
            }
            let (bytes, key) = match space {
                Space::Parameter => {
                    let range = spaces.kernel.parameters.find(address, size).ok_or_else(outside)?;
                    (&mut spaces.parameters[range], 0)
                }
                Space::Shared => {
                    let range = spaces.kernel.shared.find(address, size).ok_or_else(outside)?;
                    if !spaces.shared.record(&range, thread, self.effect) {
                        return Err(fault("hazard with another thread since the last barrier"));
                    }
                    (&mut spaces.shared.bytes[range], 0)
                }
                Space::Global => {
                    if !allocation.as_ref().is_some_and(|it| it.range.contains(&address)) {
                        allocation = spaces.global.find(address);
                    }
                    let allocation = allocation.as_mut().ok_or_else(outside)?;
                    if allocation.device != spaces.device && !allocation.kind.is_on_host() {
                        return Err(fault("another device's memory"));
                    }
                    let key = allocation.key();
                    (allocation.bytes(address, size).ok_or_else(outside)?, key)
                }
            };
            for (stored, &register) in bytes.as_chunks_mut::<SIZE>().0.iter_mut().zip(&self.values)
            {
                self.transfer(stored, key, registers, register, lane);
            }
        }
        Ok(())
    }

    /// `stored` is the value exclusive-ored with `key`.
    fn transfer<const SIZE: usize>(
        &self,
        stored: &mut [u8; SIZE],
        key: u64,
        registers: &mut [Lanes],
        register: Register,
        lane: usize,
    ) {
        let (mut word, unused) = ([0; 8], 64 - 8 * SIZE);
        word[..SIZE].copy_from_slice(stored);
        let at_top = (u64::from_le_bytes(word) ^ key) << unused;
        let mut store = |value: u64| stored.copy_from_slice(&(value ^ key).to_le_bytes()[..SIZE]);
        let value = &mut registers[register][lane];
        match self.effect {
            Effect::Load { signed: false } => *value = at_top >> unused,
            Effect::Load { signed: true } => *value = (at_top as i64 >> unused) as u64,
            Effect::Store => store(*value),
            Effect::Atomic { operation, old } => {
                store(operation(at_top >> unused, *value));
                registers[old][lane] = at_top >> unused;
            }
        }
    }
}
