//! Separates and joins the means and v of a buffer that alternates runs of each.
//!
//! Everything is counted in bytes, so the same code serves every type. With AVX-512, short runs
//! such as the three channels of a pixel move as many to a vector as fit.

use super::lanes::is_wide;
use super::level::with_simd;
use super::memory::{VECTOR, load, store};
use crate::job::Tensor;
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

/// `count` elements of a half from its element `first` on, where the halves alternate in `run`s.
#[derive(Clone, Copy)]
pub struct Span {
    pub run: usize,
    pub first: usize,
    pub count: usize,
}

/// A walk through some bytes of one half.
struct Cursor {
    at: *mut u8,
    run: usize,
    left_in_run: usize,
    done: usize,
    total: usize,
}

impl Cursor {
    fn new(tensor: &Tensor, Span { run, first, count }: Span) -> Self {
        let half = tensor.half().expect("only a pair has halves");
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

    /// Only AVX-512 shuffles two whole vectors in one instruction.
    #[inline(always)]
    fn can_shuffle<S: Simd>(&self) -> bool {
        is_wide::<S>() && self.run <= SHORT_RUN && self.left_in_run == self.run
    }

    /// The shuffles for this run, and how many bytes of a half they move.
    #[inline(always)]
    fn shuffles<S: Simd>(&self, simd: S) -> ([u8x64<S>; 3], usize) {
        let [apart, low, high] = SHUFFLES[self.run];
        (
            [apart.simd_into(simd), low.simd_into(simd), high.simd_into(simd)],
            VECTOR / self.run * self.run,
        )
    }

    /// Copies runs, each rounded up to a size that is quick, while there is room for the excess.
    /// `places` is given a run's address and the bytes done, and says from where to where.
    #[inline(always)]
    unsafe fn copy_whole_runs<const N: usize>(
        &mut self,
        places: impl Fn(*mut u8, usize) -> [(*const u8, *mut u8); N],
    ) {
        if self.left_in_run != self.run {
            return;
        }
        macro_rules! copy {
            ($length:expr, $size:expr) => {
                while self.left() >= self.run + VECTOR {
                    for (from, to) in places(self.at, self.done) {
                        for offset in (0..$length).step_by($size) {
                            // SAFETY: the excess is less than the vector that is still left.
                            unsafe {
                                to.add(offset).copy_from_nonoverlapping(from.add(offset), $size)
                            };
                        }
                    }
                    self.pass(self.run);
                }
            };
        }
        match self.run {
            ..=16 => copy!(1, 16),
            17..=VECTOR => copy!(1, VECTOR),
            _ => copy!(self.run, VECTOR),
        }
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

/// Copies a span of one half.
///
/// # Safety
/// Those elements and their partners must be readable. `to` needs room for a vector more.
pub unsafe fn unzip(tensor: &Tensor, span: Span, to: *mut u8) {
    let cursor = Cursor::new(tensor, span);
    // SAFETY: the caller's promise.
    unsafe { with_simd!(simd => unzip_with(simd, cursor, to)) }
}

#[inline(always)]
unsafe fn unzip_with<S: Simd>(simd: S, mut cursor: Cursor, to: *mut u8) {
    // SAFETY: the promise made to `unzip`. Nothing is read too far unless that much is left.
    unsafe {
        while cursor.left() > 0 {
            if cursor.can_shuffle::<S>() {
                let (shuffles, step) = cursor.shuffles(simd);
                while cursor.left() >= ROOM_TO_SHUFFLE {
                    let low = load(simd, cursor.at, VECTOR);
                    let high = load(simd, cursor.at.add(VECTOR), VECTOR);
                    store(low.concat_swizzle_dyn(high, shuffles[0]), to.add(cursor.done), VECTOR);
                    cursor.pass(step);
                }
            } else {
                cursor.copy_whole_runs(
                    #[inline(always)]
                    |run, done| [(run.cast_const(), to.add(done))],
                );
            }
            store(load(simd, cursor.at, cursor.piece()), to.add(cursor.done), VECTOR);
            cursor.pass_piece();
        }
    }
}

/// Writes a span of each half. `tensor` is the first half.
///
/// # Safety
/// Those elements must be writable in the buffer, and readable in `halves`.
pub unsafe fn zip(halves: [*const u8; 2], tensor: &Tensor, span: Span) {
    let cursor = Cursor::new(tensor, span);
    // SAFETY: the caller's promise.
    unsafe { with_simd!(simd => zip_with(simd, cursor, halves)) }
}

#[inline(always)]
unsafe fn zip_with<S: Simd>(simd: S, mut cursor: Cursor, [means, v]: [*const u8; 2]) {
    let length = cursor.run;
    // SAFETY: the promise made to `zip`. What is written too far is inside the block, and is
    // written again.
    unsafe {
        while cursor.left() > 0 {
            if cursor.can_shuffle::<S>() {
                let ([_, low, high], step) = cursor.shuffles(simd);
                while cursor.left() >= ROOM_TO_SHUFFLE {
                    let first = load(simd, means.add(cursor.done), VECTOR);
                    let second = load(simd, v.add(cursor.done), VECTOR);
                    store(first.concat_swizzle_dyn(second, low), cursor.at, VECTOR);
                    store(first.concat_swizzle_dyn(second, high), cursor.at.add(VECTOR), VECTOR);
                    cursor.pass(step);
                }
            } else {
                cursor.copy_whole_runs(
                    #[inline(always)]
                    |run, done| [(means.add(done), run), (v.add(done), run.add(length))],
                );
            }
            let piece = cursor.piece();
            store(load(simd, means.add(cursor.done), piece), cursor.at, piece);
            store(load(simd, v.add(cursor.done), piece), cursor.at.add(length), piece);
            cursor.pass_piece();
        }
    }
}
