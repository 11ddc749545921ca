//! The loss's mask. The property tests compare random masks with the reference.

use crate::support::Schedule;
use crate::support::case::{Call, Case, is_per_sample};
use crate::support::memory::Host;
use crate::support::random::Random;
use lipv::*;

const INPUTS: [&str; 4] = ["x0", "noise", "model", "v"];

#[test]
fn padding_counts_for_nothing_even_if_it_is_nan() {
    let (lengths, t) = ([6, 4, 1, 0], vec![500, 0, 20, 7]);
    for (dtype, tolerance) in [(LIPV_F64, 1e-14), (LIPV_F32, 1e-6)] {
        for frame in [1, 5, 3000] {
            let (size, r) = (6 * frame, &mut Random::new(1));
            let mask: Vec<_> =
                (0..4 * size).map(|i| f64::from(i % size < lengths[i / size] * frame)).collect();
            let mut padded = |&m: &f64| if m > 0.0 { r.between(-1.0, 1.0) } else { f64::NAN };
            let inputs = INPUTS.map(|name| (name, mask.iter().map(&mut padded).collect()));
            let case = Case::new(Call::Loss, Schedule::linear(1000), t.clone(), 4, size);
            let case = case.with(inputs).in_dtype(dtype);
            let results = case.clone().with([("mask", mask)]).run(&Host);

            for (sample, length) in lengths.map(|frames| frames * frame).into_iter().enumerate() {
                let mut alone = Case { size: length, ..case.shard(sample..sample + 1) };
                alone.inputs.values_mut().for_each(|values| values.truncate(length));
                let alone = if length > 0 { alone.run(&Host) } else { Default::default() };
                for (name, values) in &results {
                    let each = if is_per_sample(name) { 1 } else { size };
                    for (index, value) in values[sample * each..][..each].iter().enumerate() {
                        let expected = alone.get(name).and_then(|v| v.get(index)).unwrap_or(&0.0);
                        // That gradient alone is a sum of terms of both signs.
                        let terms = if *name == "grad_noise" {
                            results["grad"][sample * each + index].abs()
                        } else {
                            0.0
                        };
                        let is_close =
                            (value - expected).abs() <= tolerance * (expected.abs() + terms);
                        assert!(is_close, "{name}[{index}]: {value} is not {expected}");
                    }
                }
            }
        }
    }
}

#[test]
fn a_negative_mask_gives_nan_for_its_sample() {
    let case = Case::new(Call::Loss, Schedule::linear(1000), vec![9], 2, 2);
    let case = case.with(INPUTS.map(|name| (name, vec![0.5; 4])));
    let losses = &case.with([("mask", vec![1.0, 2.0, 3.0, -1.0])]).run(&Host)["loss"];
    assert!(losses[0].is_finite() && losses[1].is_nan());
}
