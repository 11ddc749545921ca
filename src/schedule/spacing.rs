//! Which of `total` training timesteps a shorter chain keeps. Each list rises strictly.
//!
//! The arithmetic follows OpenAI's code and diffusers to the last rounding, since one rounding
//! more or less keeps other timesteps.

use crate::error::{Result, collect, refuse, require, reserve};

#[derive(Clone, Copy, PartialEq)]
pub enum Spacing {
    OpenAi,
    Ddim,
    Leading,
    Trailing,
    Linspace,
}

pub fn check_count(total: usize, count: usize, takes_offset: bool, offset: i64) -> Result {
    require!(
        (1..=total).contains(&count),
        LIPV_ERROR_SPACING,
        "cannot keep {count} steps: the count must be from 1 to {total}"
    );
    require!(
        offset == 0 || takes_offset,
        LIPV_ERROR_CONFLICT,
        "offset is {offset}, but only the leading spacing takes one"
    );
    Ok(())
}

pub fn by_count(total: usize, count: usize, spacing: Spacing, offset: i64) -> Result<Vec<u32>> {
    check_count(total, count, spacing == Spacing::Leading, offset)?;
    let (length, steps) = (total as f64, count as f64);
    let multiples = |stride, first| collect((0..count).map(|i| (first + i * stride) as u32));
    match spacing {
        Spacing::OpenAi => by_sections(total, std::iter::once(Ok(count)), 1),
        Spacing::Ddim => {
            let stride = total.div_ceil(count);
            require!(
                total.div_ceil(stride) == count,
                LIPV_ERROR_SPACING,
                "no integer stride keeps exactly {count} of {total} steps: use another spacing"
            );
            multiples(stride, 0)
        }
        Spacing::Leading => {
            let room = total - 1 - (count - 1) * (total / count);
            require!(
                (0..=room as i64).contains(&offset),
                LIPV_ERROR_SPACING,
                "offset is {offset}, but must be from 0 to {room} for {count} of {total} steps"
            );
            multiples(total / count, offset as usize)
        }
        Spacing::Trailing => {
            let stride = (length - length / steps) - length;
            collect((0..count).rev().map(|i| nearest(length + i as f64 * stride) - 1))
        }
        Spacing::Linspace => {
            let stride = (length - 1.0) / (steps - 1.0).max(1.0);
            collect((0..count).map(|i| nearest(i as f64 * stride)))
        }
    }
}

/// A call at timestep 0 changes almost nothing, so the lowest is a little above it. The 0.2 and the
/// 1.1 did best of those tried on google/ddpm-cifar10-32: see docs/samplers.md.
pub fn for_multistep(betas: &[f64], count: usize) -> Result<Vec<u32>> {
    // A long step from less signal would multiply the error in predicted noise, on the cosine schedule
    // some thousand times. The linear one ends just above this.
    const LEAST_ALPHA_BAR: f64 = 3e-5;
    let mut alpha_bar = 1.0;
    let with_signal = betas.iter().take_while(|&beta| {
        alpha_bar *= 1.0 - beta;
        alpha_bar >= LEAST_ALPHA_BAR
    });
    let (highest, mut least) = (with_signal.count().saturating_sub(1) as f64, 0);
    collect((0..count).map(|i| {
        let share = ((i as f64 + 0.2) / (count as f64 - 1.0 + 0.2)).powf(1.1);
        let t = nearest(highest * share).max(least);
        least = t + 1;
        t
    }))
}

/// "250", "10,15,20" or "ddim25".
pub fn by_text(total: usize, text: &str) -> Result<Vec<u32>> {
    let number = |part: &str| match part.trim().parse() {
        Ok(count) => Ok(count),
        Err(_) => refuse!(
            LIPV_ERROR_SPACING,
            "the spacing \"{text:.60}\" has \"{part:.30}\" in place of a count: write it like \
             \"250\", \"10,15,20\" or \"ddim25\""
        ),
    };
    match text.trim().split_at_checked(4) {
        Some((word, count)) if word.eq_ignore_ascii_case("ddim") => {
            by_count(total, number(count)?, Spacing::Ddim, 0)
        }
        _ if has_thousands(total, text) => refuse!(
            LIPV_ERROR_SPACING,
            "the spacing \"{text:.60}\" may be one number with a thousands separator: leave the \
             commas out, or put a space after each if they part the counts of sections"
        ),
        _ => by_sections(total, text.split(',').map(number), text.split(',').count()),
    }
}

/// As in "1,000". "100,100" is far more than the usual chain has, so that is two counts.
fn has_thousands(total: usize, text: &str) -> bool {
    let Some((first, rest)) = text.trim().split_once(',') else { return false };
    let append = |number: usize, group: &str| {
        let group = group.parse::<usize>().ok().filter(|_| group.len() == 3)?;
        Some(number.saturating_mul(1000).saturating_add(group))
    };
    let first = first.parse::<usize>().ok().filter(|first| (1..1000).contains(first));
    let number = first.and_then(|first| rest.split(',').try_fold(first, append));
    number.is_some_and(|number| number <= total || text.contains(",0"))
}

fn by_sections(
    total: usize,
    counts: impl Iterator<Item = Result<usize>>,
    sections: usize,
) -> Result<Vec<u32>> {
    let mut kept = reserve(total)?;
    let mut start = 0;
    for (section, count) in counts.enumerate() {
        let (count, size) = (count?, total / sections + usize::from(section < total % sections));
        require!(
            count <= size,
            LIPV_ERROR_SPACING,
            "cannot keep {count} steps of a section of {size}"
        );
        let stride = (size as f64 - 1.0) / (count as f64 - 1.0).max(1.0);
        let mut position = 0.0;
        for _ in 0..count {
            kept.push(start + nearest(position));
            position += stride;
        }
        start += size as u32;
    }
    require!(!kept.is_empty(), LIPV_ERROR_SPACING, "the spacing keeps 0 steps");
    collect(kept.into_iter())
}

/// The caller's timesteps, at least one, in any order.
pub fn by_list(total: usize, timesteps: &[i64]) -> Result<Vec<u32>> {
    for (index, t) in timesteps.iter().enumerate() {
        require!(
            (0..total as i64).contains(t),
            LIPV_ERROR_TIMESTEP,
            "timesteps[{index}] is {t}, but must be from 0 to {}",
            total - 1
        );
    }
    let mut kept = collect(timesteps.iter().map(|&t| t as u32))?;
    kept.sort_unstable();
    if let Some(pair) = kept.windows(2).find(|pair| pair[0] == pair[1]) {
        refuse!(LIPV_ERROR_SPACING, "timestep {} is listed more than once", pair[0]);
    }
    Ok(kept)
}

fn nearest(position: f64) -> u32 {
    position.round_ties_even() as u32
}
