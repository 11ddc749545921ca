//! Short polynomials for exp(x) near 0, worked out at compile time.
//!
//! Each starts as Taylor's of a higher degree. Its top power is then replaced by the lower powers
//! of that Chebyshev polynomial, again and again, which spreads the error over the whole interval
//! and so nearly doubles the interval.

use super::curve::NARROW;
use super::real::Real;

pub const MOST_TERMS: usize = 10;
/// The terms after these add up to less than the last, which `economised` counts as error.
const TAYLOR_TERMS: usize = 18;

/// Within `radius` of 0, the polynomial is within its tolerance of exp(x), relatively.
#[derive(Clone, Copy)]
pub struct ShortExp {
    pub radius: f64,
    /// Lowest power first.
    pub coefficients: [f64; MOST_TERMS],
}

impl ShortExp {
    /// Whether it serves a step of this `half_gap` for |v| up to 10. With v normal at a standard
    /// deviation of 3, at most one vector in 70 then has a lane that needs the general exponential.
    #[inline(always)]
    pub fn suits(&self, half_gap: f64) -> bool {
        half_gap <= (self.radius / 10.0).min(NARROW)
    }
}

/// For each degree, the one with the widest radius at this tolerance.
pub const fn short_exps(tolerance: f64) -> [ShortExp; MOST_TERMS] {
    let mut short_exps = [ShortExp { radius: 0.0, coefficients: [1.0; MOST_TERMS] }; MOST_TERMS];
    let mut degree = 1;
    while degree < MOST_TERMS {
        // Bisects the radius to within a hundredth.
        let (mut good, mut bad) = (1e-9, 1.0);
        while bad > good * 1.01 {
            let (short_exp, error) = economised(degree, (good + bad) / 2.0);
            // 1 - radius is below the least exp(x).
            if error <= tolerance * (1.0 - short_exp.radius) {
                (short_exps[degree], good) = (short_exp, short_exp.radius);
            } else {
                bad = short_exp.radius;
            }
        }
        degree += 1;
    }
    short_exps
}

/// Those that are within one rounding.
#[inline(always)]
pub const fn exact_short_exps<R: Real>() -> &'static [ShortExp; MOST_TERMS] {
    const SINGLE: [ShortExp; MOST_TERMS] = short_exps(f32::EPSILON as f64 / 2.0);
    const DOUBLE: [ShortExp; MOST_TERMS] = short_exps(f64::EPSILON / 2.0);
    if R::DOUBLE { &DOUBLE } else { &SINGLE }
}

/// The polynomial, and a bound on its absolute error.
const fn economised(degree: usize, radius: f64) -> (ShortExp, f64) {
    // In powers of x / radius.
    let (mut terms, mut top) = ([1.0; TAYLOR_TERMS], 0);
    while top + 1 < TAYLOR_TERMS {
        top += 1;
        terms[top] = terms[top - 1] * radius / top as f64;
    }
    let mut error = terms[top];
    while top > degree {
        // Each coefficient of T_top follows from the one two powers above.
        let (mut part, mut power) = (terms[top], top);
        error += part.abs() / (1u64 << (top - 1)) as f64;
        while power >= 2 {
            part *=
                -((power * (power - 1)) as f64) / ((top - power + 2) * (top + power - 2)) as f64;
            power -= 2;
            terms[power] -= part;
        }
        top -= 1;
    }
    let (mut short_exp, mut scale, mut power) =
        (ShortExp { radius, coefficients: [0.0; _] }, 1.0, 0);
    while power <= degree {
        short_exp.coefficients[power] = terms[power] / scale;
        (scale, power) = (scale * radius, power + 1);
    }
    (short_exp, error)
}

/// Up to this |v|, a coefficient of [`InPowersOfV`] that underflows does not matter. A `middle` so
/// small that one could matter gives 0, and so leaves every element to the general exponential.
#[inline(always)]
pub fn largest_v_for(middle: f64) -> f64 {
    if middle >= 1e-20 { 256.0 } else { 0.0 }
}

/// `middle * exp(v * half_gap)` as a polynomial in v itself, for an array that has one step.
#[derive(Clone, Copy)]
pub struct InPowersOfV<const DEGREE: usize> {
    pub coefficients: [f64; MOST_TERMS],
    /// It holds where |v| is no larger.
    pub largest_v: f64,
}

impl<const DEGREE: usize> InPowersOfV<DEGREE> {
    #[inline(always)]
    pub fn new(short_exps: &[ShortExp], middle: f64, half_gap: f64) -> Self {
        let ShortExp { radius, mut coefficients } = short_exps[DEGREE];
        let mut power = middle;
        for coefficient in &mut coefficients[..=DEGREE] {
            *coefficient *= power;
            power *= half_gap;
        }
        Self { coefficients, largest_v: (radius / half_gap.abs()).min(largest_v_for(middle)) }
    }

    #[inline(always)]
    pub fn at<R: Real>(&self, v: R) -> R {
        v.polynomial(&self.coefficients[..=DEGREE])
    }
}
