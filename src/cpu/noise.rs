//! Generates a block's noise.

use super::block::Block;
use super::lanes::{Lanes, Words, each, is_medium, is_wide};
use super::level::with_simd;
use crate::job::{Generator, HostTimes};
use crate::math::normal::{STARTING_STREAM, four_normals};
use fearless_simd::{prelude::*, u32x16};

const LANES: usize = 16;
const MOST_VECTORS: usize = 4;
pub const OVERRUN: usize = MOST_VECTORS * LANES * size_of::<[f32; 4]>();

/// Writes the block's rows one after another, each rounded up to a multiple of 4. `times` is None
/// for x_T.
///
/// # Safety
/// `to` must have room for that and [`OVERRUN`] bytes more.
pub unsafe fn fill(generator: &Generator, times: Option<HostTimes>, block: &Block, to: *mut f32) {
    let several = block.rows * block.length > 4 * LANES;
    with_simd!(simd => fill_at_level(simd, several, Counters::new(generator, times, block), to))
}

/// Moves the rows that `fill` rounded up next to each other.
///
/// # Safety
/// `values` must hold those rows.
pub unsafe fn close_gaps<F: Copy>(block: &Block, values: *mut F) {
    let groups = block.length.div_ceil(4);
    for row in 1..block.rows {
        for group in 0..groups {
            // SAFETY: a group moves towards the start, over none that is still to move.
            unsafe {
                let four = values.cast::<[F; 4]>().add(row * groups + group).read();
                values.add(row * block.length + 4 * group).cast::<[F; 4]>().write(four);
            }
        }
    }
}

#[inline(always)]
fn fill_at_level<S: Simd>(simd: S, several: bool, counters: Counters, to: *mut f32) {
    if const { is_wide::<S>() } && several {
        fill_by::<S, MOST_VECTORS>(simd, &counters, to)
    } else if const { is_medium::<S>() } && several {
        fill_by::<S, 2>(simd, &counters, to)
    } else {
        fill_by::<S, 1>(simd, &counters, to)
    }
}

#[inline(always)]
fn fill_by<S: Simd, const N: usize>(simd: S, counters: &Counters, to: *mut f32) {
    let [low, high] = counters.key;
    let key = [Words([u32x16::splat(simd, low); N]), Words([u32x16::splat(simd, high); N])];
    for first in (0..counters.rows * counters.per_row).step_by(N * LANES) {
        let words = each!(i => counters.from(simd, first + (i * LANES) as u32));
        let counter = [
            Words(each!(i => words[i][0])),
            Words(each!(i => words[i][1])),
            Words(each!(i => words[i][2])),
            Words(each!(i => words[i][3])),
        ];
        let [a, b, c, d] = four_normals::<Lanes<S, f32, N>>(counter, key);
        for i in 0..N {
            let (ac, bd) = (a.0[i].interleave(c.0[i]), b.0[i].interleave(d.0[i]));
            let (low, high) = (ac.0.interleave(bd.0), ac.1.interleave(bd.1));
            let in_order = Lanes::<S, f32, 4>([low.0, low.1, high.0, high.1]);
            // SAFETY: the promise made to `fill`.
            unsafe { in_order.store(to.add(4 * (first as usize + i * LANES)), LANES) };
        }
    }
}

/// The Philox counters of a block, one to a lane, so that short rows share a vector.
struct Counters {
    key: [u32; 2],
    first_group: u32,
    first_sample: u64,
    rows: u32,
    per_row: u32,
    /// 2^20 / per_row, which is exact enough for the few hundred counters of a block.
    reciprocal: u32,
    /// Each row's, and a vector's worth of padding.
    streams: [u32; Block::MOST_ROWS + LANES],
}

impl Counters {
    #[inline(always)]
    fn new(generator: &Generator, times: Option<HostTimes>, block: &Block) -> Self {
        let mut streams = [STARTING_STREAM; _];
        match times {
            Some(HostTimes::PerSample(times)) => {
                let times = &times[block.sample..][..block.rows];
                streams.iter_mut().zip(times).for_each(|(stream, &t)| *stream = t as u32);
            }
            Some(HostTimes::Shared(t)) => streams.fill(t as u32),
            None => {}
        }
        let per_row = block.length.div_ceil(4) as u32;
        Self {
            key: [generator.seed as u32, (generator.seed >> 32) as u32],
            first_group: (block.start / 4) as u32,
            first_sample: generator.first_sample.wrapping_add(block.sample as u64),
            rows: block.rows as u32,
            per_row,
            reciprocal: (1u32 << 20).div_ceil(per_row),
            streams,
        }
    }

    /// The four words of the counters from number `first` on.
    #[inline(always)]
    fn from<S: Simd>(&self, simd: S, first: u32) -> [u32x16<S>; 4] {
        let number = u32x16::from_fn(simd, |lane| lane as u32) + first;
        let low = u32x16::splat(simd, self.first_sample as u32);
        let high = u32x16::splat(simd, (self.first_sample >> 32) as u32);
        if self.rows == 1 {
            return [number + self.first_group, low, high, u32x16::splat(simd, self.streams[0])];
        }
        let row = (number * self.reciprocal) >> 20;
        let first_row = ((first * self.reciprocal) >> 20).min(self.rows);
        let near = u32x16::from_slice(simd, &self.streams[first_row as usize..][..LANES]);
        let stream = near.swizzle_dyn(((row - first_row) * 0x0404_0404 + 0x0302_0100).to_bytes());
        let carried = (low + row).simd_lt(row).select(high + 1, high);
        [number - row * self.per_row, low + row, carried, stream]
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::math::normal::philox;

    /// The three vectors published with Random123: counter and key, then the result.
    #[test]
    fn philox_gives_its_known_answers() {
        let pi = [0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344, 0xa4093822, 0x299f31d0];
        for (input, expected) in [
            ([0; 6], [0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8]),
            ([u32::MAX; 6], [0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd]),
            (pi, [0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1]),
        ] {
            let lanes = with_simd!(simd => {
                let [a, b, c, d, low, high] = input.map(|word| Words([u32x16::splat(simd, word)]));
                philox::<Lanes<_, f32>>([a, b, c, d], [low, high]).map(|word| word.0[0].to_array())
            });
            assert_eq!(lanes, expected.map(|word| [word; LANES]));
        }
    }
}
