//! A broken kernel for each kind of fault.

use super::{module, results, run};
use cuda::memory::GARBAGE;
use cuda::ptx::{Launch, parse};

/// Two warps run `before` and then `culprit`, which the message must name.
#[track_caller]
fn assert_fault(before: &str, culprit: &str, cause: &str) {
    let message = run(64, &format!("{before} {culprit};")).unwrap_err();
    assert!(message.contains(&format!("`{culprit}`")) && message.contains(cause), "{message}");
}

/// Each thread stores its number in its slot, at `%b`.
const FILL_SLOTS: &str = ".shared .align 4 .b8 slots[256];
    mov.u32 %b, slots; mad.lo.u32 %b, %thread, 4, %b; st.shared.u32 [%b], %thread;";

#[test]
fn unknown_instructions_and_modifiers() {
    for culprit in [
        "sin.approx.f32 %a, %a",
        "add.f32 %a, %a, %a",
        "add.rn.ftz.f32 %a, %a, %a",
        "add.sat.s32 %a, %a, %a",
        "mov.b24 %a, 0",
        "ld.global.quickly.u32 %a, [%own]",
        "red.global.xor.b32 [%own], 1",
        "barrier.cluster.arrive",
    ] {
        assert_fault("", culprit, "unknown");
    }
    assert_fault("", "add.u32 %a, %a", "3 operands");
    assert_fault("", "mov.u32 %nothing, 0", "undeclared");
    assert!(run(1, "bra nowhere;").unwrap_err().contains("no label is named nowhere"));
}

#[test]
fn misaligned_accesses() {
    assert_fault("", "ld.global.u32 %a, [%own+2]", "misaligned");
    assert_fault("", "st.global.v4.b32 [%own], {%a, %a, %a, %a}", "misaligned: thread 1,");
    assert_fault(FILL_SLOTS, "ld.shared.u64 %wide, [slots]", "misaligned");
    assert_fault("", "ld.param.u32 %a, [out+2]", "misaligned");
}

#[test]
fn accesses_just_out_of_bounds() {
    assert_fault("", "st.global.u8 [%own+8], %a", "out of bounds: thread 63,");
    assert_fault("", "ld.global.u8 %a, [%own+-1]", "out of bounds: thread 0,");
    assert_fault(FILL_SLOTS, "ld.shared.u32 %a, [slots+256]", "out of bounds");
    assert_fault("mov.u64 %wide, out;", "ld.param.u8 %a, [%wide+8]", "out of bounds");
    let straddling = ".shared .align 8 .b8 odd[12]; ld.shared.u64 %wide, [odd+8];";
    assert!(run(1, straddling).unwrap_err().contains("out of bounds"));
}

#[test]
fn a_missing_barrier() {
    let load = "ld.shared.u32 %a, [slots+252]";
    assert_eq!(results(64, &format!("{FILL_SLOTS} bar.sync 0; {load};")), [63; 64]);
    assert!(run(64, &format!("{FILL_SLOTS} {load};")).unwrap_err().contains("hazard"));
    let settled = format!("{FILL_SLOTS} barrier.sync 0;");
    assert_fault(&format!("{settled} {load};"), "st.shared.u32 [%b], 0", "hazard");
    assert_fault(&settled, "st.shared.u32 [slots], %thread", "hazard");
    assert_fault(FILL_SLOTS, "red.shared.add.u32 [slots], 1", "hazard");
}

#[test]
fn deadlocks() {
    let half_waits = "setp.lt.u32 %p, %laneid, 16; @%p barrier.sync 0;";
    assert_fault(half_waits, "shfl.sync.bfly.b32 %a, %a, 1, 31, 0xffffffff", "deadlock");
    assert_fault("setp.lt.u32 %p, %thread, 32; @%p bar.sync 0;", "@!%p bar.sync 1", "deadlock");
    assert_fault(half_waits, "@!%p bar.sync 0", "part of a warp");
    assert_fault(
        "",
        "shfl.sync.idx.b32 %a, %a, 0, 31, 0xffff",
        "lane 16 is not in its member mask",
    );
    assert_fault("again:", "bra again", "endless loop");
}

#[test]
fn launches_over_the_limits() {
    assert!(run(65, "").unwrap_err().contains(".maxntid 64"));
    let kernel = parse(&module(""), None).unwrap().remove(0);
    let check = |grid| Launch { grid, block: [32, 2, 1], parameters: Vec::new() }.check(&kernel);
    assert_eq!(check([i32::MAX as u32, 65535, 1]), Ok(()));
    for grid in [[1 << 31, 1, 1], [1, 65536, 1], [0, 1, 1]] {
        assert!(check(grid).unwrap_err().contains("outside the limits"));
    }
}

#[test]
fn what_was_never_written_is_garbage() {
    for body in [
        "",
        "ld.global.u32 %a, [%own];",
        ".shared .u32 slot; ld.shared.u32 %a, [slot];",
        "setp.eq.u32 %p, 0, 1; @%p mov.u32 %a, 0;",
        "bra over; mov.u32 %a, 0; over:",
        "shfl.sync.idx.b32 %a, %thread, 2, 31, 3;",
    ] {
        assert_eq!(results(2, body), [GARBAGE as u32; 2], "{body}");
    }
}

#[test]
fn a_deleted_statement_is_not_decoded() {
    let text = module("bra kept; kept: broken.u32 %a;");
    assert!(parse(&text, None).is_err());
    assert!(parse(&text, Some("broken")).is_ok());
}
