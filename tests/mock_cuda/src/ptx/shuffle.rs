//! `shfl.sync`. A shuffle's members must meet at one instruction, which is stricter than PTX is.

use super::{Lanes, Mask, Register, Result, WARP, each_lane, lanes_of, lanes_where};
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
    fn source(self, lane: usize, operand: u64, bounds: u64) -> Option<u8> {
        let (operand, segment) = (operand as usize & 31, bounds as usize >> 8 & 31);
        let limit = lane & segment | bounds as usize & 31 & !segment;
        let source = match self {
            Self::Up => lane.checked_sub(operand).filter(|&source| source >= limit),
            Self::Down => Some(lane + operand).filter(|&source| source <= limit),
            Self::Butterfly => Some(lane ^ operand).filter(|&source| source <= limit),
            Self::Index => {
                Some(lane & segment | operand & !segment).filter(|&source| source <= limit)
            }
        };
        source.map(|source| source as u8)
    }

    pub fn sources(self, operands: &Lanes, bounds: &Lanes) -> Sources {
        std::array::from_fn(|lane| self.source(lane, operands[lane], bounds[lane]))
    }
}

type Sources = [Option<u8>; WARP];

pub struct Shuffle {
    pub mode: Mode,
    pub value: Register,
    pub lane: Register,
    pub bounds: Register,
    pub members: Register,
    /// Known beforehand if `lane` and `bounds` are constants.
    pub sources: Option<Sources>,
    pub result: Register,
    pub in_range: Option<Register>,
}

impl Shuffle {
    /// Runs it in each group whose live members have all arrived, and gives those lanes.
    pub fn run(&self, registers: &mut [Lanes], mut arrived: Mask, live: Mask) -> Result<Mask> {
        let (values, mut finished) = (registers[self.value], 0);
        let sources = match &self.sources {
            Some(sources) => *sources,
            None => self.mode.sources(&registers[self.lane], &registers[self.bounds]),
        };
        while let Some(first) = lanes_of(arrived).next() {
            let members = registers[self.members][first] as Mask;
            let group = arrived & lanes_where(&registers[self.members], |it| it as Mask == members);
            arrived &= !group;
            if let Some(lane) = lanes_of(group & !members).next() {
                return Err(format!("lane {lane} is not in its member mask {members:#x}"));
            }
            if group != members & live {
                continue;
            }
            let results = &mut registers[self.result];
            each_lane(group, |lane| {
                let read = sources[lane].map_or(lane, usize::from) % WARP;
                results[lane] = if group >> read & 1 == 1 { values[read] } else { GARBAGE };
            });
            if let Some(in_range) = self.in_range {
                each_lane(group, |lane| registers[in_range][lane] = sources[lane].is_some().into());
            }
            finished |= group;
        }
        Ok(finished)
    }
}
