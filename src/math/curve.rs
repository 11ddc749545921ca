//! The numbers that fix the variance at one step, worked out without cancellation.

use super::real::Real;

/// Sigma as a function of v, at one step.
#[derive(Clone, Copy)]
pub struct Curve<T> {
    pub half_gap: T,
    /// Sigma at v = 0.
    pub middle: T,
    /// `middle` again as mantissa * 2^exponent, which cannot underflow.
    pub mantissa: T,
    pub exponent: T,
}

/// A sum of two doubles, kept without rounding.
#[derive(Clone, Copy)]
pub struct ExactSum {
    high: f64,
    low: f64,
}

impl ExactSum {
    /// Needs |larger| >= |smaller|.
    #[inline(always)]
    pub fn new(larger: f64, smaller: f64) -> Self {
        let high = larger + smaller;
        Self { high, low: (larger - high) + smaller }
    }
}

impl Curve<f64> {
    /// The curve from beta_tilde = beta * above / below to beta.
    ///
    /// Gap falls to 1e-6 and less, so it would drown in the quotient's rounding error. That error
    /// is recovered and put back.
    #[inline(always)]
    pub fn new(beta: f64, above: ExactSum, below: ExactSum) -> Self {
        let ratio = above.high / below.high;
        let residue = (-ratio).mul_add(below.high, above.high);
        let half_error = (residue + (-ratio).mul_add(below.low, above.low)) / above.high * 0.5;

        // Lifted, so that a subnormal beta keeps its digits.
        const LIFT: u64 = 200;
        let lift = f64::from_bits((1023 + LIFT) << 52);
        let (lifted, root) = (beta * lift, ratio.sqrt());
        let middle = lifted.mul_add(root, lifted * root * half_error);
        Self {
            half_gap: ratio.ln().mul_add(-0.5, -half_error),
            middle: middle / lift,
            mantissa: f64::from_bits(middle.to_bits() & ((1 << 52) - 1) | 1f64.to_bits()),
            exponent: f64::from((middle.to_bits() >> 52) as i32 - 1023 - LIFT as i32),
        }
    }

    #[inline(always)]
    pub fn in_lanes_like<R: Real>(&self, lanes: R) -> Curve<R> {
        Curve {
            half_gap: lanes.constant(self.half_gap),
            middle: lanes.constant(self.middle),
            mantissa: lanes.constant(self.mantissa),
            exponent: lanes.constant(self.exponent),
        }
    }
}

/// Up to here, the terms that [`Scalars::narrow_curve`] leaves out are below 2^-57.
pub const NARROW: f64 = 0.022;

/// The three numbers that define any step but the lowest of its chain.
#[derive(Clone, Copy)]
pub struct Scalars {
    pub beta_t: f64,
    pub alpha_bar_t: f64,
    pub alpha_bar_prev: f64,
}

impl Scalars {
    #[inline(always)]
    pub fn curve(&self) -> Curve<f64> {
        let above = ExactSum::new(1.0, -self.alpha_bar_prev);
        Curve::new(self.beta_t, above, ExactSum::new(1.0, -self.alpha_bar_t))
    }

    /// The curve's `half_gap` and `middle` with no logarithm or root, which would be half the time of
    /// a small call. They are right only if this `half_gap` is at most [`NARROW`].
    ///
    /// With s = tanh(gap / 2), they are atanh(s) and beta (1 - s) / sqrt(1 - s^2).
    #[inline(always)]
    pub fn narrow_curve(&self) -> [f64; 2] {
        let Self { beta_t, alpha_bar_t: a, alpha_bar_prev: p } = *self;
        let s = (p - a) / ((1.0 - a) + (1.0 - p));
        let square = s * s;
        let past_one = |[c1, c2, c3, c4]: [f64; 4]| {
            square * (square * square).mul_add(square.mul_add(c4, c3), square.mul_add(c2, c1))
        };
        let atanh = past_one([1.0 / 3.0, 1.0 / 5.0, 1.0 / 7.0, 1.0 / 9.0]);
        let root = past_one([1.0 / 2.0, 3.0 / 8.0, 5.0 / 16.0, 35.0 / 128.0]);
        [s.mul_add(atanh, s), beta_t.mul_add(root.mul_add(1.0 - s, -s), beta_t)]
    }
}
