//! A block's shared memory, which notices a missing barrier whatever order the threads run in.
//!
//! Between two barriers, several threads may use a place only if all of them load it, or if all
//! of them update it atomically.

use super::access::{Effect, Space};
use super::{Action, Kernel};
use crate::memory::GARBAGE;

const LOADED: u8 = 1;
const STORED: u8 = 2;
const UPDATED: u8 = 4;

/// What has been done to a place since the last barrier.
#[derive(Clone, Copy, Default)]
struct History {
    first_thread: u16,
    several_threads: bool,
    effects: u8,
}

pub struct Shared {
    pub bytes: Vec<u8>,
    histories: Vec<History>,
    /// A place is 2^this bytes, which is the kernel's smallest access.
    grain: u32,
}

impl Shared {
    pub fn new(kernel: &Kernel) -> Self {
        let sizes =
            kernel.instructions.iter().filter_map(|instruction| match &instruction.action {
                Action::Access(access) if access.space == Space::Shared => Some(access.size),
                _ => None,
            });
        let (grain, size) = (sizes.min().unwrap_or(1).ilog2(), kernel.shared.size());
        Self { bytes: vec![0; size], histories: vec![History::default(); size >> grain], grain }
    }

    pub fn start_block(&mut self) {
        self.bytes.fill(GARBAGE as u8);
        self.pass_barrier();
    }

    pub fn pass_barrier(&mut self) {
        self.histories.fill(History::default());
    }

    /// Records an access, and gives whether it is free of hazards.
    pub fn record(&mut self, address: usize, size: usize, thread: usize, effect: Effect) -> bool {
        let effect = match effect {
            Effect::Load { .. } => LOADED,
            Effect::Store => STORED,
            Effect::Atomic { .. } => UPDATED,
        };
        let places = address >> self.grain..(address + size) >> self.grain;
        self.histories[places].iter_mut().all(|history| {
            if history.effects == 0 {
                history.first_thread = thread as u16;
            }
            history.several_threads |= history.first_thread != thread as u16;
            history.effects |= effect;
            !history.several_threads || matches!(history.effects, LOADED | UPDATED)
        })
    }
}
