//! Random calls over every size, type, layout and option.

use crate::support::case::{Call, Case, Layout, Tensors, is_per_sample};
use crate::support::memory::{Buffer, Device, Host};
use crate::support::random::{Random, add_special_values, random_case};
use crate::support::reference::reference;
use crate::support::{Schedule, bits, in_every_setting};
use lipv::*;

/// What storing `value` in this type may lose.
pub fn storage_error(dtype: i32, value: f64) -> f64 {
    match dtype {
        LIPV_F16 => value.abs().max(2f64.powi(-14)) * 2f64.powi(-11),
        LIPV_BF16 => value.abs() * 2f64.powi(-8),
        _ => 0.0,
    }
}

/// The bounds that docs/accuracy.md states.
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
    (0..2500).for_each(|seed| assert_near_reference(&random_case(seed, 150)));
}

#[test]
fn every_type_holds_its_bound_at_the_last_cosine_step() {
    for case in (3000..3300).map(|seed| random_case(seed, usize::MAX)) {
        let schedule = Schedule::cosine(4000).into();
        assert_near_reference(&Case { schedule, t: vec![3999], ..case });
    }
}

#[test]
fn bits_do_not_depend_on_simd_level_or_threads() {
    let mut cases: Vec<_> = (4000..4400).map(|seed| random_case(seed, 12)).collect();
    cases.iter_mut().step_by(3).for_each(|case| add_special_values(case, case.placement));
    let expected: Vec<_> = cases.iter().map(|case| case.run(&Host)).collect();
    in_every_setting(|setting| {
        for (case, expected) in cases.iter().zip(&expected) {
            assert_same_bits(&case.run(&Host), expected, format_args!("{setting}: {case}"));
        }
    });
}

#[test]
fn bits_do_not_depend_on_layout_alignment_or_aliasing() {
    for seed in 5000..6500 {
        let mut case = random_case(seed, 300);
        add_special_values(&mut case, seed);
        let plain =
            Case { layout: Layout::Separate, in_place: false, placement: seed, ..case.clone() };
        assert_same_bits(&case.run(&Host), &plain.run(&Host), &case);
    }
}

#[test]
fn shards_have_the_bits_of_the_whole_batch() {
    for case in (7000..7800).map(|seed| random_case(seed, 100)).filter(|case| case.batch > 1) {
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
        fn fields(&self) -> (i32, *mut std::ffi::c_void) {
            Host.fields()
        }

        fn buffer(&self, bytes: &[u8], _: usize) -> Box<dyn Buffer> {
            Host.buffer(bytes, bytes.len().next_multiple_of(64) - bytes.len())
        }
    }

    for (call, size) in [(Call::Step, 400_000), (Call::Loss, 400_000), (Call::Loss, 400_001)] {
        let r = &mut Random::new(1);
        let inputs = ["x", "x0", "noise", "model", "v"].map(|name| (name, r.values(4 * size, 1.0)));
        let case = Case::new(call, Schedule::linear(1000), vec![300], 4, size).with(inputs);
        let expected = Case { in_place: true, ..case.clone() }.run(&Host);
        in_every_setting(|setting| assert_same_bits(&case.run(&Aligned), &expected, setting));
        for placement in 0..4 {
            assert_same_bits(&Case { placement, ..case.clone() }.run(&Host), &expected, &case);
        }
    }
}

#[test]
fn a_nan_stays_in_its_own_element() {
    for seed in 8000..8800 {
        let case = random_case(seed, usize::MAX);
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
        let clean = case.run(&Host);
        for (name, mut values) in spoiled.run(&Host) {
            let own = if is_per_sample(name) { element / case.size } else { element };
            assert!(values[own].is_nan() || !outputs.contains(&name), "{name}: {case}");
            values[own] = clean[name][own];
            // The NaN takes a place in the order, and may move a threshold.
            let is_clean = match case.threshold {
                (0.0, _) => bits(&values) == bits(&clean[name]),
                _ => !values.iter().any(|value| value.is_nan()),
            };
            assert!(is_clean, "{name}: {case}");
        }
    }
}
