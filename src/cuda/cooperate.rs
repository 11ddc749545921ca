//! What the threads of a sample work out together: its means and its order statistics.
//!
//! Both use shared memory alone and a fixed order, so calls need no scratch buffer, cannot disturb
//! each other, and repeat exactly.

use super::kernel::argument;
use super::ptx::{Ptx, Registers, Value, Word, emit};
use super::variant::Variant;

/// Waits for all of the sample's threads.
fn meet(ptx: &Ptx, variant: &Variant) {
    if variant.uses_clusters() {
        emit!(ptx, "barrier.cluster.arrive; barrier.cluster.wait;");
    } else {
        emit!(ptx, "barrier.sync 0;");
    }
}

/// Loads from `address` in the shared memory of one of the sample's blocks.
fn load_from_block(variant: &Variant, kind: &str, to: Registers, address: &str, block: &str) {
    if variant.uses_clusters() {
        emit!(
            to.ptx,
            "mapa.shared::cluster.u32 %b, {address}, {block}; ld.shared::cluster.{kind} {to}, [%b];"
        );
    } else {
        emit!(to.ptx, "ld.shared.{kind} {to}, [{address}];");
    }
}

/// Leaves the warp's total in each of its threads. `kind` is "f64" or "u32".
fn add_across_warp(value: Registers, kind: &str) {
    for distance in [16, 8, 4, 2, 1] {
        let swap = |to, from: &str| {
            emit!(value.ptx, "shfl.sync.bfly.b32 {to}, {from}, {distance}, 31, 0xffffffff;");
        };
        if kind == "f64" {
            emit!(value.ptx, "mov.b64 {{%a, %b}}, {value};");
            swap("%a", "%a");
            swap("%b", "%b");
            emit!(value.ptx, "mov.b64 %wide, {{%a, %b}}; add.rn.f64 {value}, {value}, %wide;");
        } else {
            swap("%a", &value.lane(0));
            emit!(value.ptx, "add.u32 {value}, {value}, %a;");
        }
    }
}

/// Adds up each thread's `sums`, and writes the wanted ones as the sample's means.
pub fn write_means<const BITS: usize>(variant: &Variant, sums: &[Registers]) {
    let ptx = sums[0].ptx;
    let wanted = || sums.iter().copied().enumerate().filter(|&(mean, _)| variant.means[mean]);
    // For each mean, a slot for each warp.
    emit!(ptx, ".shared .align 8 .b8 partial[{}];", sums.len() * 32 * 8);
    let slots = ptx.scalar("b32", "mov.u32", "partial");
    for (mean, sum) in wanted() {
        add_across_warp(sum, "f64");
        emit!(
            ptx,
            "shr.u32 %a, %thread, 5; mad.lo.u32 %a, %a, 8, {slots};
             and.b32 %b, %thread, 31; setp.eq.u32 %p, %b, 0; @%p st.shared.f64 [%a+{}], {sum};",
            mean * 32 * 8
        );
    }
    meet(ptx, variant);

    // In the first warp of the first block, thread w gathers warp w of every block.
    let (next_block, gathered, done) = (ptx.label(), ptx.label(), ptx.label());
    let (block, part) = (ptx.scalar("b32", "mov.u32", "0"), ptx.declare("b64", 1));
    wanted().for_each(|(_, sum)| emit!(ptx, "mov.b64 {sum}, 0;"));
    emit!(
        ptx,
        "setp.ne.u32 %p, %block, 0; setp.ge.or.u32 %p, %thread, 32, %p; @%p bra {done};
         shr.u32 %a, %threads, 5; setp.ge.u32 %p, %thread, %a; @%p bra {gathered};
         {next_block}:"
    );
    for (mean, sum) in wanted() {
        emit!(ptx, "mad.lo.u32 %a, %thread, 8, {slots}; add.u32 %a, %a, {};", mean * 32 * 8);
        load_from_block(variant, "f64", part, "%a", &block.lane(0));
        emit!(ptx, "add.rn.f64 {sum}, {sum}, {part};");
    }
    emit!(
        ptx,
        "add.u32 {block}, {block}, 1; setp.lt.u32 %p, {block}, %blocks; @%p bra {next_block};"
    );
    emit!(ptx, "{gathered}:");
    for (mean, sum) in wanted() {
        add_across_warp(sum, "f64");
        emit!(ptx, "cvt.rn.f64.u64 %wide, %size; div.rn.f64 {sum}, {sum}, %wide;");
        let result = if BITS == 64 { sum } else { sum.apply("b32", "cvt.rn.f32.f64", &[]) };
        emit!(
            ptx,
            "ld.param.u64 %address, {}; mad.lo.u64 %address, %sample, {}, %address;
             setp.eq.u32 %p, %thread, 0; @%p st.global.b{BITS} [%address], {result};",
            argument!(means + 8 * mean),
            BITS / 8
        );
    }
    emit!(ptx, "{done}:");
    if variant.uses_clusters() {
        // A block's shared memory goes when the block ends.
        meet(ptx, variant);
    }
}

/// Is given values, and which of them are inside the sample.
pub type Counter<'a, 'p, const BITS: usize> = &'a dyn Fn(Value<'p, BITS>, Registers<'p>);

/// A radix selection of the two wanted ranks, a byte at a time from the top. `each_value` writes a
/// loop over the sample's values, which are not negative and so sort as their bits do.
pub fn order_statistics<'p, const BITS: usize>(
    ptx: &'p Ptx,
    variant: &Variant,
    each_value: &dyn Fn(Counter<'_, 'p, BITS>),
) -> [Value<'p, BITS>; 2] {
    // 256 counts for each rank: the block's own, then the sample's.
    const COUNTS: usize = 2 * 256 * 4;
    emit!(ptx, ".shared .align 16 .b8 histograms[{}];", 2 * COUNTS);
    let own = ptx.scalar("b32", "mov.u32", "histograms");
    let ranks = [0, 4].map(|bytes| ptx.scalar("b32", "ld.param.u32", &argument!(ranks + bytes)));
    let [found @ .., known] = [(); 3].map(|()| Word::<BITS>::splat(ptx, 0));
    let shift = Word::<32>::splat(ptx, BITS as u64 - 8).0;
    let each_count = |body: &dyn Fn(Registers)| {
        let (again, count) =
            (ptx.label(), ptx.scalar("b32", "mad.lo.u32", &format!("%thread, 4, {own}")));
        emit!(ptx, "{again}:");
        body(count);
        emit!(
            ptx,
            "mad.lo.u32 {count}, %threads, 4, {count}; sub.u32 %a, {count}, {own};
             setp.lt.u32 %p, %a, {COUNTS}; @%p bra {again};"
        );
    };

    let next_byte = ptx.label();
    emit!(ptx, "{next_byte}:");
    each_count(&|count| emit!(ptx, "st.shared.u32 [{count}], 0;"));
    emit!(ptx, "barrier.sync 0;");
    each_value(&|value, valid| {
        let bytes = value.0.apply(Value::<BITS>::KIND, &format!("shr.u{BITS}"), &[shift]);
        let bytes = bytes.apply("b32", &format!("cvt.u32.u{BITS}"), &[]);
        let leading = (Word(value.0) & known).0;
        for (which, found) in found.iter().enumerate() {
            let counted = leading.apply("pred", &format!("setp.eq.and.u{BITS}"), &[found.0, valid]);
            for lane in 0..counted.width {
                let (byte, counted) = (bytes.lane(lane), counted.lane(lane));
                emit!(
                    ptx,
                    "and.b32 %a, {byte}, 255; mad.lo.u32 %a, %a, 4, {own};
                     @{counted} red.shared.add.u32 [%a+{}], 1;",
                    which * 1024
                );
            }
        }
    });
    meet(ptx, variant);
    each_count(&|count| {
        let (next_block, part) = (ptx.label(), ptx.declare("b32", 1));
        let [block, total] = [(); 2].map(|()| Word::<32>::splat(ptx, 0).0);
        emit!(ptx, "{next_block}:");
        load_from_block(variant, "u32", part, &count.lane(0), &block.lane(0));
        emit!(
            ptx,
            "add.u32 {total}, {total}, {part}; add.u32 {block}, {block}, 1;
             setp.lt.u32 %p, {block}, %blocks; @%p bra {next_block};
             st.shared.u32 [{count}+{COUNTS}], {total};"
        );
    });
    meet(ptx, variant);

    let append = |word: Word<BITS>, byte: Registers| {
        let bits = byte.apply(Value::<BITS>::KIND, &format!("cvt.u{BITS}.u32"), &[]);
        emit!(ptx, "shl.b{BITS} {bits}, {bits}, {shift}; or.b{BITS} {0}, {0}, {bits};", word.0);
    };
    for which in 0..2 {
        append(found[which], byte_of_rank(ranks[which], own, COUNTS + which * 1024));
    }
    append(known, Word::<32>::splat(ptx, 255).0);
    emit!(ptx, "sub.s32 {shift}, {shift}, 8; setp.ge.s32 %p, {shift}, 0; @%p bra {next_byte};");
    found.map(|word| Value(word.0))
}

/// Finds which of 256 counts holds `rank`, and makes `rank` relative to that count's start. Each
/// warp does this for itself, with eight counts to a thread.
fn byte_of_rank<'p>(rank: Registers<'p>, base: Registers, offset: usize) -> Registers<'p> {
    let ptx = rank.ptx;
    let counts = ptx.declare("b32", 8);
    let [own, running, byte, passed] = [(); 4].map(|()| Word::<32>::splat(ptx, 0).0);
    emit!(ptx, "and.b32 %a, %thread, 31; mad.lo.u32 %a, %a, 32, {base};");
    for (index, count) in (0..8).map(|index| (index, counts.lane(index))) {
        emit!(
            ptx,
            "ld.shared.u32 {count}, [%a+{}]; add.u32 {own}, {own}, {count};",
            offset + 4 * index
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
    emit!(ptx, "sub.u32 {running}, {running}, {own};");
    for count in (0..8).map(|index| counts.lane(index)) {
        emit!(
            ptx,
            "add.u32 {running}, {running}, {count}; setp.le.u32 %p, {running}, {rank};
             @%p add.u32 {byte}, {byte}, 1; @%p add.u32 {passed}, {passed}, {count};"
        );
    }
    add_across_warp(byte, "u32");
    add_across_warp(passed, "u32");
    emit!(ptx, "sub.u32 {rank}, {rank}, {passed};");
    byte
}
