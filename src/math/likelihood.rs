//! The likelihood of an 8-bit pixel under a Gaussian, as published bits per dimension use it.
//!
//! The Gaussian's CDF is taken as (1 + tanh(sqrt(2 / pi) (z + 0.044715 z^3))) / 2 = sigmoid(w(z)).
//! Subtracting two such values loses the tails, so the bin's probability is taken as a product:
//!
//! ```text
//! sigmoid(top) - sigmoid(bottom) = sigmoid(top) * sigmoid(-bottom) * (1 - exp(bottom - top))
//! ```

use super::exp::{exp_and_remainders, scaled_exp_in_range};
use super::log::log;
use super::real::Real;

/// The largest |x0| that counts as a pixel. It allows for bicubic resizing, which can reach 1.89.
pub const LIPV_LARGEST_PIXEL: i32 = 2;

/// w(z) = LINEAR z + CUBIC z^3, with LINEAR = 2 sqrt(2 / pi).
const LINEAR: f64 = 1.5957691216057308;
const CUBIC: f64 = 0.044715 * LINEAR;
/// The 256 values lie 2 / 255 apart.
const HALF_BIN: f64 = 1.0 / 255.0;
/// Beyond this x0, the bin is open-ended. This and the floor are as in OpenAI's code.
const EDGE: f64 = 0.999;
/// The least probability.
const FLOOR: f64 = 1e-12;
/// w(9.5) = 76. Further out a sigmoid is 1, or is below the floor, in either precision.
const LARGEST_Z: f64 = 9.5;
const LARGEST_W: f64 = 76.0;

/// -log(probability of x0's bin), and its derivatives by `error` and by log(Sigma).
#[inline(always)]
pub fn pixel_nats<R: Real>(x0: R, error: R, inverse_deviation: R) -> [R; 3] {
    let (zero, one) = (x0.constant(0.0), x0.constant(1.0));
    let scale = inverse_deviation.at_most(x0.constant(R::LARGEST));
    let top = ((-error + HALF_BIN) * scale).within(x0.constant(LARGEST_Z));
    let bottom = ((-error - HALF_BIN) * scale).within(x0.constant(LARGEST_Z));
    let (open_above, open_below) = (x0.constant(EDGE).lt(x0), x0.lt(x0.constant(-EDGE)));

    // Each factor, with the derivatives of its logarithm by a shift of z and by a stretch of z.
    let [below_top, top_shift] = sigmoid_factor(top, open_above);
    let [above_bottom, bottom_shift] = sigmoid_factor(-bottom, open_below);

    let width = (scale * (2.0 * HALF_BIN)).at_most(x0.constant(2.0 * LARGEST_Z));
    let cubic = top.mul_add(top + bottom, bottom * bottom) * CUBIC;
    let span = (width * (cubic + LINEAR)).at_most(x0.constant(LARGEST_W));
    let [outside, minus_inside, _] = exp_and_remainders(-span);
    let open = x0.constant(EDGE).lt(x0.abs());
    let inside = R::select(open, one, -minus_inside);
    let odds = R::select(open, zero, width * outside / inside);

    let by_shift = odds.mul_add((top + bottom) * (3.0 * CUBIC), top_shift - bottom_shift);
    let by_stretch = odds.mul_add(cubic * 3.0 + LINEAR, top_shift * top - bottom_shift * bottom);

    // The exponential and the logarithm work on bits, and would turn a NaN into a number.
    let any_nan = top * 0.0;
    let probability = (below_top * above_bottom).mul_add(inside, any_nan);
    let floored = probability.lt(x0.constant(FLOOR));
    let nats = any_nan - log(probability.at_least(x0.constant(FLOOR)));
    [nats, R::select(floored, zero, by_shift * scale), R::select(floored, zero, by_stretch * 0.5)]
}

/// sigmoid(w(z)) and the derivative of its logarithm by z; 1 and 0 where that side is `open`.
#[inline(always)]
fn sigmoid_factor<R: Real>(z: R, open: R::Mask) -> [R; 2] {
    let cubic = z * z * CUBIC;
    let (zero, one) = (z.constant(0.0), z.constant(1.0));
    let odds_against = R::select(open, zero, scaled_exp_in_range(-z * (cubic + LINEAR), one, zero));
    let sigmoid = one / (odds_against + 1.0);
    [sigmoid, odds_against * sigmoid * (cubic * 3.0 + LINEAR)]
}
