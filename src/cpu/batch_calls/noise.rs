//! Generates a block's noise.

use super::block::Block;
use crate::cpu::vectors::convert::widen;
use crate::cpu::vectors::float::Float;
use crate::cpu::vectors::lanes::{Lanes, Words, is_one_register, per_vector};
use crate::cpu::vectors::level::with_simd;
use crate::job::{Draw, Dtype, HostTimes};
use crate::math::normal::{STARTING_STREAM, four_normals};
use fearless_simd::{prelude::*, u32x16};

/// The f32 lanes of a vector.
const LANES: usize = 16;
const MOST_VECTORS: usize = 4;
/// The most bytes that are written past the end of a block.
pub const OVERRUN: usize = MOST_VECTORS * LANES * size_of::<[f32; 4]>();

pub struct Source<'a> {
    pub draw: Draw,
    /// None for the starting noise.
    pub times: Option<HostTimes<'a>>,
    pub sample_size: usize,
}

impl Source<'_> {
    /// Writes the block's rows one after another.
    ///
    /// # Safety
    /// `to` and `spare` must each have room for a full block and [`OVERRUN`] bytes more.
    pub unsafe fn fill<F: Float>(&self, block: &Block, to: *mut F, spare: *mut f32) {
        let stride = block.length.next_multiple_of(4);
        // SAFETY: the caller's promise.
        unsafe {
            if self.draw.channels > 1 {
                for row in 0..block.rows {
                    let one = Block { sample: block.sample + row, rows: 1, ..*block };
                    self.fill_by_channel(&one, to.add(row * block.length), spare);
                }
                return;
            }
            let singles = if F::DTYPE == Dtype::F32 { to.cast() } else { spare };
            self.counters(block).generate(singles);
            if F::DTYPE != Dtype::F32 {
                widen::<F>(Dtype::F32, singles.cast(), to, block.rows * stride);
            }
            if stride != block.length {
                close_gaps(block, to);
            }
        }
    }

    /// One row of counters for each of the block's rows.
    #[inline(always)]
    fn counters(&self, block: &Block) -> Counters {
        let stream = self.times.map_or(STARTING_STREAM, |times| times.of(block.sample) as u32);
        let mut of_rows = [stream; _];
        if let Some(HostTimes::PerSample(times)) = self.times {
            let times = &times[block.sample..][..block.rows];
            of_rows.iter_mut().zip(times).for_each(|(stream, &t)| *stream = t as u32);
        }
        Counters {
            key: self.draw.key,
            first_group: (block.start / 4) as u32,
            first_sample: self.draw.first_sample.wrapping_add(block.sample as u64),
            stream,
            rows: block.rows as u32,
            per_row: block.length.div_ceil(4) as u32,
            rows_are_channels: false,
            of_rows,
        }
    }

    /// Each channel's part of a one-row block is a row of counters, whose noise is then dealt out.
    unsafe fn fill_by_channel<F: Float>(&self, block: &Block, to: *mut F, spare: *mut f32) {
        let channels = self.draw.channels as u32;
        let (pixels, length) = (self.sample_size as u32 / channels, block.length as u32);
        // A row may start up to three elements into a group.
        let per_row = (length.div_ceil(channels) + 3).div_ceil(4);
        let most_rows = (Block::capacity::<f32>() / 4 / per_row as usize).min(Block::MOST_ROWS);
        let mut counters = Counters { per_row, rows_are_channels: true, ..self.counters(block) };
        let (mut pixel, mut channel) =
            (block.start as u32 / channels, block.start as u32 % channels);
        let mut skips = [0; Block::MOST_ROWS];
        for first in (0..channels.min(length)).step_by(most_rows) {
            counters.rows = (channels.min(length) - first).min(most_rows as u32);
            for (group, skip) in
                counters.of_rows.iter_mut().zip(&mut skips[..counters.rows as usize])
            {
                let element = channel * pixels + pixel;
                (*group, *skip) = (element / 4, element % 4);
                (pixel, channel) =
                    if channel + 1 == channels { (pixel + 1, 0) } else { (pixel, channel + 1) };
            }
            counters.first_group = counters.of_rows[0];
            // SAFETY: the promise made to `fill`, and a row has all that is dealt from it.
            unsafe {
                counters.generate(spare);
                for row in 0..counters.rows {
                    let from = spare.add((4 * row * per_row + skips[row as usize]) as usize);
                    let to = to.add((first + row) as usize);
                    for index in 0..(length - first - row).div_ceil(channels) as usize {
                        to.add(index * channels as usize)
                            .write(F::round_from((*from.add(index)).into()));
                    }
                }
            }
        }
    }
}

/// Moves rows that were rounded up next to each other.
unsafe fn close_gaps<F: Copy>(block: &Block, values: *mut F) {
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

/// Rows of Philox counters, one to a lane, so that short rows share a vector.
struct Counters {
    key: u64,
    first_group: u32,
    first_sample: u64,
    stream: u32,
    rows: u32,
    per_row: u32,
    /// Otherwise they are samples.
    rows_are_channels: bool,
    /// Each sample's stream or each channel's first group, and a vector's worth of padding.
    of_rows: [u32; Block::MOST_ROWS + LANES],
}

impl Counters {
    /// # Safety
    /// `to` must have room for four normals of each counter, and [`OVERRUN`] bytes more.
    unsafe fn generate(&self, to: *mut f32) {
        // SAFETY: the caller's promise.
        unsafe { with_simd!(simd => self.generate_at_level(simd, to)) }
    }

    #[inline(always)]
    unsafe fn generate_at_level<S: Simd>(&self, simd: S, to: *mut f32) {
        let several = self.rows * self.per_row > LANES as u32;
        // SAFETY: the promise made to `generate`.
        unsafe {
            if const { is_one_register::<S>() } && several {
                self.generate_by::<S, MOST_VECTORS>(simd, to)
            } else {
                self.generate_by::<S, 1>(simd, to)
            }
        }
    }

    #[inline(always)]
    unsafe fn generate_by<S: Simd, const N: usize>(&self, simd: S, to: *mut f32) {
        let (low, high) = (self.key as u32, (self.key >> 32) as u32);
        let key = [Words([u32x16::splat(simd, low); N]), Words([u32x16::splat(simd, high); N])];
        // 2^20 / per_row is exact enough for the few hundred counters of a block.
        let reciprocal = (1u32 << 20).div_ceil(self.per_row);
        for first in (0..self.rows * self.per_row).step_by(N * LANES) {
            let words =
                per_vector!(i => self.words_from(simd, first + (i * LANES) as u32, reciprocal));
            let counter = [
                Words(per_vector!(i => words[i][0])),
                Words(per_vector!(i => words[i][1])),
                Words(per_vector!(i => words[i][2])),
                Words(per_vector!(i => words[i][3])),
            ];
            let [a, b, c, d] = four_normals::<Lanes<S, f32, N>>(counter, key);
            for i in 0..N {
                let (ac, bd) = (a.0[i].interleave(c.0[i]), b.0[i].interleave(d.0[i]));
                let (low, high) = (ac.0.interleave(bd.0), ac.1.interleave(bd.1));
                let in_order = Lanes::<S, f32, 4>([low.0, low.1, high.0, high.1]);
                // SAFETY: the promise made to `generate`.
                unsafe { in_order.store(to.add(4 * (first as usize + i * LANES)), LANES) };
            }
        }
    }

    /// The four words of the counters from number `first` on.
    #[inline(always)]
    fn words_from<S: Simd>(&self, simd: S, first: u32, reciprocal: u32) -> [u32x16<S>; 4] {
        let number = u32x16::from_fn(simd, |lane| lane as u32) + first;
        let low = u32x16::splat(simd, self.first_sample as u32);
        let high = u32x16::splat(simd, (self.first_sample >> 32) as u32);
        let stream = u32x16::splat(simd, self.stream);
        if self.rows == 1 {
            return [number + self.first_group, low, high, stream];
        }
        let row = (number * reciprocal) >> 20;
        let first_row = ((first * reciprocal) >> 20).min(self.rows);
        let near = u32x16::from_slice(simd, &self.of_rows[first_row as usize..][..LANES]);
        let of_row = near.swizzle_dyn(((row - first_row) * 0x0404_0404 + 0x0302_0100).to_bytes());
        let group = number - row * self.per_row;
        if self.rows_are_channels {
            return [group + of_row, low, high, stream];
        }
        [group, low + row, (low + row).simd_lt(row).select(high + 1, high), of_row]
    }
}
