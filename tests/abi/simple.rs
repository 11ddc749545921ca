//! The step and the noise from flat arrays, and the subroutines.

use crate::support::case::{Call, Case};
use crate::support::memory::Host;
use crate::support::random::Random;
use crate::support::{Schedule, assert_refused, bits, last_error, ok};
use lipv::*;
use std::ptr::{null, null_mut};

type Step<F> = unsafe extern "C" fn(
    *const F,
    *const F,
    *const F,
    *const F,
    usize,
    f64,
    f64,
    f64,
    *mut F,
) -> i32;

/// The case's step from its arrays, and from the alpha_bars of its schedule.
fn simple_step(case: &Case) -> Vec<f64> {
    fn in_type<F: Copy + Into<f64>>(case: &Case, step: Step<F>, round: fn(f64) -> F) -> Vec<f64> {
        let [epsilon, v, mut x, noise] = ["model", "v", "x", "noise"]
            .map(|name| case.inputs[name].iter().map(|&value| round(value)).collect::<Vec<_>>());
        let (at, n, in_place) = (case.schedule.at(case.t[0]), x.len(), x.as_mut_ptr());
        let (a, p) = (at.alpha_bar, at.alpha_bar_prev);
        let noise = if p == 1.0 { null() } else { noise.as_ptr() };
        ok(unsafe {
            step(epsilon.as_ptr(), v.as_ptr(), in_place, noise, n, a, p, case.clip, in_place)
        });
        x.into_iter().map(Into::into).collect()
    }
    match case.dtype {
        LIPV_F64 => in_type(case, lipv_step_f64, |value| value),
        _ => in_type(case, lipv_step_f32, |value| value as f32),
    }
}

fn random_step(schedule: Schedule, r: &mut Random) -> Case {
    let timesteps = schedule.timesteps();
    let ends_or_any = [timesteps[0], *timesteps.last().unwrap(), r.pick(&timesteps)];
    let size = r.pick(&[1, 7, 16, 33, 1000, 5000, 20_000]);
    let inputs = ["model", "v", "x", "noise"].map(|name| (name, r.values(size, 3.0)));
    let case = Case::new(Call::Step, schedule, vec![r.pick(&ends_or_any)], 1, size).with(inputs);
    Case { clip: r.pick(&[0.0, 1.0, 2.5]), ..case }.in_dtype(r.pick(&[LIPV_F32, LIPV_F64]))
}

#[test]
fn the_step_has_the_bits_of_lipv_step_where_the_scalars_are_exact() {
    for mut r in (0..100).map(Random::new) {
        let betas: Vec<_> = (0..5).map(|_| (1 + r.below(63)) as f64 / 64.0).collect();
        let case = random_step(Schedule::from_betas(&betas), &mut r);
        assert_eq!(bits(&simple_step(&case)), bits(&case.run(&Host)["x_prev"]), "{case}");
    }
}

#[test]
fn the_step_is_lipv_steps_on_real_schedules() {
    for mut r in (0..200).map(Random::new) {
        let training = r.pick(&[Schedule::linear as fn(_) -> _, Schedule::cosine])(4000);
        let case = random_step(training.respace(r.pick(&["4000", "250", "10"])), &mut r);
        // A double holds alpha_bar to 1e-16, and beta is a difference of two, as small as 1e-5.
        let precision = if case.dtype == LIPV_F64 { 1e-10 } else { 1e-6 };
        for (found, expected) in simple_step(&case).iter().zip(&case.run(&Host)["x_prev"]) {
            assert!((found - expected).abs() <= precision * (1.0 + expected.abs()), "{case}");
        }
    }
}

#[test]
fn a_step_that_goes_nowhere_leaves_x() {
    let (x, mut out) = (&0.25, 0.0);
    ok(unsafe { lipv_step_f64(x, x, x, x, 1, 0.5, 0.5, 0.0, &mut out) });
    assert_eq!(out, 0.25);
}

#[test]
fn the_noise_is_that_of_a_generator() {
    for (seed, draws, n) in [(0, 0, 1), (42, 7, 5000), (u64::MAX, 1 << 40, 33)] {
        let case = Case::new(Call::Normal, Schedule::linear(20), vec![0], 1, n);
        let expected = &Case { seed: Some(seed), draws, ..case }.run(&Host)["normal"];
        let (mut doubles, mut floats) = (vec![0.0; n], vec![0.0; n]);
        ok(unsafe { lipv_normal_f64(seed, draws, n, doubles.as_mut_ptr()) });
        ok(unsafe { lipv_normal_f32(seed, draws, n, floats.as_mut_ptr()) });
        assert!(doubles == *expected && floats.into_iter().map(f64::from).eq(doubles));
    }
}

#[test]
fn bad_steps_are_refused_and_write_nothing() {
    let mut memory = [7.0; 20];
    let start = memory.as_mut_ptr();
    let good = [0, 4, 8, 12, 16].map(|offset| start.wrapping_add(offset));
    let step = |[epsilon, v, x, noise, out]: [*mut f64; 5], n, [a, p, clip]: [f64; 3]| unsafe {
        lipv_step_f64(epsilon, v, x, noise, n, a, p, clip, out)
    };
    let usual = [0.5, 0.6, 1.0];
    for (place, name) in ["epsilon", "v", "x", "noise", "x_prev"].into_iter().enumerate() {
        let with = |pointer| std::array::from_fn(|i| if i == place { pointer } else { good[i] });
        let status = if name == "noise" { LIPV_ERROR_MISSING } else { LIPV_ERROR_NULL };
        assert_refused(step(with(null_mut()), 4, usual), status, &format!("{name} is NULL"));
        let skewed = with(good[place].wrapping_byte_add(1));
        assert_refused(step(skewed, 3, usual), LIPV_ERROR_ALIGNMENT, name);
        assert_refused(step(with(start.wrapping_add(15)), 4, usual), LIPV_ERROR_OVERLAP, name);
    }
    for (scalars, status, words) in [
        ([0.6, 0.5, 1.0], LIPV_ERROR_SWAPPED, "swapped"),
        ([1.0, 1.0, 1.0], LIPV_ERROR_RANGE, "alpha_bar_t"),
        ([f64::NAN, 0.6, 1.0], LIPV_ERROR_RANGE, "alpha_bar_t"),
        ([0.5, 1.1, 1.0], LIPV_ERROR_RANGE, "alpha_bar_prev"),
        ([0.0, 0.6, 1.0], LIPV_ERROR_ZERO_SNR, "zero SNR"),
        ([0.5, 0.6, -1.0], LIPV_ERROR_RANGE, "clip"),
        ([0.5, 0.6, f64::NAN], LIPV_ERROR_RANGE, "clip"),
    ] {
        assert_refused(step(good, 4, scalars), status, words);
    }
    assert_refused(step(good, -4isize as usize, usual), LIPV_ERROR_TOO_LARGE, "n is -4");
    let x = start.cast();
    let too_weak = unsafe { lipv_step_f32(x, x, x, x, 4, 1e-70, 0.5, 0.0, x) };
    assert_refused(too_weak, LIPV_ERROR_ZERO_SNR, "zero SNR");
    assert_refused(unsafe { lipv_normal_f64(1, 2, 4, null_mut()) }, LIPV_ERROR_NULL, "out");
    ok(step([null_mut(); 5], 0, usual));
    assert_eq!(memory, [7.0; 20]);
}

/// Calls each subroutine of one precision on this many of 3 elements, and then its function on all.
macro_rules! both_ways {
    ($n:expr; $($subroutine:ident $function:ident ($($array:ident),*; $($early:expr),*; $($late:expr),*))*) => {[$({
        let (mut found, mut expected, mut info) = ([7.0; 3], [7.0; 3], -1);
        unsafe {
            $subroutine($($array.as_ptr(),)* $(&$early,)* $n, $(&$late,)* found.as_mut_ptr(), &mut info);
            ok($function($($array.as_ptr(),)* $($early as u64,)* 3, $($late,)* expected.as_mut_ptr()));
        }
        (info, found.map(f64::from), expected.map(f64::from))
    }),*]};
}

fn every_subroutine(n: *const i32) -> [(lipv_status, [f64; 3], [f64; 3]); 7] {
    let [a, b, c, d] = [0.3, -0.7, 1.1, 0.9].map(|size| [size, 2.0 * size, -size]);
    let [e, f, g, h] = [a, b, c, d].map(|values| values.map(|value| value as f32));
    both_ways! { n;
        lipv_dround_ lipv_learned_variance (a; ; 0.2, 0.72, 0.9)
        lipv_dvar_ lipv_variance_f64 (a; ; 0.2, 0.72, 0.9)
        lipv_svar_ lipv_variance_f32 (e; ; 0.2, 0.72, 0.9)
        lipv_dstep_ lipv_step_f64 (a, b, c, d; ; 0.72, 0.9, 1.5)
        lipv_sstep_ lipv_step_f32 (e, f, g, h; ; 0.72, 0.9, 1.5)
        lipv_drandn_ lipv_normal_f64 (; -42i32, 7i32;)
        lipv_srandn_ lipv_normal_f32 (; 42i32, 7i32;)
    }
}

#[test]
fn each_subroutine_is_its_function() {
    for (info, found, expected) in every_subroutine(&3) {
        assert_eq!((info, found), (LIPV_OK, expected));
    }
}

#[test]
fn a_subroutine_puts_its_refusal_in_info() {
    for (n, status, words) in
        [(&-3 as _, LIPV_ERROR_RANGE, "N is -3"), (null(), LIPV_ERROR_NULL, "N is NULL")]
    {
        for (info, found, _) in every_subroutine(n) {
            assert_refused(info, status, words);
            assert_eq!(found, [7.0; 3]);
        }
    }
    let (x, mut out, mut info) = (&1.0, 7.0, 0);
    unsafe { lipv_dstep_(x, x, x, x, &1, &0.9, &0.72, x, &mut out, &mut info) };
    assert_refused(info, LIPV_ERROR_SWAPPED, "swapped");
    unsafe { lipv_dstep_(x, x, x, x, &1, &0.72, &0.9, null(), &mut out, &mut info) };
    assert_refused(info, LIPV_ERROR_NULL, "CLIP");
    let real = &f64::from_bits(1f32.to_bits().into());
    unsafe { lipv_dstep_(x, x, x, x, &1, &0.72, &0.9, real, &mut out, &mut info) };
    assert_refused(info, LIPV_ERROR_RANGE, "CLIP looks like a REAL");
    unsafe { lipv_dvar_(x, &1, real, &0.72, &0.9, &mut out, &mut info) };
    assert_refused(info, LIPV_ERROR_RANGE, "BETA looks like a REAL");
    unsafe { lipv_drandn_(&1, &1, &1, &mut out, null_mut()) };
    assert_eq!((out, &*last_error()), (7.0, "INFO is NULL"));
}
