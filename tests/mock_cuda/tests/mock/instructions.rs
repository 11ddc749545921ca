//! Results that the PTX specification gives, mostly at the edges.

use super::{results, run};

#[test]
fn arithmetic_of_32_bits() {
    for (instruction, expected) in [
        ("min.s32 %a, -1, 1", -1i32 as u32),
        ("min.u32 %a, -1, 1", 1),
        ("abs.s32 %a, -5", 5),
        ("not.b32 %a, 1", !1),
        ("div.s32 %a, -7, 2", -3i32 as u32),
        ("rem.u32 %a, -1, 10", 5),
        ("mul.hi.u32 %a, -1, 4", 3),
        ("mul.hi.s32 %a, -1, 4", u32::MAX),
        ("mul.wide.s16 %a, 0xffff, 2", -2i32 as u32),
        ("shl.b32 %a, 1, 32", 0),
        ("shr.s32 %a, -8, 40", u32::MAX),
        ("sub.rn.f32 %a, 0f7f800000, 0f7f800000", 0x7fff_ffff),
        // (1 + 2^-23)^2 - (1 + 2^-22) is 2^-46, which a rounded product loses.
        ("fma.rn.f32 %a, 0f3f800001, 0f3f800001, 0fbf800002", 2f32.powi(-46).to_bits()),
        ("min.f32 %a, 0f00000000, 0f80000000", 0x8000_0000),
        ("max.f32 %a, 0f80000000, 0f00000000", 0),
        ("max.f32 %a, 0f7fc00000, 0fbf800000", 0xbf80_0000),
        ("cvt.s32.s16 %a, 0x8000", 0xffff_8000),
        ("cvt.u32.u16 %a, -1", 0xffff),
        ("cvt.rn.f32.u32 %a, 0x1000001", 16_777_216f32.to_bits()),
        ("cvt.rni.s32.f32 %a, 0f40200000", 2),
        ("cvt.rzi.u32.f32 %a, 0fbf800000", 0),
        ("cvt.rmi.f32.f32 %a, 0fbf000000", (-1f32).to_bits()),
        ("cvt.rn.bf16.f32 %a, 0f3f818000", 0x3f82),
        ("cvt.rn.f16.f32 %a, 0fffc00000", 0x7fff),
        ("st.global.u16 [%own], 0xfffe; ld.global.nc.L2::128B.s16 %a, [%own]", -2i32 as u32),
    ] {
        assert_eq!(results(1, &format!("{instruction};")), [expected], "{instruction}");
    }
}

#[test]
fn arithmetic_of_64_bits() {
    for (instruction, expected) in [
        ("mul.hi.u64 %wide, -1, -1", u64::MAX - 1),
        ("mad.wide.s32 %wide, 0xffffffff, 3, 1", -2i64 as u64),
        ("mad.wide.u32 %wide, -1, 2, 2", 1 << 33),
        ("cvt.rn.f64.s32 %wide, 0xffffffff", (-1f64).to_bits()),
        ("mov.b64 {%a, %b}, 0x100000002; mov.b64 %wide, {%b, %a}", 0x2_0000_0001),
    ] {
        let body = format!("{instruction}; st.global.u64 [%own], %wide;");
        assert_eq!(run(1, &body), Ok(vec![expected]), "{instruction}");
    }
}

#[test]
fn predicates() {
    for (instruction, expected) in [
        ("setp.ne.f32 %p, 0f7fc00000, 0f00000000", 0),
        ("setp.neu.f32 %p, 0f7fc00000, 0f00000000", 1),
        ("setp.lt.s16 %p, 0xffff, 0", 1),
        ("setp.lo.u16 %p, 0xffff, 0", 0),
        ("setp.gt.or.u32 %p, 0, 1, %q", 1),
        ("setp.ge.and.u32 %p, 1, 1, !%q", 0),
        ("not.pred %p, %q; xor.pred %p, %p, %q", 1),
    ] {
        let body = format!("setp.eq.b32 %q, 0, 0; {instruction}; selp.u32 %a, 1, 0, %p;");
        assert_eq!(results(1, &body), [expected], "{instruction}");
    }
}

#[test]
fn shuffles_keep_to_their_segments() {
    // Two segments of four lanes. A lane that is out of range gives its own value, plus 10 here.
    for (mode, operands, expected) in [
        ("bfly", "1, 0x1c1f", [1, 0, 3, 2, 5, 4, 7, 6]),
        ("up", "1, 0x1c00", [10, 0, 1, 2, 14, 4, 5, 6]),
        ("down", "2, 0x1c1f", [2, 3, 12, 13, 6, 7, 16, 17]),
        ("idx", "%b, 0x1c1f", [3, 2, 1, 0, 7, 6, 5, 4]),
    ] {
        let body = format!(
            "not.b32 %b, %thread; shfl.sync.{mode}.b32 %a|%p, %thread, {operands}, 0xff;
             @!%p add.u32 %a, %a, 10;"
        );
        assert_eq!(results(8, &body), expected, "{mode}");
    }
}

#[test]
fn a_shuffle_waits_for_its_live_members_alone() {
    let late_or_gone = "setp.eq.u32 %p, %thread, 1; setp.eq.u32 %q, %thread, 2; @%p bra late;
        @%q bra gone; back: shfl.sync.idx.b32 %a, %thread, 1, 31, 7; bra gone;
        late: bra back; gone:";
    assert_eq!(results(3, late_or_gone)[..2], [1, 1]);
    let pairs = "and.b32 %b, %thread, 2; shl.b32 %b, 3, %b;
        shfl.sync.bfly.b32 %a, %thread, 1, 31, %b;";
    assert_eq!(results(4, pairs), [1, 0, 3, 2]);
}

#[test]
fn atomics_count_every_thread_and_a_barrier_forgets_exited_ones() {
    let body = ".shared .u32 count; setp.ge.u32 %p, %thread, 40; @%p ret;
        setp.eq.u32 %p, %thread, 0; @%p st.shared.u32 [count], 0; @%p st.global.u32 [%out+4], 0;
        bar.sync 0; red.shared.add.u32 [count], 2; atom.global.add.u32 %b, [%out+4], 1;
        bar.sync 0; ld.shared.u32 %a, [count]; add.u32 %a, %a, %b;";
    let mut tickets = results(64, body)[..40].to_vec();
    tickets.sort();
    assert_eq!(tickets, Vec::from_iter(80..120));
}
