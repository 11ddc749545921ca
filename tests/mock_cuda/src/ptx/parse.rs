//! Splits a module's text into kernels, declarations and statements.

use super::decode::Decoder;
use super::{Kernel, Result};

/// Statements that contain `deleted` are left out.
pub fn parse(text: &str, deleted: Option<&str>) -> Result<Vec<Kernel>> {
    let lines = text.lines().map(|line| line.split_once("//").map_or(line, |(code, _)| code));
    let text = lines.collect::<Vec<_>>().join("\n").replace(".visible", "");
    let mut entries = text.split(".entry");
    let header: Vec<_> = entries.next().unwrap_or_default().split_whitespace().collect();
    let [".version", _, ".target", target, ".address_size", "64"] = header[..] else {
        return Err(format!("unknown module header `{}`", header.join(" ")));
    };
    let target = integer(target.trim_start_matches("sm_"))? as i32;
    entries.map(|entry| Ok(Kernel { target, ..kernel(entry, deleted)? })).collect()
}

/// Parses `name(parameters) directives { body }`.
fn kernel(entry: &str, deleted: Option<&str>) -> Result<Kernel> {
    let (name, rest) = split(entry, '(')?;
    let (parameters, rest) = split(rest, ')')?;
    let (directives, rest) = split(rest, '{')?;
    let body = rest.strip_suffix('}').ok_or(format!("{name} does not end with a brace"))?;

    let mut decoder = Decoder::default();
    for parameter in parameters.split_terminator(',') {
        declare(&mut decoder, parameter)?;
    }
    for mut statement in body.split(';').map(str::trim) {
        while let Some((label, rest)) = statement.split_once(':')
            && !label.contains(['.', ' '])
        {
            decoder.place_label(label)?;
            statement = rest.trim_start();
        }
        if statement.is_empty() || deleted.is_some_and(|text| statement.contains(text)) {
            continue;
        }
        let parsed = match statement.starts_with('.') {
            true => declare(&mut decoder, statement),
            false => decoder.decode(&Statement::parse(statement)),
        };
        parsed.map_err(|cause| format!("{name}: `{statement}`: {cause}"))?;
    }
    Ok(Kernel { name: name.into(), most_threads: most_threads(directives)?, ..decoder.finish()? })
}

fn most_threads(directives: &str) -> Result<Option<u32>> {
    let mut most = None;
    for directive in directives.split('.').skip(1) {
        match first_word(directive) {
            ("maxntid", sizes) => {
                most = Some(sizes.split(',').map(integer).product::<Result<u64>>()? as u32);
            }
            ("minnctapersm" | "maxnreg", _) => {}
            _ => return Err(format!("unknown directive `.{directive}`")),
        }
    }
    Ok(most)
}

/// Parses `.reg .b32 %a, %r<4>` and `.shared .align 8 .b8 name[16]`, or the same with `.param`.
fn declare(decoder: &mut Decoder, declaration: &str) -> Result {
    let (space, mut rest) = first_word(declaration);
    let mut alignment = None;
    if let (".align", after) = first_word(rest) {
        let (bytes, after) = first_word(after);
        (alignment, rest) = (Some(integer(bytes)? as usize), after);
    }
    let (kind, names) = first_word(rest);
    for name in names.split(',').map(str::trim) {
        let (name, count) = match name.split_once(['<', '[']) {
            Some((name, count)) => (name, Some(integer(count.trim_end_matches(['>', ']']))?)),
            None => (name, None),
        };
        match (space, count) {
            (".reg", None) => decoder.symbols.declare(name.into())?,
            (".reg", Some(count)) => (0..count)
                .try_for_each(|index| decoder.symbols.declare(format!("{name}{index}")))?,
            _ => {
                let each = size_of_type(kind.trim_start_matches('.'))?;
                let size = each * count.unwrap_or(1) as usize;
                decoder.declare_variable(space, name, size, alignment.unwrap_or(each))?;
            }
        }
    }
    Ok(())
}

/// `@guard opcode operands`
pub struct Statement<'t> {
    pub text: &'t str,
    pub guard: Option<&'t str>,
    pub opcode: &'t str,
    pub operands: Vec<&'t str>,
}

impl<'t> Statement<'t> {
    fn parse(text: &'t str) -> Self {
        let (guard, rest) = match text.strip_prefix('@').map(first_word) {
            Some((guard, rest)) => (Some(guard), rest),
            None => (None, text),
        };
        let (opcode, operands) = first_word(rest);
        let mut in_braces = false;
        let operands = operands.split_terminator(|character| {
            in_braces = character == '{' || in_braces && character != '}';
            character == ',' && !in_braces
        });
        Self { text, guard, opcode, operands: operands.map(str::trim).collect() }
    }

    pub fn operands<const N: usize>(&self) -> Result<[&'t str; N]> {
        self.operands[..].try_into().map_err(|_| format!("it needs {N} operands"))
    }
}

/// The elements of `{a, b}`, or a single operand.
pub fn elements(operand: &str) -> Vec<&str> {
    operand.trim_matches(['{', '}']).split(',').map(str::trim).collect()
}

/// The bits of an integer, or of a float written as `0f` or `0d` and hexadecimal digits.
pub fn integer(text: &str) -> Result<u64> {
    let text = text.trim().trim_end_matches('U');
    let parsed = match text.split_at_checked(2) {
        _ if text.starts_with('-') => return integer(&text[1..]).map(u64::wrapping_neg),
        Some(("0x" | "0X" | "0f" | "0F" | "0d" | "0D", digits)) => u64::from_str_radix(digits, 16),
        _ => text.parse(),
    };
    parsed.map_err(|_| format!("`{text}` is neither a number nor a declared name"))
}

pub fn size_of_type(kind: &str) -> Result<usize> {
    match kind.strip_prefix(['b', 'u', 's', 'f']) {
        Some(bits @ ("8" | "16" | "32" | "64")) => Ok(integer(bits)? as usize / 8),
        _ => Err(format!("unknown type .{kind}")),
    }
}

fn first_word(text: &str) -> (&str, &str) {
    let text = text.trim();
    text.split_once(char::is_whitespace).unwrap_or((text, ""))
}

fn split(text: &str, mark: char) -> Result<(&str, &str)> {
    let (before, after) = text.split_once(mark).ok_or(format!("an entry lacks its `{mark}`"))?;
    Ok((before.trim(), after.trim()))
}
