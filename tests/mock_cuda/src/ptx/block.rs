//! Runs a launch: each block in turn, and in a block each warp until it has to wait.

use super::access::Spaces;
use super::shared::Shared;
use super::warp::Warp;
use super::{Initial, Kernel, Lanes, Mask, Result, WARP};
use crate::memory::Memory;
use std::sync::Mutex;

const MOST_BLOCKS: [u32; 3] = [i32::MAX as u32, 65535, 65535];
const MOST_THREADS: [u32; 3] = [1024, 1024, 64];

/// The registers of warps that have ended. Using them again spares page faults and the cache.
static SPARE_REGISTERS: Mutex<Vec<Vec<Lanes>>> = Mutex::new(Vec::new());

#[derive(Clone)]
pub struct Launch {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    /// Laid out as the kernel's `parameters` say.
    pub parameters: Vec<u8>,
}

fn volume(sizes: [u32; 3]) -> usize {
    sizes.iter().map(|&size| size as usize).product()
}

/// A coordinate of the point with a linear index, where x varies fastest.
fn coordinate(index: usize, sizes: [u32; 3], axis: usize) -> u64 {
    let below: u64 = sizes[..axis].iter().map(|&size| u64::from(size)).product();
    index as u64 / below % u64::from(sizes[axis])
}

impl Launch {
    pub fn check(&self, kernel: &Kernel) -> Result {
        let (Self { grid, block, .. }, name) = (self, &kernel.name);
        let fits =
            |sizes: &[u32; 3], most: [u32; 3]| (0..3).all(|i| (1..=most[i]).contains(&sizes[i]));
        if !fits(grid, MOST_BLOCKS) || !fits(block, MOST_THREADS) || volume(*block) > 1024 {
            return Err(format!("{name}: grid {grid:?} or block {block:?} is outside the limits"));
        }
        match kernel.most_threads {
            Some(most) if volume(*block) > most as usize => {
                Err(format!("{name}: block {block:?} is over `.maxntid {most}`"))
            }
            _ => Ok(()),
        }
    }

    pub fn run(&self, kernel: &Kernel, global: &mut Memory, device: i32) -> Result {
        let (shared, parameters) = (Shared::new(kernel), self.parameters.clone());
        let mut spaces = Spaces { kernel, device, global, shared, parameters };
        // Backwards, since a kernel that relies on an order most likely expects the other.
        (0..volume(self.grid)).rev().try_for_each(|block| {
            self.run_block(&mut spaces, block)
                .map_err(|fault| format!("{}, block {block}: {fault}", kernel.name))
        })
    }

    fn run_block(&self, spaces: &mut Spaces, block: usize) -> Result {
        let kernel = spaces.kernel;
        spaces.shared.start_block();
        let firsts = (0..volume(self.block)).step_by(WARP);
        let mut waiting = advance(spaces, firsts.map(|first| self.warp(kernel, block, first)))?;
        while !waiting.is_empty() {
            let mut barrier = None;
            waiting.iter_mut().try_for_each(|warp| warp.pass_barrier(kernel, &mut barrier))?;
            spaces.shared.pass_barrier();
            waiting = advance(spaces, waiting.into_iter())?;
        }
        Ok(())
    }

    fn warp(&self, kernel: &Kernel, block: usize, first_thread: usize) -> Warp {
        let mut registers = SPARE_REGISTERS.lock().unwrap().pop().unwrap_or_default();
        registers.resize(registers.len().max(kernel.registers), [0; WARP]);
        for &(register, initial) in &kernel.initial {
            registers[register] = match initial {
                Initial::Constant(value) => [value; WARP],
                Initial::Lane => std::array::from_fn(|lane| lane as u64),
                Initial::Thread(axis) => {
                    std::array::from_fn(|lane| coordinate(first_thread + lane, self.block, axis))
                }
                Initial::Threads(axis) => [self.block[axis].into(); WARP],
                Initial::Block(axis) => [coordinate(block, self.grid, axis); WARP],
                Initial::Blocks(axis) => [self.grid[axis].into(); WARP],
            };
        }
        let missing = (first_thread + WARP).saturating_sub(volume(self.block));
        Warp::new(registers, first_thread, Mask::MAX >> missing)
    }
}

/// Runs each warp as far as it can go, and gives those that have not ended.
fn advance(spaces: &mut Spaces, warps: impl Iterator<Item = Warp>) -> Result<Vec<Warp>> {
    let mut waiting = Vec::new();
    for mut warp in warps {
        warp.run(spaces)?;
        match warp.live {
            0 => SPARE_REGISTERS.lock().unwrap().push(warp.registers),
            _ => waiting.push(warp),
        }
    }
    Ok(waiting)
}
