//! Standard normal noise from Philox4x32-10 (Salmon et al., 2011) and the Box-Muller transform.
//!
//! Each draw has a key of its own. The counter is (element / 4, the sample's number in two words,
//! stream), and its four words become four consecutive elements. Noise is made in f32 whatever the
//! tensor's type, so one seed means one noise. Users rely on these bits, and a test holds their hash.

use super::formula::{Elements, Formula};
use super::log::log;
use super::polynomials::{COS_PI, SIN_PI};
use super::real::{Bits, Single};
use super::signature::{Input, Signature};

/// The counter's first word numbers a sample's groups of four.
pub const LARGEST_SAMPLE: u64 = 4 << 32;
/// The stream of x_T. A step's stream is its t, which is far smaller.
pub const STARTING_STREAM: u32 = 1 << 31;

/// The key of a seed's draw, which for draw 0 is the seed.
///
/// Each step here can be undone, so a seed's keys never repeat. The multipliers are Philox4x64's,
/// and not SplitMix's, because users make seeds with that, and two of those could cancel two draws.
#[inline(always)]
pub fn key_of_draw(seed: u64, draw: u64) -> u64 {
    let mix = |word: u64, odd: u64| (word ^ word >> 32).wrapping_mul(odd);
    let mixed = mix(mix(draw, 0xD2E7_470E_E14C_6C93), 0xCA5A_8263_9512_1157);
    seed ^ mix(mixed, 1)
}

#[inline(always)]
pub fn four_normals<R: Single>(counter: [R::Bits; 4], key: [R::Bits; 2]) -> [R; 4] {
    let words = philox::<R>(counter, key);
    let ([a, b], [c, d]) = (box_muller(words[0], words[1]), box_muller(words[2], words[3]));
    [a, b, c, d]
}

#[inline(always)]
fn philox<R: Single>(mut words: [R::Bits; 4], mut key: [R::Bits; 2]) -> [R::Bits; 4] {
    for _ in 0..10 {
        let [high_0, low_0] = R::wide_product(words[0], 0xD251_1F53);
        let [high_2, low_2] = R::wide_product(words[2], 0xCD9E_8D57);
        words = [high_2 ^ words[1] ^ key[0], low_2, high_0 ^ words[3] ^ key[1], low_0];
        key = [key[0] + low_0.constant(0x9E37_79B9), key[1] + low_0.constant(0xBB67_AE85)];
    }
    words
}

/// The uniform is never below 2^-32, so no normal exceeds 6.67 in size.
#[inline(always)]
fn box_muller<R: Single>(radial: R::Bits, angular: R::Bits) -> [R; 2] {
    const UNIT: f64 = 1.0 / (1u64 << 32) as f64;
    let count = R::from_signed(radial.shift_right(1));
    let uniform = count.mul_add(count.constant(2.0 * UNIT), count.constant(UNIT));
    let radius = (log(uniform) * -2.0).sqrt();

    // The top bit picks one half of the circle, and the others an angle in it.
    let radius = R::from_bits(radius.to_bits() ^ (angular & angular.constant(1 << 31)));
    let angle = R::from_signed(angular.shift_left(1)) * UNIT;
    let square = angle * angle;
    [radius * square.polynomial(COS_PI), radius * angle * square.polynomial(SIN_PI)]
}

/// Copies the generator's noise out.
pub struct Normal;

impl Formula for Normal {
    const NAME: &str = "normal";
    const PICOSECONDS: usize = 40;

    fn needs(_: Signature) -> &'static [Input] {
        &[Input::Noise]
    }

    #[inline(always)]
    fn apply<E: Elements>(e: &mut E) {
        e.write(0, e.read(Input::Noise));
    }
}
