//! The choice of a polynomial for a gap.

/// A degree is used if it covers |v| up to here. With v normal at a standard deviation of 3, one
/// vector in 70 then has a lane that needs the general path.
pub const USUAL_V: f64 = 10.0;

/// Evaluates `$short` with `$degree` as a constant: the first of the list whose polynomial covers the
/// usual v at this `$half_gap`. If none does, evaluates `$otherwise`.
macro_rules! by_degree {
    ($degree:ident in [$($choice:literal),*] of $short_exps:expr, $half_gap:expr, $short:expr, $otherwise:expr) => {
        $(if $half_gap <= $short_exps[$choice].radius / super::degree::USUAL_V {
            let $degree = $choice;
            $short
        } else)* {
            $otherwise
        }
    };
}

pub(super) use by_degree;
