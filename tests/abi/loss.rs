//! The loss's gradients, and its accuracy where the textbook forms fail.

use crate::properties::{assert_near_reference, storage_error};
use crate::support::Schedule;
use crate::support::case::{Call, Case};
use crate::support::memory::Host;
use crate::support::process::alone;
use crate::support::random::{FULL_NAN, Random, random_case};
use lipv::*;

fn in_singles(values: Vec<f64>) -> Vec<f64> {
    values.into_iter().map(|value| f64::from(value as f32)).collect()
}

/// Each sample is one element, so one call differences them all.
#[test]
fn gradients_agree_with_finite_differences_for_every_option() {
    let (r, t) = (&mut Random::new(1), [0, 0, 0, 10, 505, 989].repeat(20));
    let x0: Vec<_> = t.iter().map(|_| r.pick(&[-1.0, 1.0, 0.2, -0.6, 0.99])).collect();
    let base = Case::new(Call::Loss, Schedule::cosine(1000).respace("100"), t.clone(), t.len(), 1)
        .with([
            ("x0", x0.clone()),
            ("noise", r.values(t.len(), 2.0)),
            ("v", r.values(t.len(), 2.0)),
            ("weights", r.values(t.len(), 2.0)),
        ]);
    for options in 0..3 * 3 * 2 * 2 * 2 {
        let mut case = base.clone();
        (case.prediction, case.variance) = (options % 3, options / 3 % 3);
        (case.data, case.objective, case.clip) =
            (1 + options / 9 % 2, options / 18 % 2, f64::from(options / 36));
        let model = match case.prediction {
            LIPV_PREDICTION_SAMPLE => x0.iter().map(|x0| x0 + r.between(-0.02, 0.02)).collect(),
            _ => r.values(t.len(), 2.0),
        };
        let case = case.with([("model", model)]);
        let results = case.run(&Host);
        assert_eq!(results.contains_key("grad_v"), case.variance == LIPV_VARIANCE_LEARNED_RANGE);

        // The hybrid objective's bound treats the mean as a constant.
        let of_mean = if case.objective == LIPV_OBJECTIVE_HYBRID { "mse" } else { "loss" };
        for (input, output, gradient) in [
            ("model", of_mean, "grad"),
            ("v", "loss", "grad_v"),
            ("x0", "loss", "grad_x0"),
            ("noise", "loss", "grad_noise"),
        ] {
            let Some(gradient) = results.get(gradient) else { continue };
            let [up, down] = [1e-7, -1e-7].map(|shift| {
                let moved = case.inputs[input].iter().map(|value| value + shift).collect();
                case.clone().with([(input, moved)]).run(&Host)[output].clone()
            });
            for (i, gradient) in gradient.iter().enumerate() {
                let expected = (up[i] - down[i]) / 2e-7 * case.inputs["weights"][i];
                let bound = 1e-6 * expected.abs() + 2e-8 * (1.0 + up[i].abs());
                assert!(
                    (gradient - expected).abs() <= bound,
                    "{input}[{i}]: {gradient} is not {expected}: {case}"
                );
            }
        }
    }
}

fn random_losses(seeds: std::ops::Range<u64>) -> impl Iterator<Item = Case> {
    let cases =
        seeds.map(|seed| random_case(seed, usize::MAX)).filter(|case| case.call == Call::Loss);
    cases.map(|case| Case { wanted: vec!["grad"], ..case })
}

#[test]
fn the_bound_adds_exactly_nothing_to_the_hybrid_gradient_of_the_mean() {
    for case in random_losses(0..300).filter(|case| case.objective == LIPV_OBJECTIVE_HYBRID) {
        let [none, heavy] =
            [0.0, 1e6].map(|weight| Case { vb_weight: Some(weight), ..case.clone() }.run(&Host));
        assert_eq!(none["grad"], heavy["grad"], "{case}");
    }
}

#[test]
fn narrow_gradients_stay_close_to_f64() {
    // At the edge of clipping a rounding decides between a gradient and none.
    for case in random_losses(300..2000).filter(|case| case.clip == 0.0 && case.size > 8) {
        let exact = case.in_dtype(LIPV_F64).run(&Host);
        for (name, values) in case.run(&Host) {
            for (values, exact) in values.chunks(case.size).zip(exact[name].chunks(case.size)) {
                let largest = exact.iter().fold(0.0, |largest, value| value.abs().max(largest));
                for (value, &exact) in values.iter().zip(exact) {
                    let overflows = case.model_dtype == LIPV_F16 && exact.abs() > 65519.0;
                    let bound = 1e-4 * largest + storage_error(case.model_dtype, exact) + 1e-30;
                    assert!(
                        overflows || (value - exact).abs() <= bound,
                        "{name}: {value} is not {exact}: {case}"
                    );
                }
            }
        }
    }
}

/// f32 and f64 results of one element to a sample, for a network that misses x0 by `misses`.
fn both_precisions(t: i64, misses: &[f64], v: Vec<f64>, data: i32) -> [Vec<[f64; 2]>; 2] {
    let count = misses.len();
    let mut case = Case::new(Call::Loss, Schedule::linear(1000), vec![t], count, 1).with([
        ("x0", vec![0.0; count]),
        ("noise", vec![0.0; count]),
        ("model", in_singles(misses.into())),
        ("v", in_singles(v)),
    ]);
    (case.prediction, case.data) = (LIPV_PREDICTION_SAMPLE, data);
    [LIPV_F32, LIPV_F64].map(|dtype| {
        let results = case.in_dtype(dtype).run(&Host);
        results["vb"].iter().zip(&results["grad_v"]).map(|(&vb, &grad)| [vb, grad]).collect()
    })
}

#[test]
fn the_kl_keeps_its_digits_at_tiny_gaps() {
    let v = Random::new(2).values(200, 3.0);
    let gap = Schedule::linear(1000).at(999).gap;
    let [single, double] = both_precisions(999, &[0.0; 200], v.clone(), LIPV_DATA_PIXELS);
    for ((single, double), v) in single.iter().zip(double).zip(in_singles(v)) {
        let u = (v + 1.0) / 2.0 * gap;
        let series = (u * u / 2.0 - u * u * u / 6.0) / 2.0 / std::f64::consts::LN_2;
        assert!((double[0] / series - 1.0).abs() < 1e-11, "{double:?} is not {series}");
        assert!(
            (0..2).all(|i| (single[i] / double[i] - 1.0).abs() < 1e-6),
            "{single:?} is not {double:?}"
        );
    }
}

#[test]
fn the_decoder_keeps_its_tails() {
    let misses: Vec<_> = (-700..=700).map(|step| f64::from(step) * 1e-4).collect();
    let [single, double] = both_precisions(0, &misses, vec![0.0; misses.len()], LIPV_DATA_PIXELS);
    let floor = -1e-12f64.log2();
    assert!(double.iter().filter(|[vb, _]| (30.0..floor - 0.01).contains(vb)).count() > 50);
    assert!((double[0][0] - floor).abs() < 1e-12 && double[0][1] == 0.0);
    for (single, double) in single.iter().zip(double) {
        assert!((single[0] / double[0] - 1.0).abs() < 1e-6, "{single:?} is not {double:?}");
    }
}

#[test]
fn a_runaway_v_overflows_to_infinity() {
    for miss in [0.0, 0.5] {
        for results in
            both_precisions(1, &[miss; 2], vec![-1e10, f32::MIN.into()], LIPV_DATA_PIXELS)
        {
            assert_eq!(results, [[f64::INFINITY, f64::NEG_INFINITY]; 2]);
        }
    }
}

#[test]
fn no_finite_v_gives_nan() {
    for (seed, mut case) in (0..2000).map(|seed| (seed, random_case(seed, usize::MAX))) {
        let r = &mut Random::new(seed);
        let largest = match case.model_dtype {
            _ if case.call != Call::Loss => continue,
            LIPV_F64 => f64::MAX,
            LIPV_F32 => f32::MAX.into(),
            LIPV_BF16 => half::bf16::MAX.to_f64(),
            _ => half::f16::MAX.to_f64(),
        };
        for v in case.inputs.get_mut("v").unwrap() {
            *v = r.pick(&[-1.0, 1.0]) * largest.powf(r.between(0.0, 1.3)).min(largest);
        }
        // Perfect predictions and weights of 0 are what meet an overflow.
        let target = case.inputs[if case.prediction == 0 { "noise" } else { "x0" }].clone();
        let model = case.inputs.get_mut("model").unwrap().iter_mut().zip(target);
        model.step_by(2).for_each(|(model, target)| *model = target);
        case.inputs.insert("weights", (0..case.batch).map(|_| r.pick(&[0.0, 1.0])).collect());
        for (name, values) in case.run(&Host) {
            assert!(!values.iter().any(|value| value.is_nan()), "{name}: {case}");
        }
    }
}

#[test]
fn a_mask_does_not_scale_runaway_terms_into_nan() {
    let start = |values: &[f64]| [values, &[0.0; 30]].concat();
    let case = Case::new(Call::Loss, Schedule::linear(1000), vec![0], 1, 32).with([
        ("model", start(&[0.0, 0.5])),
        ("v", start(&[-3e38, -1000.0])),
        ("x0", start(&[0.0; 2])),
        ("noise", start(&[0.0; 2])),
        ("mask", start(&[1.0; 2])),
    ]);
    let results = Case { data: LIPV_DATA_CONTINUOUS, ..case }.in_dtype(LIPV_F32).run(&Host);
    assert_eq!([results["loss"][0], results["vb"][0]], [f64::INFINITY; 2]);
}

#[test]
fn a_vb_weight_of_zero_leaves_the_mse() {
    let inputs = [("model", 0.1), ("v", -300.0), ("x0", 0.2), ("noise", 0.0)];
    let case = Case::new(Call::Loss, Schedule::linear(1000), vec![1], 1, 1)
        .with(inputs.map(|(name, value)| (name, vec![value])));
    let results = Case { vb_weight: Some(0.0), ..case }.in_dtype(LIPV_F32).run(&Host);
    assert_eq!([results["loss"][0], results["grad_v"][0]], [results["mse"][0], 0.0]);
    assert!(results["vb"][0].is_infinite() && (results["mse"][0] - 0.01).abs() < 1e-8);
}

#[test]
fn mse_weights_replace_the_factor_of_the_mse_alone() {
    for mut case in random_losses(0..300).map(|case| case.in_dtype(LIPV_F64)) {
        case.inputs.remove("mse_weights");
        let weighted =
            |case: &Case, name, weight| case.clone().with([(name, vec![weight; case.batch])]);
        let mse_alone = Case { objective: LIPV_OBJECTIVE_HYBRID, vb_weight: None, ..case.clone() };
        let of_mse = weighted(&mse_alone, "weights", 1.0).run(&Host);
        let [none, three] =
            [0.0, 3.0].map(|weight| weighted(&case, "mse_weights", weight).run(&Host));
        assert_eq!(three.get("grad_v"), case.run(&Host).get("grad_v"), "{case}");
        for ((three, none), of_mse) in three["grad"].iter().zip(&none["grad"]).zip(&of_mse["grad"])
        {
            let bound = 1e-14 * (none.abs() + of_mse.abs());
            assert!((three - none - 3.0 * of_mse).abs() <= bound, "{case}");
        }
    }
}

#[test]
fn pixels_that_were_not_scaled_give_nan_for_their_sample() {
    let x0 = vec![-1.0, 0.5, 0.0, 255.0, -1.3, 1.4];
    let zeros = ["noise", "model", "v"].map(|name| (name, vec![0.0; 6]));
    for t in [0, 500] {
        let case = Case::new(Call::Loss, Schedule::linear(1000), vec![t], 3, 2).with(zeros.clone());
        let case = case.with([("x0", x0.clone())]).in_dtype(LIPV_F32);
        let checked = case.run(&Host);
        let unchecked = Case { data: LIPV_DATA_UNCHECKED_PIXELS, ..case }.run(&Host);
        for (name, values) in unchecked {
            let spoiled = if values.len() == 3 { 1 } else { 3 };
            for (index, (&checked, value)) in checked[name].iter().zip(values).enumerate() {
                let is_right = if index == spoiled { checked.is_nan() } else { checked == value };
                assert!(
                    value.is_finite() && (is_right || name == "grad_x0"),
                    "{name}[{index}] at {t}"
                );
            }
        }
    }
}

#[test]
fn any_nan_reaches_the_gradient_of_an_open_ended_bin() {
    for (nan, input) in
        [f64::NAN, FULL_NAN, -FULL_NAN].into_iter().flat_map(|nan| [(nan, "model"), (nan, "v")])
    {
        let zeros = ["noise", "model", "v"].map(|name| (name, vec![0.0; 3]));
        let case = Case::new(Call::Loss, Schedule::linear(1000), vec![0], 3, 1).with(zeros);
        let mut case = case.with([("x0", vec![-1.0, 0.0, 1.0]), (input, vec![nan; 3])]);
        case.objective = LIPV_OBJECTIVE_VLB;
        for results in [LIPV_F32, LIPV_F64].map(|dtype| case.in_dtype(dtype).run(&Host)) {
            let spoiled = ["vb", "grad", "grad_v"].iter().flat_map(|name| &results[name]);
            assert!(spoiled.copied().all(f64::is_nan), "{input}: {results:?}");
        }
    }
}

#[test]
fn sums_of_millions_are_accurate_and_the_same_on_any_threads() {
    alone(|process| {
        let (r, size) = (&mut Random::new(3), 4_500_001);
        let inputs =
            ["x0", "noise", "model", "v"].map(|name| (name, in_singles(r.values(size, 1.0))));
        let mut case = Case::new(Call::Loss, Schedule::linear(1000), vec![300], 1, size)
            .with(inputs)
            .in_dtype(LIPV_F32);
        case.wanted = vec!["loss", "mse", "vb"];
        assert_near_reference(&case);
        let expected = case.run(&Host);
        process.in_every_setting(|setting| assert_eq!(case.run(&Host), expected, "{setting}"));
    });
}
