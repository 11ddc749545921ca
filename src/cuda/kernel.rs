//! Writes a kernel: the frame that every pass has, and the pass inside it.

use super::ptx::{Ptx, emit};
use super::sample::Sample;
use super::variant::{
    Arguments, BLOCK, HostTimeList, Pass, Sharing, TimeSource, Variant, argument,
};
use super::{quantile, team};
use crate::math::formula::Formula;

pub fn source<K: Formula>(variant: &Variant, capability: i32) -> String {
    let ptx = Ptx::default();
    let target = if capability >= 80 { 80 } else { 70 };
    emit!(ptx, ".version 7.8\n.target sm_{target}\n.address_size 64");
    emit!(ptx, ".visible .entry {}(", variant.name());
    emit!(ptx, ".param .align 8 .b8 arguments[{}]", size_of::<Arguments>());
    if variant.times == TimeSource::Host {
        emit!(ptx, ", .param .align 8 .b8 host_times[{}]", size_of::<HostTimeList>());
    }
    emit!(ptx, ") .maxntid {BLOCK} .minnctapersm {} {{", variant.resident_blocks());
    find_sample(&ptx, variant);
    if variant.double {
        pass::<K, 64>(&ptx, variant)
    } else {
        pass::<K, 32>(&ptx, variant)
    }
    emit!(ptx, "ret;\n}}");
    ptx.finish()
}

/// Sets the named registers that the rest of the kernel uses. %a, %b, %p, %address and %wide are
/// for values in passing.
fn find_sample(ptx: &Ptx, variant: &Variant) {
    let (first, end, size) = (argument!(first), argument!(end), argument!(sample_size));
    emit!(
        ptx,
        ".reg .b32 %thread, %team, %part, %parts, %row, %t, %a, %b;
         .reg .b64 %sample, %size, %address, %wide;
         .reg .pred %live, %p;
         mov.u32 %thread, %tid.x; mov.u32 %team, %ntid.x;
         mov.u32 %part, %ctaid.x; mov.u32 %parts, %nctaid.x;
         mov.u32 %row, %ctaid.y; mov.u32 %a, %ntid.y; mov.u32 %b, %tid.y;
         mad.lo.u32 %row, %row, %a, %b;
         ld.param.u64 %address, {first}; mad.wide.u32 %sample, %row, 1, %address;
         ld.param.u64 %wide, {end}; setp.lt.u64 %live, %sample, %wide;
         ld.param.u64 %size, {size};"
    );
    if variant.sharing == Sharing::Nothing || variant.pass == Pass::Pick {
        emit!(ptx, "@!%live ret;");
    } else {
        // Shuffles and barriers need every thread, so a spare team works on an empty sample.
        emit!(
            ptx,
            "selp.u64 %sample, %sample, %address, %live; selp.u32 %row, %row, 0, %live;
             selp.u64 %size, %size, 0, %live;"
        );
    }
}

fn pass<K: Formula, const BITS: usize>(ptx: &Ptx, variant: &Variant) {
    match variant.pass {
        Pass::Total => team::total_parts::<BITS>(ptx, variant),
        Pass::Pick => quantile::pick_byte(ptx),
        Pass::Count => quantile::count_byte::<BITS>(&Sample::enter(ptx, variant)),
        Pass::Apply => {
            let mut sample = Sample::<BITS>::enter(ptx, variant);
            if variant.thresholds {
                sample.order_statistics = quantile::order_statistics(&sample);
            }
            sample.each_group(|elements| K::apply(elements));
            team::write_averages::<BITS>(variant, &sample.sums);
        }
    }
}
