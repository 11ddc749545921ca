//! Separates and joins the sides of a pair, whose buffer alternates runs of each.
//!
//! Everything is counted in bytes, so the same code serves every type.

use crate::cpu::vectors::{level::with_simd, memory::VECTOR};
use crate::job::Tensor;

/// `count` elements of a side from its element `first` on, where the sides alternate in `run`s.
#[derive(Clone, Copy)]
pub struct Span {
    pub run: usize,
    pub first: usize,
    pub count: usize,
}

/// Copies a span of one side.
///
/// # Safety
/// Those elements and their partners must be readable, and `to` must have room for them.
pub unsafe fn unzip(tensor: &Tensor, span: Span, to: *mut u8) {
    // SAFETY: the caller's promise.
    unsafe { copy_runs(tensor, span, move |at, done| [(at.cast_const(), to.add(done))]) }
}

/// Writes a span of each side. `tensor` is the mean channels.
///
/// # Safety
/// Those elements must be writable in the buffer, and readable in the two arrays.
pub unsafe fn zip([mean, v]: [*const u8; 2], tensor: &Tensor, span: Span) {
    let run = span.run * tensor.dtype.size();
    // SAFETY: the caller's promise.
    unsafe {
        copy_runs(tensor, span, move |at, done| [(mean.add(done), at), (v.add(done), at.add(run))])
    }
}

/// `ends` is given an address in the buffer and the bytes done, and says from where to where. A
/// move may run over into the next side, so it lists the sides in their order.
///
/// # Safety
/// As for `zip` or `unzip`.
#[inline(always)]
unsafe fn copy_runs<const N: usize>(
    tensor: &Tensor,
    Span { run, first, count }: Span,
    ends: impl Fn(*mut u8, usize) -> [(*const u8, *mut u8); N] + Copy,
) {
    let (size, side) = (tensor.dtype.size(), tensor.side().expect("only a pair has sides"));
    let (run, into_run, total) = (run * size, first % run * size, count * size);
    let offset = 2 * first * size - into_run + side * run;
    let mut at = std::ptr::with_exposed_provenance_mut::<u8>(tensor.address + offset);
    let (mut done, mut left_in_run) = (0, run - into_run);

    // One move of a fixed size takes a quarter of the time of a call to copy a pixel's channels.
    macro_rules! whole_runs_in_moves_of {
        ($bytes:expr, $moves:expr) => {
            for _ in 0..(total - done).saturating_sub($bytes) / run {
                for (from, to) in ends(at, done) {
                    for offset in (0..$moves).map(|index| index * $bytes) {
                        to.add(offset).copy_from_nonoverlapping(from.add(offset), $bytes);
                    }
                }
                (at, done) = (at.add(2 * run), done + run);
            }
        };
    }
    // SAFETY: the promise made to `zip` or `unzip`. A move runs over its run by less than what is
    // left of the span, so what it writes there is written again.
    unsafe {
        with_simd!(_simd => while done < total {
            match run {
                _ if left_in_run != run => {}
                ..=8 => whole_runs_in_moves_of!(8, 1),
                9..=16 => whole_runs_in_moves_of!(16, 1),
                17..=32 => whole_runs_in_moves_of!(32, 1),
                33..=VECTOR => whole_runs_in_moves_of!(VECTOR, 1),
                _ => whole_runs_in_moves_of!(VECTOR, run.div_ceil(VECTOR)),
            }
            let bytes = left_in_run.min(total - done);
            for (from, to) in ends(at, done) {
                to.copy_from_nonoverlapping(from, bytes);
            }
            (at, done, left_in_run) = (at.wrapping_add(bytes + run), done + bytes, run);
        })
    }
}
