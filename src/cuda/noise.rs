//! Generates the noise of a thread's group.

use super::ptx::{GROUP, Registers, Value, Word, emit};
use super::tensors::Place;
use super::variant::argument;
use crate::math::normal::four_normals;
use crate::math::real::{Bits, Real};

/// In memory's order a group is one counter. By channel each element has its own, and uses a quarter.
pub fn generate<'p, const BITS: usize>(place: &Place<'p>, by_channel: bool) -> Value<'p, BITS> {
    let ptx = place.start.ptx;
    let word = |instruction, source: &str| Word::<32>(ptx.scalar("b32", instruction, source));
    let normals_of = |group: Word<'p, 32>| {
        let key = [0, 4].map(|bytes| word("ld.param.u32", &argument!(key + bytes)));
        let first_sample = argument!(first_sample);
        emit!(
            ptx,
            "ld.param.u64 %wide, {first_sample}; add.u64 %wide, %wide, %sample; mov.b64 {{%a, %b}}, %wide;"
        );
        let [low, high, stream] = ["%a", "%b", "%t"].map(|source| word("mov.u32", source));
        four_normals::<Value<32>>([group, low, high, stream], key)
    };

    let singles = if by_channel {
        let elements = Word::<32>(numbered_by_channel(place));
        let [a, b, c, d] = normals_of(elements.shift_right(2));
        let has_bit = |bit| {
            let masked = (elements & elements.constant(bit)).0;
            masked.apply("pred", "setp.ne.u32", &[elements.constant(0).0])
        };
        let odd = has_bit(1);
        Value::select(has_bit(2), Value::select(odd, d, c), Value::select(odd, b, a)).0
    } else {
        let group = Word::<64>(place.start).shift_right(2).0.apply("b32", "cvt.u32.u64", &[]);
        let singles = ptx.declare("b32", GROUP);
        for (lane, Value(normal)) in normals_of(Word(group)).into_iter().enumerate() {
            emit!(ptx, "mov.b32 {}, {normal};", singles.lane(lane));
        }
        singles
    };
    Value(if BITS == 64 { singles.apply("b64", "cvt.f64.f32", &[]) } else { singles })
}

/// channel * pixels + pixel, for each element of the group.
fn numbered_by_channel<'p>(place: &Place<'p>) -> Registers<'p> {
    let (ptx, numbers) = (place.start.ptx, place.start.ptx.declare("b32", GROUP));
    let channels = ptx.scalar("b32", "ld.param.u32", &argument!(run));
    let pixels = ptx.scalar("b32", "ld.param.u32", &argument!(runs_in_a_sample));
    for (lane, number) in (0..GROUP).map(|lane| (lane, numbers.lane(lane))) {
        place.locate(lane, true);
        emit!(
            ptx,
            "cvt.u32.u64 {number}, %wide; cvt.u32.u64 %a, %address; mul.lo.u32 %b, %a, {channels};
             sub.u32 {number}, {number}, %b; mad.lo.u32 {number}, {number}, {pixels}, %a;"
        );
    }
    numbers
}
