//! Generates a block's noise.

use super::block::Block;
use super::lanes::{Lanes, Words};
use super::level::with_simd;
use crate::job::{Generator, HostTimes};
use crate::math::normal::{STARTING_STREAM, four_normals};
use fearless_simd::{prelude::*, u32x16};

const LANES: usize = 16;

/// Writes the block's rows one after another, each rounded up to a multiple of 4. `times` is None
/// for x_T.
///
/// # Safety
/// `to` must have room for that and four vectors more.
pub unsafe fn fill(generator: &Generator, times: Option<HostTimes>, block: &Block, to: *mut f32) {
    with_simd!(simd => fill_with(simd, generator, times, block, to))
}

/// Each lane takes one counter, so short rows share a vector.
#[inline(always)]
fn fill_with<S: Simd>(
    simd: S,
    generator: &Generator,
    times: Option<HostTimes>,
    block: &Block,
    to: *mut f32,
) {
    let splat = |word: u32| u32x16::splat(simd, word);
    let key = [Words(splat(generator.seed as u32)), Words(splat((generator.seed >> 32) as u32))];
    let sample = generator.first_sample.wrapping_add(block.sample as u64);
    let stream_of = |row: usize| times.map_or(STARTING_STREAM, |t| t.of(block.sample + row) as u32);
    let per_row = block.length.div_ceil(4) as u32;
    // Exact for the few hundred counters of a block.
    let reciprocal = (1u32 << 20).div_ceil(per_row);
    let lane = u32x16::from_fn(simd, |lane| lane as u32);

    let mut streams = [0; Block::MOST_ROWS + LANES];
    let several_streams = block.rows > 1 && matches!(times, Some(HostTimes::PerSample(_)));
    if several_streams {
        (0..block.rows).for_each(|row| streams[row] = stream_of(row));
    }
    let first_stream = splat(stream_of(0));

    for first in (0..block.rows as u32 * per_row).step_by(LANES) {
        let mut group = lane + first;
        let (mut low, mut high) = (splat(sample as u32), splat((sample >> 32) as u32));
        let mut stream = first_stream;
        if block.rows > 1 {
            let row = (group * reciprocal) >> 20;
            group -= row * per_row;
            low += row;
            high = low.simd_lt(row).select(high + 1, high);
            if several_streams {
                let first_row = (first * reciprocal) >> 20;
                let near = u32x16::from_slice(simd, &streams[first_row as usize..][..LANES]);
                let bytes = (row - first_row) * 0x0404_0404 + 0x0302_0100;
                stream = near.swizzle_dyn(bytes.to_bytes());
            }
        }
        let group = group + (block.start / 4) as u32;
        let counter = [Words(group), Words(low), Words(high), Words(stream)];
        let [a, b, c, d] = four_normals::<Lanes<S, f32>>(counter, key);

        let ((ac_low, ac_high), (bd_low, bd_high)) = (a.0.interleave(c.0), b.0.interleave(d.0));
        let (low, high) = (ac_low.interleave(bd_low), ac_high.interleave(bd_high));
        for (index, vector) in [low.0, low.1, high.0, high.1].into_iter().enumerate() {
            // SAFETY: the promise made to `fill`.
            unsafe {
                Lanes::<S, f32>(vector).store(to.add(4 * first as usize + index * LANES), LANES)
            };
        }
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
                let [a, b, c, d, low, high] = input.map(|word| Words(u32x16::splat(simd, word)));
                philox::<Lanes<_, f32>>([a, b, c, d], [low, high]).map(|word| word.0.to_array())
            });
            assert_eq!(lanes, expected.map(|word| [word; LANES]));
        }
    }
}
