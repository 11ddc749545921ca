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

/// The coordinates of the point with a linear index, where x varies fastest.
fn coordinates(index: usize, sizes: [u32; 3]) -> [u64; 3] {
    let (index, [x, y, _]) = (index as u64, sizes.map(u64::from));
    [index % x, index / x % y, index / x / y]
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
        let threads: Vec<_> =
            (0..volume(self.block)).map(|it| coordinates(it, self.block)).collect();
        // Backwards, since a kernel that relies on an order most likely expects the other.
        (0..volume(self.grid)).rev().try_for_each(|block| {
            let place = coordinates(block, self.grid);
            let warps = threads.chunks(WARP).enumerate();
            let warps = warps.map(|(index, threads)| self.warp(kernel, place, index, threads));
            run_block(&mut spaces, warps)
                .map_err(|fault| format!("{}, block {place:?}: {fault}", kernel.name))
        })
    }

    /// Starts a warp, given the coordinates of its block and of its threads.
    fn warp(&self, kernel: &Kernel, block: [u64; 3], index: usize, threads: &[[u64; 3]]) -> Warp {
        let mut registers = SPARE_REGISTERS.lock().unwrap().pop().unwrap_or_default();
        registers.resize(registers.len().max(kernel.registers), [0; WARP]);
        for &(register, initial) in &kernel.initial {
            registers[register] = match initial {
                Initial::Constant(value) => [value; WARP],
                Initial::Lane => std::array::from_fn(|lane| lane as u64),
                Initial::Thread(axis) => {
                    std::array::from_fn(|lane| threads.get(lane).map_or(0, |thread| thread[axis]))
                }
                Initial::Threads(axis) => [self.block[axis].into(); WARP],
                Initial::Block(axis) => [block[axis]; WARP],
                Initial::Blocks(axis) => [self.grid[axis].into(); WARP],
            };
        }
        Warp::new(registers, index * WARP, Mask::MAX >> (WARP - threads.len()))
    }
}

fn run_block(spaces: &mut Spaces, warps: impl Iterator<Item = Warp>) -> Result {
    spaces.shared.start_block();
    let mut waiting = advance(spaces, warps)?;
    while !waiting.is_empty() {
        let mut barrier = None;
        waiting.iter_mut().try_for_each(|warp| warp.pass_barrier(spaces.kernel, &mut barrier))?;
        spaces.shared.pass_barrier();
        waiting = advance(spaces, waiting.into_iter())?;
    }
    Ok(())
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
