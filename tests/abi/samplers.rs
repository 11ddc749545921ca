//! DDIM and the multistep sampler over whole chains. The random cases hold each step to the formulas.

use crate::support::{Schedule, batch_of, ok, step_args};
use lipv::*;
use std::ptr::null;

const SPREAD: f64 = 0.5;

/// The step from x, with the exact denoiser of Gaussian data. `edit` completes its arguments.
fn step(schedule: &Schedule, t: i64, x: f64, edit: impl FnOnce(&mut lipv_step_args)) -> f64 {
    let a = schedule.at(t).alpha_bar;
    // The v channel must not be read.
    let output = [(1.0 - a).sqrt() * x / (a * SPREAD * SPREAD + 1.0 - a), f64::NAN];
    let mut x_prev = f64::NAN;
    let mut args = lipv_step_args {
        model_output: output.as_ptr().cast(),
        model_output_size: 2,
        x: (&raw const x).cast(),
        x_prev: (&raw mut x_prev).cast(),
        sampler: LIPV_SAMPLER_MULTISTEP,
        ..step_args()
    };
    edit(&mut args);
    ok(unsafe { lipv_step(schedule.0, &batch_of(LIPV_F64, 1, 1), &t, 1, &args) });
    x_prev
}

/// Without noise the chain is linear, so where it takes x = 1 is the spread of its samples.
fn spread(sampler: i32, steps: &str) -> f64 {
    let (schedule, mut x0) = (Schedule::linear(1000).respace(steps), 0.0);
    let x0 = (&raw mut x0).cast();
    schedule.timesteps().into_iter().enumerate().fold(1.0, |x, (i, t)| {
        step(&schedule, t, x, |args| {
            (args.sampler, args.x0) = (sampler, x0);
            args.previous_x0 = if i > 0 { x0 } else { null() };
        })
    })
}

#[test]
fn twenty_multistep_steps_give_the_spread_of_gaussian_data() {
    assert!((spread(LIPV_SAMPLER_MULTISTEP, "20") / SPREAD - 1.0).abs() < 0.02);
    assert!((spread(LIPV_SAMPLER_DDIM, "ddim50") - 0.47).abs() < 0.005);
}

#[test]
fn the_multistep_spacing_keeps_any_count_and_starts_where_there_is_signal() {
    let kept = |schedule: &Schedule, n| {
        schedule.respace_n(n, LIPV_SPACING_MULTISTEP, 0).unwrap().timesteps()
    };
    assert_eq!(kept(&Schedule::linear(1000), 5), [999, 741, 491, 252, 35]);
    assert_eq!(kept(&Schedule::cosine(1000), 1), [995]);
    // The last step of a cosine schedule keeps a thousandth, which at these lengths leaves an alpha_bar
    // of 1e-3, 5e-4, 5e-5 and 2e-7.
    for (total, top) in [(1, 0i64), (2, 1), (7, 6), (100, 98)] {
        for n in 1..=total {
            let timesteps = kept(&Schedule::cosine(total), n);
            assert_eq!((timesteps.len(), timesteps[0]), (n, top.max(n as i64 - 1)));
            assert!(timesteps.is_sorted_by(|a, b| a > b));
        }
    }
}

#[test]
fn previous_x0_counts_only_between_the_ends_and_where_it_is_a_number() {
    let schedule = Schedule::linear(1000).respace("4");
    let with = |t, above: f64| {
        step(&schedule, t, 1.0, |args| args.previous_x0 = (&raw const above).cast())
    };
    for t in schedule.timesteps() {
        let first_order = step(&schedule, t, 1.0, |_| {});
        assert_eq!(with(t, f64::NAN), first_order);
        assert_eq!(with(t, f64::INFINITY) == first_order, t == 0 || t == 999);
    }
}

#[test]
fn a_large_eta_renews_all_of_the_noise_and_no_more() {
    let (schedule, noise, mut x0) = (Schedule::linear(1000).respace("4"), 2.0, 0.0);
    for eta in [3.0, 1e38] {
        let x_prev = step(&schedule, 666, 1.0, |args| {
            (args.eta, args.noise, args.x0) =
                (eta, (&raw const noise).cast(), (&raw mut x0).cast());
        });
        let p = schedule.at(666).alpha_bar_prev;
        assert!((x_prev - (p.sqrt() * x0 + (1.0 - p).sqrt() * noise)).abs() < 1e-14);
    }
}

#[test]
fn a_struct_of_the_size_in_0_2_0_takes_the_papers_step_and_nothing_past_its_end_is_touched() {
    let (schedule, noise, size) = (Schedule::linear(1000), 2.0, 176);
    let papers = |args: &mut lipv_step_args| {
        (args.model_output_size, args.variance) = (1, LIPV_VARIANCE_FIXED_SMALL);
        args.noise = (&raw const noise).cast();
    };
    let expected = step(&schedule, 500, 1.0, |args| {
        papers(args);
        args.sampler = LIPV_SAMPLER_DDPM;
    });
    let found = step(&schedule, 500, 1.0, |args| {
        let given = *args;
        ok(unsafe { lipv_step_init(args, size) });
        assert_eq!((args.struct_size, args.sampler), (size, LIPV_SAMPLER_MULTISTEP));
        (args.model_output, args.x, args.x_prev) = (given.model_output, given.x, given.x_prev);
        papers(args);
    });
    assert_eq!(found, expected);
}
