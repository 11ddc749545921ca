//! Separates and joins the means and v of a buffer that alternates runs of each.
//!
//! Everything is counted in bytes, so one shuffle serves every type. Short runs, such as the three
//! channels of a pixel, move as many to a vector as fit.

use super::level::with_simd;
use super::memory::{VECTOR, load, store};
use crate::job::{Packing, Tensor};
use fearless_simd::{prelude::*, u8x64};

const SHORT_RUN: usize = VECTOR / 2;
/// With this much of one half left, two whole vectors of the buffer are still inside the block.
const ROOM_TO_SHUFFLE: usize = VECTOR + SHORT_RUN;

/// For each short run: where each byte of one half comes from in two vectors of the buffer, and
/// where each byte of those two comes from in a vector of each half.
static SHUFFLES: [[[u8; VECTOR]; 3]; SHORT_RUN + 1] = {
    let mut shuffles = [[[0; VECTOR]; 3]; SHORT_RUN + 1];
    let mut run = 1;
    while run <= SHORT_RUN {
        let mut byte = 0;
        while byte < VECTOR / run * run {
            let (mean, v) = (byte + byte / run * run, byte + byte / run * run + run);
            shuffles[run][0][byte] = mean as u8;
            shuffles[run][1 + mean / VECTOR][mean % VECTOR] = byte as u8;
            shuffles[run][1 + v / VECTOR][v % VECTOR] = (VECTOR + byte) as u8;
            byte += 1;
        }
        run += 1;
    }
    shuffles
};

/// A walk through some bytes of one half.
struct Cursor {
    at: *mut u8,
    run: usize,
    left_in_run: usize,
    done: usize,
    total: usize,
}

impl Cursor {
    fn new(tensor: &Tensor, first: usize, count: usize) -> Self {
        let Packing::Paired { run, half } = tensor.packing else { unreachable!() };
        let (size, into_run) = (tensor.dtype.size(), first % run);
        let offset = (2 * first - into_run + half * run) * size;
        let at = std::ptr::with_exposed_provenance_mut(tensor.address + offset);
        Self {
            at,
            run: run * size,
            left_in_run: (run - into_run) * size,
            done: 0,
            total: count * size,
        }
    }

    #[inline(always)]
    fn left(&self) -> usize {
        self.total - self.done
    }

    #[inline(always)]
    fn is_at_short_run(&self) -> bool {
        self.run <= SHORT_RUN && self.left_in_run == self.run
    }

    /// How much can be copied straight, up to a vector.
    #[inline(always)]
    fn piece(&self) -> usize {
        self.left_in_run.min(self.left()).min(VECTOR)
    }

    #[inline(always)]
    fn pass_piece(&mut self) {
        let piece = self.piece();
        self.at = self.at.wrapping_add(piece);
        self.done += piece;
        self.left_in_run -= piece;
        if self.left_in_run == 0 {
            self.at = self.at.wrapping_add(self.run);
            self.left_in_run = self.run;
        }
    }

    /// Passes whole runs.
    #[inline(always)]
    fn pass(&mut self, bytes: usize) {
        self.at = self.at.wrapping_add(2 * bytes);
        self.done += bytes;
    }
}

/// Copies `count` elements of one half, from its element `first` on.
///
/// # Safety
/// Those elements and their partners must be readable. `to` needs room for a vector more.
pub unsafe fn unzip(tensor: &Tensor, first: usize, count: usize, to: *mut u8) {
    let mut cursor = Cursor::new(tensor, first, count);
    // SAFETY: the caller's promise; a whole vector is read only while that much is left.
    unsafe {
        with_simd!(simd => {
            let (run, step) = (cursor.run, VECTOR / cursor.run * cursor.run);
            while cursor.left() > 0 {
                if cursor.is_at_short_run() {
                    let shuffle = u8x64::load_array(simd, SHUFFLES[run][0]);
                    while cursor.left() >= ROOM_TO_SHUFFLE {
                        let low = load(simd, cursor.at, VECTOR);
                        let high = load(simd, cursor.at.add(VECTOR), VECTOR);
                        store(low.concat_swizzle_dyn(high, shuffle), to.add(cursor.done), VECTOR);
                        cursor.pass(step);
                    }
                } else if cursor.left_in_run == run {
                    while cursor.left() >= run + VECTOR {
                        for offset in (0..run).step_by(VECTOR) {
                            let vector = load(simd, cursor.at.add(offset), VECTOR);
                            store(vector, to.add(cursor.done + offset), VECTOR);
                        }
                        cursor.pass(run);
                    }
                }
                store(load(simd, cursor.at, cursor.piece()), to.add(cursor.done), VECTOR);
                cursor.pass_piece();
            }
        })
    }
}

/// Writes `count` elements of each half, from element `first` on. `tensor` is the first half.
///
/// # Safety
/// Those elements must be writable in the buffer, and readable in `halves`.
pub unsafe fn zip(halves: [*const u8; 2], tensor: &Tensor, first: usize, count: usize) {
    let mut cursor = Cursor::new(tensor, first, count);
    // SAFETY: the caller's promise; what a shuffle writes too far is inside the block, and is
    // written again.
    unsafe {
        with_simd!(simd => {
            let (run, step) = (cursor.run, VECTOR / cursor.run * cursor.run);
            while cursor.left() > 0 {
                if cursor.is_at_short_run() {
                    let low = u8x64::load_array(simd, SHUFFLES[run][1]);
                    let high = u8x64::load_array(simd, SHUFFLES[run][2]);
                    while cursor.left() >= ROOM_TO_SHUFFLE {
                        let means = load(simd, halves[0].add(cursor.done), VECTOR);
                        let v = load(simd, halves[1].add(cursor.done), VECTOR);
                        store(means.concat_swizzle_dyn(v, low), cursor.at, VECTOR);
                        store(means.concat_swizzle_dyn(v, high), cursor.at.add(VECTOR), VECTOR);
                        cursor.pass(step);
                    }
                }
                let piece = cursor.piece();
                store(load(simd, halves[0].add(cursor.done), piece), cursor.at, piece);
                store(load(simd, halves[1].add(cursor.done), piece), cursor.at.add(run), piece);
                cursor.pass_piece();
            }
        })
    }
}
