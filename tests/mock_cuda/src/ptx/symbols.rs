//! Gives each operand a register, and finds the registers that need a value at a thread's start.

use super::parse::integer;
use super::{Initial, Register, Result};
use crate::memory::GARBAGE;
use std::collections::HashMap;

#[derive(Default)]
pub struct Symbols {
    names: HashMap<String, Register>,
    /// The addresses of parameters and shared variables.
    pub variables: HashMap<String, u64>,
    fixed: HashMap<Initial, Register>,
    usage: Vec<Usage>,
    /// Counts the labels so far. Between two labels, instructions run in order.
    pub stretch: usize,
}

#[derive(Default)]
struct Usage {
    surely_written_in: Option<usize>,
    may_be_read_unwritten: bool,
}

impl Symbols {
    pub fn temporary(&mut self) -> Register {
        self.usage.push(Usage::default());
        self.usage.len() - 1
    }

    pub fn declare(&mut self, name: String) -> Result {
        let register = self.temporary();
        self.names.insert(name, register).map_or(Ok(()), |_| Err("a name is taken".into()))
    }

    /// Call it after `source` for the instruction's other operands.
    pub fn destination(&mut self, operand: &str, guarded: bool) -> Result<Register> {
        if operand == "_" {
            return Ok(self.temporary());
        }
        let &register =
            self.names.get(operand).ok_or_else(|| format!("{operand} is undeclared"))?;
        if !guarded {
            self.usage[register].surely_written_in = Some(self.stretch);
        }
        Ok(register)
    }

    pub fn source(&mut self, operand: &str) -> Result<Register> {
        if let Some(&register) = self.names.get(operand) {
            let usage = &mut self.usage[register];
            usage.may_be_read_unwritten |= usage.surely_written_in != Some(self.stretch);
            return Ok(register);
        }
        let value = match special(operand) {
            Some(special) => special,
            None => Initial::Constant(match self.variables.get(operand) {
                Some(&address) => address,
                None => integer(operand)?,
            }),
        };
        let register = self.fixed.get(&value).copied().unwrap_or_else(|| self.temporary());
        self.fixed.insert(value, register);
        Ok(register)
    }

    /// The number of registers, and the initial values.
    pub fn finish(self) -> (usize, Vec<(Register, Initial)>) {
        let unwritten = (0..self.usage.len()).filter(|&it| self.usage[it].may_be_read_unwritten);
        let garbage = unwritten.map(|register| (register, Initial::Constant(GARBAGE)));
        let fixed = self.fixed.iter().map(|(&value, &register)| (register, value));
        (self.usage.len(), garbage.chain(fixed).collect())
    }
}

fn special(operand: &str) -> Option<Initial> {
    if operand == "%laneid" {
        return Some(Initial::Lane);
    }
    let (name, axis) = operand.split_once('.')?;
    let axis = ["x", "y", "z"].iter().position(|&it| it == axis)?;
    match name {
        "%tid" => Some(Initial::Thread(axis)),
        "%ntid" => Some(Initial::Threads(axis)),
        "%ctaid" => Some(Initial::Block(axis)),
        "%nctaid" => Some(Initial::Blocks(axis)),
        _ => None,
    }
}
