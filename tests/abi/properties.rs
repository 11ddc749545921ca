//! Random calls over every size, type, layout and option.

use crate::support::case::{Call, Case, Layout, Tensors, is_per_sample};
use crate::support::memory::{Buffer, Device, Host};
use crate::support::process::{alone, say_skipped, seeds};
use crate::support::random::{Random, add_special_values, random_case};
use crate::support::reference::reference;
use crate::support::{Schedule, assert_refused, bits};
use lipv::*;

/// What storing `value` in this type may lose.
pub fn storage_error(dtype: i32, value: f64) -> f64 {
    match dtype {
        LIPV_F16 => value.abs().max(2f64.powi(-14)) * 2f64.powi(-11),
        LIPV_BF16 => value.abs() * 2f64.powi(-8),
        _ => 0.0,
    }
}

/// A mask's sum is a factor of the gradients. In doubles, adding it up in another order shows.
pub fn allow_for_the_order_of_a_masks_sum(case: &Case, results: &mut Tensors, expected: &Tensors) {
    if case.dtype == LIPV_F64 && case.call == Call::Loss && case.inputs.contains_key("mask") {
        for (name, values) in results {
            let largest = expected[name]
                .iter()
                .filter(|value| value.is_finite())
                .fold(0.0, |largest, value| value.abs().max(largest));
            for (value, &expected) in values.iter_mut().zip(&expected[name]) {
                let terms =
                    if ["grad", "grad_v"].contains(name) { expected.abs() } else { largest };
                *value = if (*value - expected).abs() <= 1e-13 * terms { expected } else { *value };
            }
        }
    }
}

/// The bounds that docs/maths.md#accuracy states.
#[track_caller]
pub fn assert_near_reference(case: &Case) {
    let (results, expected) = (case.run(&Host), reference(case));
    for (name, values) in results.iter().filter(|(name, _)| !name.starts_with("grad")) {
        let dtype = case.dtype_of(name);
        let has_f32_noise = case.seed.is_some() && ["x_prev", "normal"].contains(name);
        // In f64 the reference is the weaker side: its 1 - alpha_bar has only 11 digits.
        let (relative, absolute) = match case.dtype {
            LIPV_F64 if !has_f32_noise => (1e-9, 1e-13),
            _ => (1e-6, 1e-13),
        };
        assert_eq!(values.len(), expected[name].len());
        for (index, (&value, expected)) in values.iter().zip(&expected[name]).enumerate() {
            let overflows =
                dtype == LIPV_F16 && expected.value.abs() > 65519.0 && value.is_infinite();
            let bound = relative * expected.size + absolute + storage_error(dtype, expected.value);
            let error = (value - expected.value).abs();
            assert!(
                overflows || error <= bound,
                "{name}[{index}] is {value}, not {expected:?}: {case}"
            );
        }
    }
}

#[track_caller]
pub fn assert_same_bits(left: &Tensors, right: &Tensors, context: impl std::fmt::Display) {
    assert!(left.keys().eq(right.keys()), "{context}");
    for (name, values) in left {
        let index = bits(values).iter().zip(bits(&right[name])).position(|(a, b)| *a != b);
        let pair = index.map(|index| (index, values[index], right[name][index]));
        assert!(
            pair.is_none() && values.len() == right[name].len(),
            "{name} differs, {pair:?}: {context}"
        );
    }
}

#[test]
fn results_agree_with_the_scalar_reference() {
    seeds(0..2500).for_each(|seed| assert_near_reference(&random_case(seed, 150)));
}

#[test]
fn every_type_holds_its_bound_at_the_highest_cosine_step() {
    for case in (3000..3300).map(|seed| random_case(seed, usize::MAX)) {
        let schedule = Schedule::cosine(4000).into();
        // That schedule has no fit.
        let variance = case.variance.min(LIPV_VARIANCE_FIXED_LARGE);
        assert_near_reference(&Case { schedule, t: vec![3999], variance, ..case });
    }
}

#[test]
fn bits_do_not_depend_on_simd_level_or_threads() {
    alone(|process| {
        let mut cases: Vec<_> = seeds(4000..4400).map(|seed| random_case(seed, 12)).collect();
        cases.iter_mut().step_by(3).for_each(|case| add_special_values(case, case.placement));
        let expected: Vec<_> = cases.iter().map(|case| case.run(&Host)).collect();
        process.in_every_setting(|setting| {
            for (case, expected) in cases.iter().zip(&expected) {
                assert_same_bits(&case.run(&Host), expected, format_args!("{setting}: {case}"));
            }
        });
    });
}

/// Guidance is one multiply-add. Here its exact result is just under a tie, which a double would hit.
#[test]
fn a_multiply_add_is_rounded_once_at_every_level() {
    alone(|process| {
        let unit = f64::from(f32::EPSILON);
        let smallest = f64::from(f32::from_bits(1));
        for (uncond, change) in
            [(1.0 + unit, unit - 1.0), (smallest * 1025.0, smallest * 8388607.0)]
        {
            // The other lanes must not be the ones that ask for care.
            let among_others = |value| [vec![value], vec![0.3; 15]].concat();
            let inputs =
                ["x", "v", "noise", "model"].map(|name| (name, among_others(uncond + change)));
            let case = Case::new(Call::Step, Schedule::linear(99), vec![5], 1, 16).with(inputs);
            let mut case = case.with([("uncond", among_others(uncond))]).in_dtype(LIPV_F32);
            case.prediction = LIPV_PREDICTION_SAMPLE;
            case.guidance_scale = (unit / 2.0 * (1.0 + unit)).copysign(change);
            let twice = case.guidance_scale.mul_add(change, uncond) as f32;
            assert_ne!(f64::from(twice), uncond);
            process.in_every_setting(|setting| {
                assert_eq!(case.run(&Host)["x0"][0], uncond, "{setting}")
            });
        }
    });
}

#[test]
fn a_simd_level_that_the_processor_lacks_is_refused() {
    let best = lipv_simd_level();
    for (level, name) in [(LIPV_SIMD_AVX2, "AVX2"), (LIPV_SIMD_AVX512, "AVX-512")] {
        if level > best {
            assert_refused(lipv_set_simd_level(level), LIPV_ERROR_UNSUPPORTED, name);
            if cfg!(target_arch = "x86_64") {
                say_skipped(&format!(
                    "this processor lacks {name}, so no test here runs that level"
                ));
            }
        }
    }
    assert_eq!(lipv_simd_level(), best);
}

#[test]
fn bits_do_not_depend_on_layout_alignment_or_aliasing() {
    for seed in seeds(5000..6500) {
        let mut case = random_case(seed, 300);
        add_special_values(&mut case, seed);
        let plain =
            Case { layout: Layout::Separate, in_place: false, placement: seed, ..case.clone() };
        let (mut results, mut expected) = (case.run(&Host), plain.run(&Host));
        if matches!(case.layout, Layout::LastInMemory(_)) && case.dtype == LIPV_F64 {
            // These averages are added in another order, so only the reference can hold them.
            results.retain(|name, _| !is_per_sample(name));
            expected.retain(|name, _| !is_per_sample(name));
            allow_for_the_order_of_a_masks_sum(&case, &mut results, &expected);
        }
        assert_same_bits(&results, &expected, &case);
    }
}

#[test]
fn shards_have_the_bits_of_the_whole_batch() {
    for case in seeds(7000..7800).map(|seed| random_case(seed, 100)).filter(|case| case.batch > 1) {
        let cut = 1 + Random::new(case.placement).below(case.batch - 1);
        let mut joined = case.shard(0..cut).run(&Host);
        for (name, values) in case.shard(cut..case.batch).run(&Host) {
            joined.get_mut(name).unwrap().extend(values);
        }
        assert_same_bits(&case.run(&Host), &joined, &case);
    }
}

#[test]
fn outputs_that_go_past_the_caches_have_the_same_bits() {
    /// Only outputs that start on a cache line are streamed.
    struct Aligned;

    impl Device for Aligned {
        fn place(&self, batch: lipv_batch) -> lipv_batch {
            batch
        }

        fn buffer(&self, bytes: &[u8], _: usize) -> Box<dyn Buffer> {
            Host.buffer(bytes, bytes.len().next_multiple_of(64) - bytes.len())
        }
    }

    alone(|process| {
        for (call, size) in [(Call::Step, 400_000), (Call::Loss, 400_000), (Call::Loss, 400_001)] {
            let r = &mut Random::new(1);
            let inputs =
                ["x", "x0", "noise", "model", "v"].map(|name| (name, r.values(4 * size, 1.0)));
            let case = Case::new(call, Schedule::linear(1000), vec![300], 4, size).with(inputs);
            let expected = Case { in_place: true, ..case.clone() }.run(&Host);
            process.in_every_setting(|setting| {
                assert_same_bits(&case.run(&Aligned), &expected, setting)
            });
            for placement in 0..4 {
                assert_same_bits(&Case { placement, ..case.clone() }.run(&Host), &expected, &case);
            }
        }
    });
}

#[test]
fn a_nan_stays_in_its_own_element() {
    for seed in seeds(8000..8800) {
        let mut case = random_case(seed, usize::MAX);
        case.inputs.remove("mask");
        let (input, outputs): (_, &[_]) = match case.call {
            Call::Step => ("model", &["x_prev", "mean", "x0"]),
            Call::Loss => ("model", &["loss", "mse", "vb", "grad"]),
            Call::Variance => ("v", &["variance", "log_variance"]),
            Call::AddNoise | Call::Prior => ("x0", &["x_t", "prior_bpd"]),
            Call::Normal => continue,
        };
        let mut spoiled = case.clone();
        let element = Random::new(seed).below(case.batch * case.size);
        spoiled.inputs.get_mut(input).unwrap()[element] = f64::NAN;
        if case.threshold.0 > 0.0 {
            // A NaN ranks as a predicted x0 of 0 would.
            (case.prediction, spoiled.prediction) =
                (LIPV_PREDICTION_SAMPLE, LIPV_PREDICTION_SAMPLE);
            for values in
                ["model", "uncond"].into_iter().filter(|name| spoiled.inputs.contains_key(name))
            {
                case.inputs.get_mut(values).unwrap()[element] = 0.0;
            }
        }
        let clean = case.run(&Host);
        for (name, mut values) in spoiled.run(&Host) {
            let own = if is_per_sample(name) { element / case.size } else { element };
            assert!(values[own].is_nan() || !outputs.contains(&name), "{name}: {case}");
            values[own] = clean[name][own];
            assert!(bits(&values) == bits(&clean[name]), "{name}: {case}");
        }
    }
}

#[test]
fn the_hosts_threads_give_the_same_bits_however_many_turn_up() {
    use std::ffi::c_void;
    type Work = unsafe extern "C" fn(*mut c_void);
    thread_local!(static CALLS: std::cell::Cell<usize> = const { std::cell::Cell::new(0) });

    unsafe extern "C" fn parallel<const OTHERS: usize>(
        work: Work,
        data: *mut c_void,
        threads: u32,
        _: u32,
    ) {
        assert_eq!(threads, 7);
        CALLS.set(CALLS.get() + 1);
        let data = data.expose_provenance();
        std::thread::scope(|scope| {
            for _ in 0..OTHERS {
                scope.spawn(|| unsafe { work(std::ptr::with_exposed_provenance_mut(data)) });
            }
        });
    }

    struct Team(lipv_parallel);

    impl Device for Team {
        fn place(&self, batch: lipv_batch) -> lipv_batch {
            lipv_batch { parallel: self.0, threads: 7, ..batch }
        }

        fn buffer(&self, bytes: &[u8], skew: usize) -> Box<dyn Buffer> {
            Host.buffer(bytes, skew)
        }
    }

    alone(|process| {
        let cases: Vec<_> = (9000..9012).map(|seed| random_case(seed, 1)).collect();
        process.set_threads(7);
        for case in &cases {
            let expected = case.run(&Host);
            for team in
                [Team(Some(parallel::<0>)), Team(Some(parallel::<1>)), Team(Some(parallel::<7>))]
            {
                assert_same_bits(&case.run(&team), &expected, case);
            }
        }
        assert!(CALLS.replace(0) > 20);
        process.set_threads(1);
        cases.iter().for_each(|case| drop(case.run(&Team(Some(parallel::<7>)))));
        assert_eq!(CALLS.get(), 0);
    });
}
