//! Separates and joins the mean channels and v of a buffer that alternates runs of each.
//!
//! Everything is counted in bytes, so the same code serves every type. With AVX-512, short runs
//! such as the three channels of a pixel move as many to a vector as fit.

use crate::cpu::vectors::lanes::is_wide;
use crate::cpu::vectors::level::with_simd;
use crate::cpu::vectors::memory::{VECTOR, load, store};
use crate::job::Tensor;
use fearless_simd::{prelude::*, u8x64, u32x16, u64x8};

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
            let (first, second) = (byte + byte / run * run, byte + byte / run * run + run);
            shuffles[run][0][byte] = first as u8;
            shuffles[run][1 + first / VECTOR][first % VECTOR] = byte as u8;
            shuffles[run][1 + second / VECTOR][second % VECTOR] = (VECTOR + byte) as u8;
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
    half: usize,
    run: usize,
    left_in_run: usize,
    done: usize,
    total: usize,
}

impl Cursor {
    fn new(tensor: &Tensor, Span { run, first, count }: Span) -> Self {
        let half = tensor.side().expect("only a pair has halves");
        let (size, into_run) = (tensor.dtype.size(), first % run);
        let offset = (2 * first - into_run + half * run) * size;
        let at = std::ptr::with_exposed_provenance_mut(tensor.address + offset);
        Self {
            at,
            half,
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
    fn is_between_runs(&self) -> bool {
        self.left_in_run == self.run
    }

    /// Between runs, where the next pair of them starts.
    #[inline(always)]
    fn start(&self) -> *mut u8 {
        self.at.wrapping_sub(self.half * self.run)
    }

    /// Only AVX-512 shuffles two whole vectors in one instruction.
    #[inline(always)]
    fn can_shuffle<S: Simd>(&self) -> bool {
        is_wide::<S>() && self.run <= SHORT_RUN && self.is_between_runs()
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

    /// Whether a whole vector of `V` is left, in which each lane is a run.
    #[inline(always)]
    fn has_runs_as_lanes<S: Simd, V: SimdBase<S>>(&self) -> bool {
        self.run == size_of::<V::Element>() && self.is_between_runs() && self.left() >= VECTOR
    }

    #[inline(always)]
    unsafe fn unzip_lanes<S: Simd, V: SimdBase<S, ByteVector = u8x64<S>>>(
        &mut self,
        simd: S,
        to: *mut u8,
    ) {
        while self.has_runs_as_lanes::<S, V>() {
            // SAFETY: the promise made to `unzip`, and this much is left.
            unsafe {
                let low = V::from_bytes(load(simd, self.start(), VECTOR));
                let high = V::from_bytes(load(simd, self.start().add(VECTOR), VECTOR));
                let (first, second) = low.deinterleave(high);
                let half = if self.half == 0 { first } else { second };
                store(half.to_bytes(), to.add(self.done), VECTOR);
            }
            self.pass(VECTOR);
        }
    }

    #[inline(always)]
    unsafe fn zip_lanes<S: Simd, V: SimdBase<S, ByteVector = u8x64<S>>>(
        &mut self,
        simd: S,
        halves: [*const u8; 2],
    ) {
        while self.has_runs_as_lanes::<S, V>() {
            // SAFETY: the promise made to `zip`, and this much is left.
            unsafe {
                let first = V::from_bytes(load(simd, halves[0].add(self.done), VECTOR));
                let second = V::from_bytes(load(simd, halves[1].add(self.done), VECTOR));
                let (low, high) = first.interleave(second);
                store(low.to_bytes(), self.at, VECTOR);
                store(high.to_bytes(), self.at.add(VECTOR), VECTOR);
            }
            self.pass(VECTOR);
        }
    }

    /// Copies runs, each rounded up to a size that is quick, while there is room for the excess.
    /// `places` is given a run's address and the bytes done, and says from where to where.
    #[inline(always)]
    unsafe fn copy_whole_runs<const N: usize>(
        &mut self,
        places: impl Fn(*mut u8, usize) -> [(*const u8, *mut u8); N],
    ) {
        // SAFETY: the promise made to `zip` or `unzip`.
        unsafe {
            match self.run {
                _ if !self.is_between_runs() => {}
                ..=16 => self.copy_runs_in_steps_of::<16, N>(1, places),
                17..=32 => self.copy_runs_in_steps_of::<32, N>(1, places),
                33..=VECTOR => self.copy_runs_in_steps_of::<VECTOR, N>(1, places),
                run => self.copy_runs_in_steps_of::<VECTOR, N>(run.div_ceil(VECTOR), places),
            }
        }
    }

    #[inline(always)]
    unsafe fn copy_runs_in_steps_of<const BYTES: usize, const N: usize>(
        &mut self,
        steps: usize,
        places: impl Fn(*mut u8, usize) -> [(*const u8, *mut u8); N],
    ) {
        let Self { at, run, done, .. } = *self;
        let runs = self.left().saturating_sub(BYTES) / run;
        self.pass(runs * run);
        for index in 0..runs {
            for (from, to) in places(at.wrapping_add(2 * index * run), done + index * run) {
                for offset in (0..steps).map(|step| step * BYTES) {
                    // SAFETY: the excess is less than what is still left.
                    unsafe { to.add(offset).copy_from_nonoverlapping(from.add(offset), BYTES) };
                }
            }
        }
    }

    #[inline(always)]
    fn rest_of_run(&self) -> usize {
        self.left_in_run.min(self.left())
    }

    #[inline(always)]
    fn pass_rest_of_run(&mut self) {
        let rest_of_run = self.rest_of_run();
        self.at = self.at.wrapping_add(rest_of_run);
        self.done += rest_of_run;
        self.left_in_run -= rest_of_run;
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
            cursor.unzip_lanes::<S, u32x16<S>>(simd, to);
            cursor.unzip_lanes::<S, u64x8<S>>(simd, to);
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
            to.add(cursor.done).copy_from_nonoverlapping(cursor.at, cursor.rest_of_run());
            cursor.pass_rest_of_run();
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
unsafe fn zip_with<S: Simd>(simd: S, mut cursor: Cursor, halves: [*const u8; 2]) {
    let ([first, second], length) = (halves, cursor.run);
    // SAFETY: the promise made to `zip`. What is written too far is inside the block, and is
    // written again.
    unsafe {
        while cursor.left() > 0 {
            cursor.zip_lanes::<S, u32x16<S>>(simd, halves);
            cursor.zip_lanes::<S, u64x8<S>>(simd, halves);
            if cursor.can_shuffle::<S>() {
                let ([_, low, high], step) = cursor.shuffles(simd);
                while cursor.left() >= ROOM_TO_SHUFFLE {
                    let first = load(simd, first.add(cursor.done), VECTOR);
                    let second = load(simd, second.add(cursor.done), VECTOR);
                    store(first.concat_swizzle_dyn(second, low), cursor.at, VECTOR);
                    store(first.concat_swizzle_dyn(second, high), cursor.at.add(VECTOR), VECTOR);
                    cursor.pass(step);
                }
            } else {
                cursor.copy_whole_runs(
                    #[inline(always)]
                    |run, done| [(first.add(done), run), (second.add(done), run.add(length))],
                );
            }
            let rest_of_run = cursor.rest_of_run();
            cursor.at.copy_from_nonoverlapping(first.add(cursor.done), rest_of_run);
            cursor.at.add(length).copy_from_nonoverlapping(second.add(cursor.done), rest_of_run);
            cursor.pass_rest_of_run();
        }
    }
}
