//! Runs a warp's instructions. Lanes that branch apart take separate paths. The path that is
//! furthest behind runs first, so that paths meet again.

use super::access::Spaces;
use super::lanewise::Word;
use super::{Action, Instruction, Kernel, Lanes, Mask, Result, lanes_where};

/// A warp that takes more turns than this is in an endless loop.
const MOST_TURNS: usize = 1 << 22;

/// Lanes that are at the same instruction.
#[derive(Clone, Copy)]
struct Path {
    at: usize,
    lanes: Mask,
}

/// Paths at different instructions, with the earliest last.
#[derive(Default)]
struct Paths(Vec<Path>);

impl Paths {
    fn add(&mut self, at: usize, lanes: Mask) {
        match self.0.binary_search_by(|path| at.cmp(&path.at)) {
            Ok(index) => self.0[index].lanes |= lanes,
            Err(index) if lanes != 0 => self.0.insert(index, Path { at, lanes }),
            Err(_) => {}
        }
    }

    fn take(&mut self, at: usize) -> Mask {
        self.0.extract_if(.., |path| path.at == at).next().map_or(0, |path| path.lanes)
    }
}

pub struct Warp {
    pub registers: Vec<Lanes>,
    /// The lanes that have not exited.
    pub live: Mask,
    first_thread: usize,
    turns: usize,
    ready: Paths,
    at_shuffle: Paths,
    at_barrier: Paths,
}

impl Warp {
    pub fn new(registers: Vec<Lanes>, first_thread: usize, live: Mask) -> Self {
        let [mut ready, at_shuffle, at_barrier] = Default::default();
        Paths::add(&mut ready, 0, live);
        Self { registers, live, first_thread, turns: 0, ready, at_shuffle, at_barrier }
    }

    /// Runs until every lane has exited or is at a barrier.
    pub fn run(&mut self, spaces: &mut Spaces) -> Result {
        let kernel = spaces.kernel;
        while let Some(mut path) = self.ready.0.pop() {
            self.turn(spaces, &mut path).map_err(|cause| fault(kernel, path, &cause))?;
        }
        match self.at_shuffle.0.first() {
            Some(&path) => Err(fault(kernel, path, "deadlock: some members never arrive")),
            None => Ok(()),
        }
    }

    /// Runs a path until it meets the next one, or may have to divide or wait.
    fn turn(&mut self, spaces: &mut Spaces, path: &mut Path) -> Result {
        self.turns += 1;
        if self.turns > MOST_TURNS {
            return Err("endless loop".into());
        }
        let (kernel, next_path) = (spaces.kernel, self.ready.0.last().map(|next| next.at));
        loop {
            let instruction = &kernel.instructions[path.at];
            let active = path.lanes & self.guard(instruction);
            // The lanes that do not simply go on to the next instruction.
            let diverted = match &instruction.action {
                _ if active == 0 => None,
                Action::Compute(operation, operands) => {
                    (operation.run)(&mut self.registers, operands, active);
                    None
                }
                Action::Access(access) => {
                    access.run(spaces, &mut self.registers, active, self.first_thread)?;
                    None
                }
                Action::Shuffle(shuffle) => {
                    let arrived = active | self.at_shuffle.take(path.at);
                    let finished = shuffle.run(&mut self.registers, arrived, self.live)?;
                    self.at_shuffle.add(path.at, arrived & !finished);
                    self.ready.add(path.at + 1, finished);
                    Some(active)
                }
                Action::Branch { label } => {
                    self.ready.add(kernel.labels[*label], active);
                    Some(active)
                }
                Action::Barrier { .. } => {
                    self.at_barrier.add(path.at, active);
                    Some(active)
                }
                Action::Exit => {
                    self.live &= !active;
                    // A shuffle does not wait for lanes that have exited.
                    self.at_shuffle.0.drain(..).for_each(|it| self.ready.add(it.at, it.lanes));
                    Some(active)
                }
            };
            path.at += 1;
            if diverted.is_some() || next_path == Some(path.at) {
                self.ready.add(path.at, path.lanes & !diverted.unwrap_or(0));
                return Ok(());
            }
        }
    }

    fn guard(&self, instruction: &Instruction) -> Mask {
        let Some((predicate, wanted)) = instruction.guard else { return Mask::MAX };
        let set = lanes_where(&self.registers[predicate], bool::of);
        if wanted { set } else { !set }
    }

    /// Call it when the whole block waits. `barrier` is the one that the warps before were at.
    pub fn pass_barrier(&mut self, kernel: &Kernel, barrier: &mut Option<u64>) -> Result {
        for path in self.at_barrier.0.drain(..) {
            if let Action::Barrier { number, aligned } = kernel.instructions[path.at].action {
                if *barrier.get_or_insert(number) != number {
                    return Err(fault(kernel, path, "deadlock: others wait at another barrier"));
                }
                if aligned && path.lanes != self.live {
                    return Err(fault(
                        kernel,
                        path,
                        "only part of a warp is at an aligned barrier",
                    ));
                }
            }
            self.ready.add(path.at + 1, path.lanes);
        }
        Ok(())
    }
}

fn fault(kernel: &Kernel, path: Path, cause: &str) -> String {
    format!("`{}`: {cause}", kernel.instructions[path.at].text)
}
