//! Loads, stores and atomic updates, with their checks.

use super::lanewise::Word;
use super::shared::Shared;
use super::{Kernel, Lanes, Mask, Register, Result, WARP, each_lane, lanes_of};
use crate::memory::{Memory, Window};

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

const OUTSIDE: &str = "out of bounds";

impl Spaces<'_> {
    /// The variable or allocation that has this address.
    fn window(&mut self, space: Space, address: u64) -> Result<Window<'_>> {
        let (layout, bytes) = match space {
            Space::Parameter => (&self.kernel.parameters, &mut self.parameters),
            Space::Shared => (&self.kernel.shared, &mut self.shared.bytes),
            Space::Global => {
                let allocation = self.global.find(address).ok_or(OUTSIDE)?;
                if allocation.device != self.device && !allocation.kind.is_on_host() {
                    return Err("another device's memory".into());
                }
                return Ok(allocation.window().ok_or(OUTSIDE)?);
            }
        };
        let range =
            layout.variables.iter().find(|it| it.contains(&(address as usize))).ok_or(OUTSIDE)?;
        Ok(Window { start: range.start as u64, bytes: &mut bytes[range.clone()], key: 0 })
    }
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
    /// `first_thread` is the number in its block of the thread in lane 0.
    pub fn run(
        &self,
        spaces: &mut Spaces,
        registers: &mut [Lanes],
        mask: Mask,
        first_thread: usize,
    ) -> Result {
        let (space, size) = (self.space, self.size * self.values.len());
        let width = if space == Space::Global { u64::MAX } else { u32::MAX.into() };
        let addresses = registers[self.base].map(|base| base.wrapping_add(self.offset) & width);
        let fault = |lane: usize, cause: &str| {
            let (thread, address) = (first_thread + lane, addresses[lane]);
            format!("{cause}: thread {thread}, {size} bytes of {space:?} at {address:#x}")
        };
        let first = mask.trailing_zeros() as usize;
        let window =
            spaces.window(space, addresses[first]).map_err(|cause| fault(first, &cause))?;

        // The lanes are checked together: a distance to either end is negative if one is outside.
        let last = (window.start + window.bytes.len() as u64) - size as u64;
        let (mut any_address, mut any_distance) = (0, 0);
        each_lane(mask, |lane| {
            any_address |= addresses[lane];
            any_distance |=
                addresses[lane].wrapping_sub(window.start) | last.wrapping_sub(addresses[lane]);
        });
        let misaligned = any_address & (size as u64 - 1) != 0;
        if misaligned || (any_distance as i64) < 0 {
            if mask.is_power_of_two() {
                return Err(fault(first, if misaligned { "misaligned" } else { OUTSIDE }));
            }
            // This finds the lane at fault, unless the lanes are only in different allocations.
            return lanes_of(mask)
                .try_for_each(|lane| self.run(spaces, registers, 1 << lane, first_thread));
        }
        match self.size {
            1 => self.transfer::<1>(window, &addresses, registers, mask),
            2 => self.transfer::<2>(window, &addresses, registers, mask),
            4 => self.transfer::<4>(window, &addresses, registers, mask),
            _ => self.transfer::<8>(window, &addresses, registers, mask),
        }

        let mut record = |lane| {
            spaces.shared.record(addresses[lane] as usize, size, first_thread + lane, self.effect)
        };
        if space == Space::Shared
            && let Some(lane) = lanes_of(mask).find(|&lane| !record(lane))
        {
            return Err(fault(lane, "hazard with another thread since the last barrier"));
        }
        Ok(())
    }

    fn transfer<const SIZE: usize>(
        &self,
        mut window: Window,
        addresses: &Lanes,
        registers: &mut [Lanes],
        mask: Mask,
    ) {
        for (index, &register) in self.values.iter().enumerate() {
            let at = |lane: usize| addresses[lane] + (index * SIZE) as u64;
            let values = &mut registers[register];
            match self.effect {
                // Parameters and tables are the same for a whole warp.
                Effect::Load { signed }
                    if mask == Mask::MAX && addresses[1..] == addresses[..WARP - 1] =>
                {
                    values.fill(window.load::<SIZE>(at(0), signed));
                }
                Effect::Load { signed } => {
                    each_lane(mask, |lane| values[lane] = window.load::<SIZE>(at(lane), signed))
                }
                Effect::Store => {
                    each_lane(mask, |lane| window.store::<SIZE>(at(lane), values[lane]))
                }
                Effect::Atomic { operation, old } => each_lane(mask, |lane| {
                    let before = window.load::<SIZE>(at(lane), false);
                    window.store::<SIZE>(at(lane), operation(before, registers[register][lane]));
                    registers[old][lane] = before;
                }),
            }
        }
    }
}
