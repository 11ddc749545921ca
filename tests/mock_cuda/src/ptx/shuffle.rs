//! `shfl.sync`. A shuffle's members must meet at one instruction, which is stricter than PTX is.

use super::{Lanes, Mask, Register, Result, lanes_of};
use crate::memory::GARBAGE;

#[derive(Clone, Copy)]
pub enum Mode {
    Up,
    Down,
    Butterfly,
    Index,
}

impl Mode {
    pub fn named(name: &str) -> Option<Self> {
        match name {
            "up" => Some(Self::Up),
            "down" => Some(Self::Down),
            "bfly" => Some(Self::Butterfly),
            "idx" => Some(Self::Index),
            _ => None,
        }
    }

    /// The lane that `lane` reads, if that is in range. `bounds` holds the lane bits that pick a
    /// segment of the warp, above a byte with the limit inside a segment.
    fn source(self, lane: usize, operand: u64, bounds: u64) -> Option<usize> {
        let (operand, segment) = (operand as usize & 31, bounds as usize >> 8 & 31);
        let limit = lane & segment | bounds as usize & 31 & !segment;
        let source = match self {
            Self::Up => return lane.checked_sub(operand).filter(|&source| source >= limit),
            Self::Down => lane + operand,
            Self::Butterfly => lane ^ operand,
            Self::Index => lane & segment | operand & !segment,
        };
        (source <= limit).then_some(source)
    }
}

pub struct Shuffle {
    pub mode: Mode,
    pub value: Register,
    pub lane: Register,
    pub bounds: Register,
    pub members: Register,
    pub result: Register,
    pub in_range: Register,
}

impl Shuffle {
    /// Runs it in each group whose live members have all arrived, and gives those lanes.
    pub fn run(&self, registers: &mut [Lanes], mut arrived: Mask, live: Mask) -> Result<Mask> {
        let (values, mut finished) = (registers[self.value], 0);
        while let Some(first) = lanes_of(arrived).next() {
            let members = registers[self.members][first] as Mask;
            let group = lanes_of(arrived)
                .filter(|&lane| registers[self.members][lane] as Mask == members)
                .fold(0, |group, lane| group | 1 << lane);
            arrived &= !group;
            if let Some(lane) = lanes_of(group & !members).next() {
                return Err(format!("lane {lane} is not in its member mask {members:#x}"));
            }
            if group != members & live {
                continue;
            }
            for lane in lanes_of(group) {
                let (operand, bounds) = (registers[self.lane][lane], registers[self.bounds][lane]);
                let source = self.mode.source(lane, operand, bounds);
                let read = source.unwrap_or(lane);
                registers[self.result][lane] =
                    if group >> read & 1 == 1 { values[read] } else { GARBAGE };
                registers[self.in_range][lane] = source.is_some().into();
            }
            finished |= group;
        }
        Ok(finished)
    }
}
