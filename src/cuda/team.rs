//! Sums over a sample's threads. They add up in a fixed order, so they repeat exactly.

use super::ptx::{Ptx, Registers, Value, emit};
use super::variant::{BLOCK, Sharing, Variant, WARP, argument};
use crate::math::signature::AVERAGES;

/// Leaves the total of each `width` neighbouring lanes in all of them. `kind` is "f64" or "u32".
pub fn add_across_lanes(value: Registers, kind: &str, width: &str) {
    let ptx = value.ptx;
    for distance in [16, 8, 4, 2, 1] {
        let swap = |register| {
            emit!(ptx, "shfl.sync.bfly.b32 {register}, {register}, {distance}, 31, 0xffffffff;")
        };
        emit!(ptx, "setp.gt.u32 %p, {width}, {distance};");
        if kind == "f64" {
            emit!(ptx, "mov.b64 {{%a, %b}}, {value};");
            ["%a", "%b"].into_iter().for_each(swap);
            emit!(ptx, "mov.b64 %wide, {{%a, %b}}; @%p add.rn.f64 {value}, {value}, %wide;");
        } else {
            emit!(ptx, "mov.b32 %a, {value};");
            swap("%a");
            emit!(ptx, "@%p add.u32 {value}, {value}, %a;");
        }
    }
}

/// Leaves the team's total in each of its threads.
pub fn add_across_team(variant: &Variant, value: Registers, kind: &str) {
    let ptx = value.ptx;
    add_across_lanes(value, kind, "%team");
    if variant.sharing == Sharing::Shuffles {
        return;
    }
    // Each warp posts its total. Then each lane takes one of its team's, and they add up again.
    let slots = ptx.label();
    emit!(ptx, ".shared .align 8 .b8 {slots}[{}];", BLOCK / WARP * 8);
    let (first, warps) =
        (ptx.scalar("b32", "mov.u32", &slots), ptx.scalar("b32", "shr.u32", "%team, 5"));
    emit!(
        ptx,
        "mov.u32 %a, %tid.y; mul.lo.u32 %a, %a, {warps}; mad.lo.u32 {first}, %a, 8, {first};
         shr.u32 %a, %thread, 5; mad.lo.u32 %a, %a, 8, {first};
         and.b32 %b, %thread, 31; setp.eq.u32 %p, %b, 0; @%p st.shared.{kind} [%a], {value};
         barrier.sync 0;
         sub.u32 %a, {warps}, 1; and.b32 %a, %a, %thread; mad.lo.u32 %a, %a, 8, {first};
         ld.shared.{kind} {value}, [%a];
         barrier.sync 0;"
    );
    add_across_lanes(value, kind, &warps.lane(0));
}

/// Adds up each thread's `sums`. The result is the sample's averages, or else its part's sums.
pub fn write_averages<const BITS: usize>(variant: &Variant, sums: &[Registers]) {
    for (average, sum) in variant.signature.averages.iter().map(|average| (average, sums[average]))
    {
        let ptx = sum.ptx;
        add_across_team(variant, sum, "f64");
        let (result, bits) = if variant.sharing == Sharing::Scratch {
            point_at_part(ptx, average, "%part");
            (sum, 64)
        } else {
            emit!(
                ptx,
                "cvt.rn.f64.u64 %wide, %size; div.rn.f64 %wide, 0d3FF0000000000000, %wide;
                 mul.rn.f64 {sum}, {sum}, %wide;
                 ld.param.u64 %address, {}; mad.lo.u64 %address, %sample, {}, %address;",
                argument!(averages + 8 * average),
                BITS / 8
            );
            (if BITS == 64 { sum } else { sum.apply("b32", "cvt.rn.f32.f64", &[]) }, BITS)
        };
        emit!(
            ptx,
            "setp.eq.and.u32 %p, %thread, 0, %live; @%p st.global.b{bits} [%address], {result};"
        );
    }
}

/// The pass that adds up the sums of a sample's parts.
pub fn total_parts<const BITS: usize>(ptx: &Ptx, variant: &Variant) {
    let sums = [(); AVERAGES].map(|()| Value::<64>::splat(ptx, 0.0).0);
    let (again, done) = (ptx.label(), ptx.label());
    let part = ptx.scalar("b32", "mov.u32", "%thread");
    emit!(
        ptx,
        "{again}: ld.param.u32 %a, {}; setp.ge.u32 %p, {part}, %a; @%p bra {done};",
        argument!(parts)
    );
    for average in variant.signature.averages.iter() {
        point_at_part(ptx, average, &part.lane(0));
        emit!(ptx, "ld.global.f64 %wide, [%address]; add.rn.f64 {0}, {0}, %wide;", sums[average]);
    }
    emit!(ptx, "add.u32 {part}, {part}, %team; bra {again};\n{done}:");
    write_averages::<BITS>(variant, &sums);
}

/// The scratch is doubles, [sample][average][part].
fn point_at_part(ptx: &Ptx, average: usize, part: &str) {
    let (parts, scratch) = (argument!(parts), argument!(scratch));
    emit!(
        ptx,
        "ld.param.u32 %a, {parts}; cvt.u64.u32 %address, %a;
         mad.lo.u64 %wide, %sample, {AVERAGES}, {average}; mul.lo.u64 %wide, %wide, %address;
         mad.wide.u32 %wide, {part}, 1, %wide;
         ld.param.u64 %address, {scratch}; mad.lo.u64 %address, %wide, 8, %address;"
    );
}
