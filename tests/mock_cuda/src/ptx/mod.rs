//! A PTX interpreter. A module is decoded once, and each instruction then runs on a whole warp.

mod access;
mod arithmetic;
mod block;
mod decode;
mod lanewise;
mod parse;
mod shared;
mod shuffle;
mod symbols;
mod warp;

pub use block::Launch;
pub use parse::parse;
use std::ops::Range;

const WARP: usize = 32;

/// A register's value in each lane. A narrow type is in the low bits.
type Lanes = [u64; WARP];
/// An index into a warp's registers. Constants and special registers have one too.
type Register = usize;
/// A set of lanes, with a bit for each.
type Mask = u32;

fn lanes_of(mut mask: Mask) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = (mask != 0).then(|| mask.trailing_zeros() as usize % WARP);
        mask &= mask.wrapping_sub(1);
        lane
    })
}

/// A whole warp gets a loop of its own, which the compiler unrolls and vectorises.
#[inline(always)]
fn each_lane(mask: Mask, mut body: impl FnMut(usize)) {
    if mask != Mask::MAX {
        return lanes_of(mask).for_each(body);
    }
    for lane in 0..WARP {
        body(lane);
    }
}

/// The lanes whose value passes a test.
fn lanes_where(values: &Lanes, test: impl Fn(u64) -> bool) -> Mask {
    (0..WARP).fold(0, |mask, lane| mask | if test(values[lane]) { 1 << lane } else { 0 })
}

/// An error is a message for the kernel's author.
type Result<T = ()> = std::result::Result<T, String>;

#[derive(Default)]
pub struct Kernel {
    pub name: String,
    /// The lowest compute capability that can run it.
    pub target: i32,
    pub parameters: Layout,
    shared: Layout,
    most_threads: Option<u32>,
    instructions: Vec<Instruction>,
    /// The instruction that each label stands before.
    labels: Vec<usize>,
    registers: usize,
    /// What registers hold when a thread starts. The others are written before they are read.
    initial: Vec<(Register, Initial)>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Initial {
    Constant(u64),
    Lane,
    /// %tid, on an axis.
    Thread(usize),
    /// %ntid
    Threads(usize),
    /// %ctaid
    Block(usize),
    /// %nctaid
    Blocks(usize),
}

/// Where the variables of the parameter space or the shared space are.
#[derive(Default)]
pub struct Layout {
    pub variables: Vec<Range<usize>>,
}

impl Layout {
    pub fn size(&self) -> usize {
        self.variables.last().map_or(0, |last| last.end)
    }

    /// The variable follows a gap, so that an overrun misses it, and has no more than its
    /// alignment.
    fn add(&mut self, size: usize, alignment: usize) -> usize {
        let start = (self.size() + 256).next_multiple_of(2 * alignment) + alignment;
        self.variables.push(start..start + size);
        start
    }
}

struct Instruction {
    /// A predicate, and the value that it must have.
    guard: Option<(Register, bool)>,
    action: Action,
    text: Box<str>,
}

enum Action {
    /// The destination comes first, and then the sources.
    Compute(lanewise::Operation, [Register; 4]),
    Access(Box<access::Access>),
    Shuffle(Box<shuffle::Shuffle>),
    Branch {
        label: usize,
    },
    Barrier {
        number: u64,
        aligned: bool,
    },
    Exit,
}
