//! The two order statistics of a sample. Its magnitudes of x0 are not negative, so they sort as their
//! bits do, and the answers are found from the top bit down.
//!
//! One team does that by itself, a bit at a time. A sample with parts needs two passes for each
//! byte: the first counts how often each value of the byte follows the bytes found so far, and the
//! second picks the one that holds the rank.

use super::ptx::{GROUP, Ptx, Registers, Value, Word, emit};
use super::sample::Sample;
use super::team::{add_across_lanes, add_across_team};
use super::variant::{BLOCK, Sharing, argument};
use crate::math::real::Bits;
use crate::math::step::magnitude_of_x0;

/// For each of the two ranks, a sample's scratch has 256 counts, then the bytes found as a u64, then
/// how many values lie below those. It starts as zeros.
const FOUND: usize = 256 * 4;
const BELOW: usize = FOUND + 8;
const RANK_BYTES: usize = BELOW + 8;
pub const SCRATCH_BYTES: usize = 2 * RANK_BYTES;

fn scratch(ptx: &Ptx) -> Registers<'_> {
    let start = ptx.scalar("b64", "ld.param.u64", &argument!(scratch));
    ptx.scalar("b64", "mad.lo.u64", &format!("%sample, {SCRATCH_BYTES}, {start}"))
}

fn found_so_far<const BITS: usize>(scratch: Registers) -> [Word<BITS>; 2] {
    let kind = Value::<BITS>::KIND;
    let from = |which| format!("[{scratch}+{}]", which * RANK_BYTES + FOUND);
    [0, 1].map(|which| Word(scratch.ptx.scalar(kind, &format!("ld.global.{kind}"), &from(which))))
}

/// Gives `count` the bits of each group's values, and which of them are inside the sample.
fn each_value<'p, const BITS: usize>(
    sample: &Sample<'p, BITS>,
    count: impl Fn(Word<'p, BITS>, Registers<'p>),
) {
    sample.each_group(|group| count(Word(magnitude_of_x0(group).0), group.place.valid));
}

pub fn order_statistics<'p, const BITS: usize>(sample: &Sample<'p, BITS>) -> [Value<'p, BITS>; 2] {
    let ptx = sample.ptx;
    if sample.variant.sharing == Sharing::Scratch {
        return found_so_far::<BITS>(scratch(ptx)).map(|word| Value(word.0));
    }
    let found = [(); 2].map(|()| Word::<BITS>::splat(ptx, 0));
    let (bit, next_bit) = (Word::<BITS>::splat(ptx, 1 << (BITS - 2)), ptx.label());
    emit!(ptx, "{next_bit}:");
    // A team has a few thousand values at most, so both counts fit in one word.
    let (trials, counts) = (found.map(|word| (word + bit).0), Word::<32>::splat(ptx, 0).0);
    each_value(sample, |values, valid| {
        for (trial, one) in trials.into_iter().zip([1, 1 << 16]) {
            let below = values.0.apply("pred", &format!("setp.lt.and.u{BITS}"), &[trial, valid]);
            (0..GROUP)
                .for_each(|i| emit!(ptx, "@{} add.u32 {counts}, {counts}, {one};", below.lane(i)));
        }
    });
    add_across_team(sample.variant, counts, "u32");
    for which in 0..2 {
        emit!(
            ptx,
            "shr.u32 %a, {counts}, {}; and.b32 %a, %a, 0xffff; ld.param.u32 %b, {};
             setp.le.u32 %p, %a, %b; @%p mov.b{BITS} {}, {};",
            16 * which,
            argument!(ranks + 4 * which),
            found[which].0,
            trials[which]
        );
    }
    emit!(ptx, "shr.u{BITS} {0}, {0}, 1; setp.ne.u{BITS} %p, {0}, 0; @%p bra {next_bit};", bit.0);
    found.map(|word| Value(word.0))
}

/// The block counts in shared memory, and each of its threads then adds one count to the sample's.
pub fn count_byte<const BITS: usize>(sample: &Sample<BITS>) {
    const { assert!(BLOCK == 256) };
    let (ptx, scratch) = (sample.ptx, scratch(sample.ptx));
    let (found, shift) =
        (found_so_far::<BITS>(scratch), ptx.scalar("b32", "ld.param.u32", &argument!(shift)));
    emit!(ptx, ".shared .align 4 .b8 counts[{}];", 2 * FOUND);
    let counts = ptx.scalar("b32", "mov.u32", "counts");
    let own = ptx.scalar("b32", "mad.lo.u32", &format!("%thread, 4, {counts}"));
    emit!(ptx, "st.shared.u32 [{own}], 0; st.shared.u32 [{own}+{FOUND}], 0; barrier.sync 0;");
    each_value(sample, |values, valid| {
        let leading =
            Word::<BITS>(values.0.apply(Value::<BITS>::KIND, &format!("shr.u{BITS}"), &[shift]));
        let (bytes, earlier) =
            (leading.0.apply("b32", &format!("cvt.u32.u{BITS}"), &[]), leading.shift_right(8));
        for (which, found) in found.into_iter().enumerate() {
            let follows =
                earlier.0.apply("pred", &format!("setp.eq.and.u{BITS}"), &[found.0, valid]);
            for (byte, follows) in (0..GROUP).map(|i| (bytes.lane(i), follows.lane(i))) {
                emit!(
                    ptx,
                    "and.b32 %a, {byte}, 255; mad.lo.u32 %a, %a, 4, {counts};
                     @{follows} red.shared.add.u32 [%a+{}], 1;",
                    which * FOUND
                );
            }
        }
    });
    emit!(ptx, "barrier.sync 0; mad.wide.u32 %address, %thread, 4, {scratch};");
    for which in 0..2 {
        emit!(
            ptx,
            "ld.shared.u32 %a, [{own}+{}]; setp.ne.u32 %p, %a, 0;
             @%p red.global.add.u32 [%address+{}], %a;",
            which * FOUND,
            which * RANK_BYTES
        );
    }
}

/// A warp finds which count holds each rank, with eight counts to a thread, and clears them.
pub fn pick_byte(ptx: &Ptx) {
    let scratch = scratch(ptx);
    emit!(ptx, "mad.wide.u32 %address, %thread, 32, {scratch};");
    for (which, start) in [0, RANK_BYTES].into_iter().enumerate() {
        let counts = ptx.declare("b32", 8);
        let [own, running, byte, passed] = [(); 4].map(|()| Word::<32>::splat(ptx, 0).0);
        let rank = ptx.scalar("b32", "ld.param.u32", &argument!(ranks + 4 * which));
        let below = ptx.scalar("b32", "ld.global.u32", &format!("[{scratch}+{}]", start + BELOW));
        for (count, offset) in (0..8).map(|index| (counts.lane(index), start + 4 * index)) {
            emit!(
                ptx,
                "ld.global.u32 {count}, [%address+{offset}]; st.global.u32 [%address+{offset}], 0;
                 add.u32 {own}, {own}, {count};"
            );
        }
        emit!(ptx, "mov.u32 {running}, {own};");
        for distance in [1, 2, 4, 8, 16] {
            emit!(
                ptx,
                "shfl.sync.up.b32 %a|%p, {running}, {distance}, 0, 0xffffffff;
                 @%p add.u32 {running}, {running}, %a;"
            );
        }
        emit!(ptx, "sub.u32 {running}, {running}, {own}; add.u32 {running}, {running}, {below};");
        for count in (0..8).map(|index| counts.lane(index)) {
            emit!(
                ptx,
                "add.u32 {running}, {running}, {count}; setp.le.u32 %p, {running}, {rank};
                 @%p add.u32 {byte}, {byte}, 1; @%p add.u32 {passed}, {passed}, {count};"
            );
        }
        add_across_lanes(byte, "u32", "%team");
        add_across_lanes(passed, "u32", "%team");
        let (found_at, below_at) = (start + FOUND, start + BELOW);
        emit!(
            ptx,
            "setp.eq.u32 %p, %thread, 0; add.u32 {below}, {below}, {passed};
             @%p st.global.u32 [{scratch}+{below_at}], {below};
             @%p ld.global.u64 %wide, [{scratch}+{found_at}];
             shl.b64 %wide, %wide, 8; mad.wide.u32 %wide, {byte}, 1, %wide;
             @%p st.global.u64 [{scratch}+{found_at}], %wide;"
        );
    }
}
