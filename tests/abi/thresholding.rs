//! Dynamic thresholding. The property tests compare random cases with the reference.

use crate::properties::assert_same_bits;
use crate::support::Schedule;
use crate::support::case::{Call, Case};
use crate::support::memory::Host;
use crate::support::random::{Random, random_case};
use lipv::*;

#[test]
fn the_quantile_is_exact_whatever_the_order_of_the_values_and_their_ties() {
    let r = &mut Random::new(3);
    for size in [1, 2, 15, 16, 17, 33, 1000, 8193] {
        let ramp: Vec<_> = (0..size).map(|i| (2 + i) as f64).collect();
        let falling = ramp.iter().rev().copied().collect();
        let ties = (0..size).map(|_| r.pick(&[0.0, 2.0, -2.0, 3.0])).collect();
        // The search starts from a poll, which for a short sample is the first value alone.
        let one_peak =
            (0..size).map(|i| if i == 0 { 99.0 } else { 2.0 + r.below(9) as f64 }).collect();
        let random = (0..size).map(|_| r.below(60_000) as f64 - 30_000.0).collect();
        for x0 in [ramp, falling, ties, one_peak, random, vec![5.0; size], vec![0.0; size]] {
            let mut sizes: Vec<_> = x0.iter().map(|value| value.abs()).collect();
            sizes.sort_by(f64::total_cmp);
            for quantile in [1e-9, 0.25, 0.5, 0.9375, 0.9921875, 1.0] {
                let position = quantile * (size - 1) as f64;
                let (below, above) = (sizes[position as usize], sizes[position.ceil() as usize]);
                let limit = position.fract().mul_add(above - below, below).max(1.0);
                let inputs = ["x", "v", "noise", "model"].map(|name| (name, x0.clone()));
                let mut case =
                    Case::new(Call::Step, Schedule::linear(99), vec![5], 1, size).with(inputs);
                (case.prediction, case.threshold) =
                    (LIPV_PREDICTION_SAMPLE, (quantile, f64::INFINITY));
                for (dtype, tolerance) in [(LIPV_F64, 0.0), (LIPV_F32, 2e-7)] {
                    let results = case.clone().in_dtype(dtype).run(&Host);
                    for (result, value) in results["x0"].iter().zip(&x0) {
                        let error = result - value.clamp(-limit, limit) / limit;
                        assert!(error.abs() <= tolerance, "{result} of {value} at {limit}: {case}");
                    }
                }
            }
        }
    }
}

#[test]
fn what_is_not_finite_does_not_raise_a_threshold() {
    let ramp: Vec<_> = (0..100).map(|i| f64::from(i - 50) / 64.0).collect();
    for (bad, most) in [(f64::NAN, 1.5), (f64::NAN, f64::INFINITY), (f64::INFINITY, f64::INFINITY)]
    {
        let inputs = ["x", "v", "noise", "model"].map(|name| (name, ramp.clone()));
        let mut case = Case::new(Call::Step, Schedule::linear(1000), vec![5], 1, 100).with(inputs);
        (case.prediction, case.threshold) = (LIPV_PREDICTION_SAMPLE, (0.995, most));
        case.inputs.get_mut("model").unwrap()[99] = bad;
        assert_eq!(case.in_dtype(LIPV_F32).run(&Host)["x0"][..99], ramp[..99]);
    }
}

#[test]
fn a_threshold_of_at_most_one_is_a_clip() {
    for case in (0..200).map(|seed| random_case(seed, usize::MAX)).filter(|c| c.call == Call::Step)
    {
        let thresholded = Case { clip: 0.0, threshold: (0.9, 1.0), ..case.clone() };
        let clipped = Case { clip: 1.0, threshold: (0.0, 0.0), ..case };
        assert_same_bits(&thresholded.run(&Host), &clipped.run(&Host), &clipped);
    }
}
