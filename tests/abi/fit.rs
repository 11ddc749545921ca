//! The fitted variance and spacing. The property tests compare steps and losses with the reference.

use crate::schedules::refused;
use crate::support::Schedule;
use crate::support::case::{Call, Case};
use crate::support::memory::Host;
use crate::support::random::Random;
use lipv::*;

fn fitted_variance(schedule: &std::sync::Arc<Schedule>, t: i64) -> f64 {
    let zeros = ["x", "model", "noise"].map(|name| (name, vec![0.0]));
    let case = Case::new(Call::Step, schedule.clone(), vec![t], 1, 1).with(zeros);
    let case = Case { variance: LIPV_VARIANCE_FITTED, prediction: LIPV_PREDICTION_SAMPLE, ..case };
    case.run(&Host)["log_variance"][0].exp()
}

#[test]
fn for_gaussian_data_it_is_the_true_reverse_variance() {
    for (full, data) in [(Schedule::linear(1000), 0.25), (Schedule::cosine(1000).zero_snr(), 9.0)] {
        let spread = |a: f64| a * data + 1.0 - a;
        let timesteps = full.timesteps();
        let error = |&t: &i64| data * (1.0 - full.at(t).alpha_bar) / spread(full.at(t).alpha_bar);
        let fitted =
            full.fit(&timesteps, &timesteps.iter().map(error).collect::<Vec<_>>()).unwrap();
        let chosen = [1, 2, 25].map(|n| fitted.respace_n(n, LIPV_SPACING_FITTED, 0).unwrap());
        let others =
            [fitted.respace("7,3"), fitted.keep(&[400]).unwrap(), fitted.keep(&[30, 31]).unwrap()];
        for chain in chosen.into_iter().chain(others).chain([fitted]).map(std::sync::Arc::new) {
            for t in chain.timesteps() {
                // x at the two steps is jointly normal, with a covariance of sqrt(1 - beta) * before.
                let step = chain.at(t);
                let (before, after) = (spread(step.alpha_bar_prev), spread(step.alpha_bar));
                let (found, exact) = (fitted_variance(&chain, t), before * step.beta / after);
                assert!((found / exact - 1.0).abs() < 1e-10, "at {t}, {found} is not {exact}");
            }
        }
    }
}

#[test]
fn errors_in_any_order_are_interpolated_in_their_logarithm_and_held_at_the_ends() {
    let fitted =
        Schedule::linear(1000).respace("10").fit(&[500, 100, 300], &[1.0, 1e-4, 1e-2]).unwrap();
    for (t, error) in [(0, 1e-4), (100, 1e-4), (200, 1e-3), (300, 1e-2), (400, 0.1), (999, 1.0)] {
        let found = fitted_variance(&fitted.keep(&[t]).unwrap().into(), t);
        assert!((found / error - 1.0).abs() < 1e-13, "at {t}, {found} is not {error}");
    }
}

#[test]
fn the_chosen_steps_are_those_of_a_brute_force_search() {
    for seed in 0..20 {
        let r = &mut Random::new(seed);
        let total = 2 + r.below(10);
        let betas: Vec<_> = (0..total).map(|_| r.between(0.001, 0.5)).collect();
        let errors: Vec<_> = (0..total).map(|_| r.between(-9.0, 2.0).exp()).collect();
        let every: Vec<_> = (0..total as i64).collect();
        let fitted = Schedule::from_betas(&betas).fit(&every, &errors).unwrap();
        let bound = |kept: &Vec<i64>| {
            let chain = std::sync::Arc::new(fitted.keep(kept).unwrap());
            let term = |&t: &i64| (fitted_variance(&chain, t) / chain.at(t).beta_tilde).ln();
            kept.iter().filter(|&&t| t > 0).map(term).sum::<f64>()
        };
        for count in 2..=total {
            let has_ends = |set: &u32| set & 1 == 1 && set >> (total - 1) == 1;
            let sets =
                (0..1u32 << total).filter(|set| has_ends(set) && set.count_ones() == count as u32);
            let chains =
                sets.map(|set| every.iter().rev().copied().filter(|t| set >> t & 1 == 1).collect());
            let best = chains.map(|kept| (bound(&kept), kept)).min_by(|a, b| a.0.total_cmp(&b.0));
            let chosen = fitted.respace_n(count, LIPV_SPACING_FITTED, 0).unwrap();
            assert_eq!(chosen.timesteps(), best.unwrap().1, "seed {seed}");
        }
    }
}

#[test]
fn extreme_errors_still_give_n_steps_with_both_ends() {
    for errors in [[5e-324; 2], [1e100; 2], [1e100, 1e-300]] {
        let fitted = Schedule::cosine(200).zero_snr().fit(&[0, 199], &errors).unwrap();
        for n in [2, 3, 50, 200] {
            let kept = fitted.respace_n(n, LIPV_SPACING_FITTED, 0).unwrap().timesteps();
            assert!(
                kept.is_sorted_by(|a, b| a > b)
                    && (kept.len(), kept[0], kept[n - 1]) == (n, 199, 0)
            );
        }
    }
}

#[test]
fn bad_fits_are_refused() {
    let full = Schedule::linear(1000);
    for (error, words) in [(0.0, "0.0"), (-1.0, "-1.0"), (f64::NAN, "NaN"), (f64::INFINITY, "inf")]
    {
        refused(
            full.fit(&[1, 2], &[0.1, error]),
            LIPV_ERROR_RANGE,
            &format!("errors[1] is {words}"),
        );
    }
    refused(full.fit(&[1, 1000], &[0.1; 2]), LIPV_ERROR_TIMESTEP, "timesteps[1] is 1000");
    refused(full.fit(&[7, 1, 7], &[0.1; 3]), LIPV_ERROR_SPACING, "timestep 7");
    refused(full.fit(&[], &[]), LIPV_ERROR_RANGE, "at least 1");

    let choose = |schedule: Schedule, n, offset| schedule.respace_n(n, LIPV_SPACING_FITTED, offset);
    let fitted = |steps| Schedule::linear(steps).fit(&[0], &[0.1]).unwrap();
    refused(choose(full, 10, 0), LIPV_ERROR_MISSING, "has no fit");
    refused(choose(fitted(100).zero_snr(), 10, 0), LIPV_ERROR_MISSING, "has no fit");
    refused(choose(fitted(100), 101, 0), LIPV_ERROR_SPACING, "from 1 to 100");
    refused(choose(fitted(100), 10, 1), LIPV_ERROR_CONFLICT, "offset");
    refused(choose(fitted(100_000), 50, 0), LIPV_ERROR_TOO_LARGE, "too long");
}
