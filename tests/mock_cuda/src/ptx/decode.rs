//! Turns statements into instructions.

use super::access::{Access, Effect, Space, atomic_operation};
use super::arithmetic;
use super::lanewise::Operation;
use super::parse::{Statement, elements, integer, size_of_type};
use super::shuffle::{Mode, Shuffle};
use super::symbols::Symbols;
use super::{Action, Instruction, Kernel, Register, Result};

const UNKNOWN: &str = "unknown instruction or modifier";
/// Modifiers that change nothing where one warp runs at a time, and there is no cache.
const HINTS: &str = "nc ca cg cs lu cv wb wt weak volatile relaxed acquire release acq_rel cta gpu \
    sys L1::evict_normal L1::evict_unchanged L1::evict_first L1::evict_last L1::no_allocate \
    L2::64B L2::128B L2::256B";
/// The static shared memory that a block may have, in bytes.
const MOST_SHARED: usize = 48 << 10;

#[derive(Default)]
pub struct Decoder {
    pub symbols: Symbols,
    kernel: Kernel,
    /// Each label's name, and its place once that is known.
    labels: Vec<(String, Option<usize>)>,
    /// The guard of the statement in hand.
    guard: Option<(Register, bool)>,
}

impl Decoder {
    pub fn declare_variable(
        &mut self,
        space: &str,
        name: &str,
        size: usize,
        align: usize,
    ) -> Result {
        let address = match space {
            ".param" => self.kernel.parameters.add(size, align),
            ".shared" => self.kernel.shared.add(size, align),
            _ => return Err(format!("unknown directive {space}")),
        };
        if self.kernel.shared.variables.iter().map(|it| it.len()).sum::<usize>() > MOST_SHARED {
            return Err("too much shared memory".into());
        }
        self.symbols.variables.insert(name.into(), address as u64);
        Ok(())
    }

    fn label(&mut self, name: &str) -> usize {
        self.labels.iter().position(|(known, _)| known == name).unwrap_or_else(|| {
            self.labels.push((name.into(), None));
            self.labels.len() - 1
        })
    }

    pub fn place_label(&mut self, name: &str) -> Result {
        self.symbols.stretch += 1;
        let label = self.label(name);
        let earlier = self.labels[label].1.replace(self.kernel.instructions.len());
        earlier.map_or(Ok(()), |_| Err(format!("label {name} stands twice")))
    }

    pub fn finish(mut self) -> Result<Kernel> {
        self.guard = None;
        self.push("the kernel's end", Action::Exit);
        let place =
            |(name, place): (_, Option<_>)| place.ok_or(format!("no label is named {name}"));
        let labels = self.labels.into_iter().map(place).collect::<Result<_>>()?;
        let (registers, initial) = self.symbols.finish();
        Ok(Kernel { labels, registers, initial, ..self.kernel })
    }

    fn push(&mut self, text: &str, action: Action) {
        self.kernel.instructions.push(Instruction { guard: self.guard, action, text: text.into() });
    }

    fn destination(&mut self, operand: &str) -> Result<Register> {
        self.symbols.destination(operand, self.guard.is_some())
    }

    pub fn decode(&mut self, statement: &Statement) -> Result {
        self.guard = match statement.guard {
            Some(it) => {
                Some((self.symbols.source(it.trim_start_matches('!'))?, !it.starts_with('!')))
            }
            None => None,
        };
        let parts: Vec<_> = statement.opcode.split('.').collect();
        let action = match parts[..] {
            ["ret" | "exit"] => Action::Exit,
            ["bra"] | ["bra", "uni"] => {
                Action::Branch { label: self.label(statement.operands::<1>()?[0]) }
            }
            ["bar" | "barrier", "sync"] | ["barrier", "sync", "aligned"] => Action::Barrier {
                number: integer(statement.operands::<1>()?[0])?,
                aligned: statement.opcode != "barrier.sync",
            },
            ["membar", "cta" | "gl"] | ["fence", "sc" | "acq_rel", "cta" | "gpu"] => return Ok(()),
            ["shfl", "sync", mode, "b32"] => self.shuffle(statement, mode)?,
            [name @ ("ld" | "st" | "red" | "atom"), ref modifiers @ .., kind] => {
                self.access(statement, name, modifiers, kind)?
            }
            ["mov", kind] if statement.text.contains('{') => return self.pack(statement, kind),
            _ => {
                let operation = arithmetic::operation(statement.opcode).ok_or(UNKNOWN)?;
                return self.compute(statement.text, operation, &statement.operands);
            }
        };
        self.push(statement.text, action);
        Ok(())
    }

    fn compute(&mut self, text: &str, operation: Operation, operands: &[&str]) -> Result {
        if operands.len() != 1 + operation.sources {
            return Err(format!("it needs {} operands", 1 + operation.sources));
        }
        let mut registers = [0; 4];
        for (register, operand) in registers.iter_mut().zip(operands).skip(1) {
            *register = self.symbols.source(operand.trim_start_matches('!'))?;
            if operand.starts_with('!') {
                let not = arithmetic::operation("not.pred").ok_or(UNKNOWN)?;
                let plain = std::mem::replace(register, self.symbols.temporary());
                self.push(text, Action::Compute(not, [*register, plain, 0, 0]));
            }
        }
        registers[0] = self.destination(operands[0])?;
        self.push(text, Action::Compute(operation, registers));
        Ok(())
    }

    /// `mov whole, {low, high}` and `mov {low, high}, whole`.
    fn pack(&mut self, statement: &Statement, kind: &str) -> Result {
        let (half, text) = (4 * size_of_type(kind)? as u32, statement.text);
        let [to, from] = statement.operands()?.map(elements);
        match (&to[..], &from[..]) {
            (&[whole], &[low, high]) => {
                self.compute(text, arithmetic::join(half), &[whole, low, high])
            }
            (&[low, high], &[whole]) => {
                self.compute(text, arithmetic::bits_from(0), &[low, whole])?;
                self.compute(text, arithmetic::bits_from(half), &[high, whole])
            }
            _ => Err(UNKNOWN.into()),
        }
    }

    fn shuffle(&mut self, statement: &Statement, mode: &str) -> Result<Action> {
        let [results, sources @ ..] = statement.operands::<5>()?;
        let [value, lane, bounds, members] = sources.map(|source| self.symbols.source(source));
        let mut results = results.split('|').map(|result| self.destination(result.trim()));
        let mode = Mode::named(mode).ok_or(UNKNOWN)?;
        let constants = integer(sources[1]).ok().zip(integer(sources[2]).ok());
        Ok(Action::Shuffle(Box::new(Shuffle {
            mode,
            sources: constants.map(|(lane, bounds)| mode.sources(&[lane; _], &[bounds; _])),
            value: value?,
            lane: lane?,
            bounds: bounds?,
            members: members?,
            result: results.next().ok_or(UNKNOWN)??,
            in_range: results.next().transpose()?,
        })))
    }

    fn access(
        &mut self,
        it: &Statement,
        name: &str,
        modifiers: &[&str],
        kind: &str,
    ) -> Result<Action> {
        let (mut space, mut count, mut atomic) = (None, 1, None);
        for &modifier in modifiers {
            match modifier {
                "global" => space = Some(Space::Global),
                "shared" | "shared::cta" => space = Some(Space::Shared),
                "param" if name == "ld" => space = Some(Space::Parameter),
                "v2" => count = 2,
                "v4" => count = 4,
                _ if HINTS.split(' ').any(|hint| hint == modifier) => {}
                _ => atomic = Some(atomic_operation(modifier, kind, space).ok_or(UNKNOWN)?),
            }
        }
        let (address, values, effect) = match (name, &it.operands[..], atomic) {
            ("ld", &[to, at], None) => (at, to, Effect::Load { signed: kind.starts_with('s') }),
            ("st", &[at, from], None) => (at, from, Effect::Store),
            ("red", &[at, from], Some(operation)) | ("atom", &[_, at, from], Some(operation)) => {
                (at, from, Effect::Atomic { operation, old: self.symbols.temporary() })
            }
            _ => return Err(UNKNOWN.into()),
        };
        let address = address.trim_matches(['[', ']']);
        let (base, offset) = address.split_once('+').unwrap_or((address, "0"));
        let mut access = Access {
            space: space.ok_or("generic addresses are not interpreted")?,
            base: self.symbols.source(base.trim())?,
            offset: integer(offset)?,
            size: size_of_type(kind)?,
            values: Vec::new(),
            effect,
        };
        for value in elements(values) {
            let register =
                if name == "ld" { self.destination(value) } else { self.symbols.source(value) };
            access.values.push(register?);
        }
        if let ("atom", Effect::Atomic { old, .. }) = (name, &mut access.effect) {
            *old = self.destination(it.operands[0])?;
        }
        if access.values.len() != count || count * access.size > 16 {
            return Err("the vector has the wrong size".into());
        }
        Ok(Action::Access(access.into()))
    }
}
