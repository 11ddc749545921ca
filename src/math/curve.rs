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
}
