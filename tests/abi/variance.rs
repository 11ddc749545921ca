//! The three calls that take scalars. tests/c/accuracy.c holds their ULP bound.

use crate::support::memory::{Buffer, Guarded, decode, element_size, encode};
use crate::support::process::alone;
use crate::support::random::Random;
use crate::support::{assert_refused, bits, ok};
use lipv::*;
use std::ffi::c_void;
use std::ptr::null_mut;

type Scalars = [f64; 3];
type Function = unsafe fn(*mut c_void, usize, Scalars, *mut c_void) -> lipv_status;

const CALLS: [(Function, i32); 3] = [
    (
        |v, n, [b, a, p], out| unsafe { lipv_learned_variance(v.cast(), n, b, a, p, out.cast()) },
        LIPV_F64,
    ),
    (
        |v, n, [b, a, p], out| unsafe { lipv_variance_f64(v.cast(), n, b, a, p, out.cast()) },
        LIPV_F64,
    ),
    (
        |v, n, [b, a, p], out| unsafe { lipv_variance_f32(v.cast(), n, b, a, p, out.cast()) },
        LIPV_F32,
    ),
];
const USUAL: Scalars = [0.02, 0.5, 0.51];

fn run(
    (function, dtype): (Function, i32),
    v: &[f64],
    step: Scalars,
    skews: [usize; 2],
    in_place: bool,
) -> Vec<f64> {
    let [input, output] =
        skews.map(|skew| Guarded::new(&encode(v, dtype), skew * element_size(dtype)));
    let output = if in_place { &input } else { &output };
    ok(unsafe { function(input.pointer(), v.len(), step, output.pointer()) });
    decode(&output.read(), dtype)
}

pub fn rounded(v: &[f64], step: Scalars) -> Vec<f64> {
    run(CALLS[0], v, step, [0, 0], false)
}

/// Gaps from 1e-7 to 10, so that every degree of polynomial has its turn.
fn step_with_gap(index: usize, count: usize) -> Scalars {
    let gap = 1e-7 * 1e8f64.powf(index as f64 / (count - 1) as f64);
    [0.02, 0.25, 1.0 - 0.75 * (-gap).exp()]
}

/// The Python tests compare with CPython itself. This runs wherever Rust does.
#[test]
fn rounding_follows_the_definition() {
    #[cfg(all(windows, target_env = "gnu"))]
    // SAFETY: this only gives the x87 unit the precision that MinGW's `exp` and `log` need.
    unsafe {
        std::arch::asm!("fninit")
    };
    let r = &mut Random::new(1);
    for [beta, a, p] in (0..100).map(|index| step_with_gap(index, 100)) {
        let (high, low) = (beta.ln(), ((1.0 - p) / (1.0 - a) * beta).ln());
        let exact = |v: f64| ((v + 1.0) / 2.0 * high + (1.0 - (v + 1.0) / 2.0) * low).exp();
        let mut v = r.values(2000, 12.0);
        for v in &mut v[1000..] {
            let boundary = ((exact(*v) * 1e6).floor() + 0.5) / 1e6;
            *v = (2.0 * boundary.ln() - high - low) / (high - low)
                + r.between(-1e-9, 1e-9).powi(3) * 1e18;
        }
        let expected: Vec<f64> =
            v.iter().map(|&v| format!("{:.6}", exact(v)).parse().unwrap()).collect();
        assert_eq!(rounded(&v, [beta, a, p]), expected);
    }
}

#[test]
fn bits_depend_on_the_value_alone() {
    alone(|process| {
        let r = &mut Random::new(2);
        let mut v = r.values(210, 4.0);
        let special = [
            f64::NAN,
            f64::INFINITY,
            f64::NEG_INFINITY,
            1e30,
            -1e30,
            1e-40,
            -0.0,
            300.0,
            -17.0,
            1e5,
        ];
        special.iter().enumerate().for_each(|(index, &value)| v[20 * index + 9] = value);
        for (call, step) in
            CALLS.iter().flat_map(|&call| (0..20).map(move |i| (call, step_with_gap(i, 20))))
        {
            let singly: Vec<_> =
                v.iter().map(|&v| run(call, &[v], step, [0, 0], false)[0]).collect();
            process.in_every_setting(|setting| {
                for length in (0..36).chain([63, 64, 65]).chain(127..146).chain([190]) {
                    let part = r.below(20)..;
                    let (v, expected) = (&v[part.clone()][..length], &singly[part][..length]);
                    let results = run(
                        call,
                        v,
                        step,
                        [r.below(17) * r.below(2), r.below(17) * r.below(2)],
                        r.one_in(3),
                    );
                    assert_eq!(bits(&results), bits(expected), "{setting}, {step:?}, {length}");
                }
            });
        }
    });
}

#[test]
fn threads_and_streaming_stores_give_the_same_bits() {
    alone(|process| {
        let pattern = Random::new(3).values(1009, 15.0);
        for (call, length) in CALLS.into_iter().zip([2_200_003, 2_200_003, 4_300_001]) {
            let repeat =
                |values: Vec<f64>| values.into_iter().cycle().take(length).collect::<Vec<_>>();
            let (v, expected) =
                (repeat(pattern.clone()), repeat(run(call, &pattern, USUAL, [0, 0], false)));
            process.in_every_setting(|setting| {
                assert!(run(call, &v, USUAL, [1, 3], false) == expected, "{setting}");
                assert!(
                    run(call, &v[..900_001], USUAL, [0, 0], true) == expected[..900_001],
                    "{setting}"
                );
            });
        }
    });
}

#[test]
fn array_values_follow_ieee() {
    for call in CALLS {
        let results = run(call, &[1.0, f64::NAN, 1e6, -1e6, 1.0], USUAL, [0, 0], false);
        assert!(results[1].is_nan() && (results[0] - 0.02).abs() < 1e-8);
        assert_eq!(results[2..], [f64::INFINITY, 0.0, results[0]]);
    }
}

#[test]
fn bad_scalars_are_named_and_nothing_is_written() {
    let nan = f64::NAN;
    for (step, status, words) in [
        ([0.0, 0.5, 0.6], LIPV_ERROR_RANGE, "beta_t is 0.0"),
        ([-0.1, 0.5, 0.6], LIPV_ERROR_RANGE, "beta_t is -0.1"),
        ([1.5, 0.5, 0.6], LIPV_ERROR_RANGE, "beta_t is 1.5"),
        ([nan, 0.5, 0.6], LIPV_ERROR_RANGE, "beta_t is NaN"),
        ([0.1, -1e-9, 0.6], LIPV_ERROR_RANGE, "alpha_bar_t is -1e-9"),
        ([0.1, 1.0, 1.0], LIPV_ERROR_RANGE, "alpha_bar_t is 1.0"),
        ([0.1, nan, 0.6], LIPV_ERROR_RANGE, "alpha_bar_t is NaN"),
        ([0.1, 0.0, 0.0], LIPV_ERROR_RANGE, "alpha_bar_prev is 0.0"),
        ([0.1, 0.5, f64::INFINITY], LIPV_ERROR_RANGE, "alpha_bar_prev is inf"),
        ([0.1, 0.5, nan], LIPV_ERROR_RANGE, "alpha_bar_prev is NaN"),
        ([0.1, 0.6, 0.5], LIPV_ERROR_SWAPPED, "swapped"),
        ([0.1, 0.9, 1.0], LIPV_ERROR_FIRST_STEP, "lipv_variance_at"),
    ] {
        for (function, _) in CALLS {
            let buffer = Guarded::new(&[7; 64], 0);
            assert_refused(
                unsafe { function(buffer.pointer(), 8, step, buffer.pointer()) },
                status,
                words,
            );
            assert_eq!(buffer.read(), [7; 64]);
        }
    }
}

#[test]
fn scalars_need_not_agree_with_each_other() {
    assert_eq!(rounded(&[-1.0, 1.0], [0.5, 0.2, 0.6]), [0.25, 0.5]);
}

#[test]
fn bad_buffers_are_refused() {
    for (function, dtype) in CALLS {
        let buffer = Guarded::new(&[7; 256], 0);
        let at = |bytes: usize| buffer.pointer().wrapping_add(bytes);
        let call = |v, n, out| unsafe { function(v, n, USUAL, out) };
        let size = element_size(dtype);
        ok(call(null_mut(), 0, null_mut()));
        assert_refused(call(null_mut(), 1, at(0)), LIPV_ERROR_NULL, "v is NULL");
        assert_refused(call(at(0), 1, null_mut()), LIPV_ERROR_NULL, "out is NULL");
        assert_refused(call(at(0), 8, at(7 * size)), LIPV_ERROR_OVERLAP, "out partly overlaps v");
        assert_refused(call(at(size), 8, at(0)), LIPV_ERROR_OVERLAP, "overlaps");
        assert_refused(call(at(1), 2, at(128)), LIPV_ERROR_ALIGNMENT, "v is at");
        assert_refused(call(at(0), usize::MAX / 2, at(0)), LIPV_ERROR_TOO_LARGE, "overflows");
        assert_eq!(buffer.read(), [7; 256]);
        ok(call(at(0), 8, at(8 * size)));
    }
}
