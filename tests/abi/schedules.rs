//! Making and respacing schedules.

use crate::support::{Schedule, assert_refused, coefficients, ok};
use lipv::*;
use std::ptr::{null, null_mut};

#[track_caller]
pub fn refused(result: Result<Schedule, i32>, status: i32, words: &str) {
    assert_refused(result.err().unwrap_or(LIPV_OK), status, words);
}

#[test]
fn every_spacing_gives_exactly_n_falling_timesteps() {
    for total in [20, 97, 1000] {
        let full = Schedule::linear(total);
        for (n, spacing) in (1..=total).flat_map(|n| (0..5).map(move |spacing| (n, spacing))) {
            let Ok(schedule) = full.respace_n(n, spacing, 0) else {
                assert_eq!(spacing, LIPV_SPACING_DDIM);
                assert!((1..=total).all(|stride| total.div_ceil(stride) != n));
                continue;
            };
            let timesteps = schedule.timesteps();
            assert_eq!(timesteps.len(), n);
            assert!(timesteps.is_sorted_by(|a, b| a > b) && timesteps[0] < total as i64);
        }
    }
}

#[test]
fn the_openai_spacing_adds_its_stride() {
    let full = Schedule::linear(1000);
    let differs_from_multiplying = |&n: &usize| {
        let [added, multiplied] =
            [LIPV_SPACING_OPENAI, LIPV_SPACING_LINSPACE].map(|s| full.respace_n(n, s, 0));
        added.unwrap().timesteps() != multiplied.unwrap().timesteps()
    };
    assert_eq!((1..=1000).filter(differs_from_multiplying).count(), 278);
}

#[test]
fn spacings_are_read_as_people_type_them() {
    let full = Schedule::linear(1000);
    for (typed, clean) in [(" 250\n", "250"), ("10, 15 ,\t20", "10,15,20"), (" DDim 25 ", "ddim25")]
    {
        assert_eq!(full.respace(typed).timesteps(), full.respace(clean).timesteps());
    }
    assert_eq!(full.respace("2,0").timesteps(), [499, 0]);
    assert_eq!(full.keep(&[3, 900, 0]).unwrap().timesteps(), [900, 3, 0]);
}

#[test]
fn derived_schedules_start_from_the_training_steps_and_outlive_their_source() {
    let twice = Schedule::linear(1000).respace("10").respace("250");
    let once = Schedule::linear(1000).respace("250");
    assert_eq!((twice.timesteps(), twice.at(502).beta), (once.timesteps(), once.at(502).beta));
    let (early, late) = (Schedule::linear(1000).zero_snr().respace("250"), once.zero_snr());
    assert_eq!((early.at(502).beta, late.at(999).alpha_bar), (late.at(502).beta, 0.0));
}

#[test]
fn coefficients_follow_their_definitions() {
    let schedule = Schedule::from_betas(&[0.1, 0.2, 0.3, 0.4]).keep(&[0, 2]).unwrap();
    let (step, first) = (schedule.at(2), schedule.at(0));
    let (a, p, beta) = (0.9 * 0.8 * 0.7, 0.9, 1.0 - 0.8 * 0.7);
    let beta_tilde: f64 = (1.0 - p) / (1.0 - a) * beta;
    for (value, expected) in [
        (step.beta, beta),
        (step.alpha_bar, a),
        (step.alpha_bar_prev, p),
        (step.beta_tilde, beta_tilde),
        (step.mean_x0, beta * f64::sqrt(p) / (1.0 - a)),
        (step.mean_x, (1.0 - p) * f64::sqrt(1.0 - beta) / (1.0 - a)),
        (step.gap, (beta / beta_tilde).ln()),
        (first.min_log_variance, beta_tilde.ln()),
    ] {
        assert!((value / expected - 1.0).abs() < 1e-14, "{value} is not {expected}");
    }
    assert_eq!(
        [first.beta_tilde, first.alpha_bar_prev, first.mean_x0, first.mean_x],
        [0.0, 1.0, 1.0, 0.0]
    );

    let last = Schedule::linear(1000).at(999);
    let gap = (last.alpha_bar_prev * last.beta / (1.0 - last.alpha_bar_prev)).ln_1p();
    assert!(gap < 1e-6 && (last.gap / gap - 1.0).abs() < 1e-14);
}

#[test]
fn long_and_extreme_schedules_stay_finite() {
    let long = Schedule::linear(2_000_000).respace("3");
    assert!((long.at(1_999_999).alpha_bar.ln() + 10.05).abs() < 1e-3);
    // alpha_bar underflows here, and the respaced beta rounds to 1.
    let steep = Schedule::from_betas(&[0.9; 1000]).respace("3");
    for step in [0, 500, 999].map(|t| steep.at(t)) {
        assert!(
            [step.beta, step.mean_x0, step.mean_x, step.gap, step.min_log_variance]
                .iter()
                .all(|x| x.is_finite())
        );
    }
}

#[test]
fn bad_betas_are_refused() {
    let betas = |betas: &[f64]| {
        Schedule::try_new(|out| unsafe {
            lipv_schedule_from_betas(betas.as_ptr(), betas.len(), out)
        })
    };
    refused(betas(&[0.1, 0.0, 0.2]), LIPV_ERROR_RANGE, "betas[1] is 0.0");
    refused(betas(&[0.1, 0.2, f64::NAN]), LIPV_ERROR_RANGE, "betas[2] is NaN");
    refused(betas(&[1.0, 0.2]), LIPV_ERROR_RANGE, "betas[0] is 1.0");
    refused(betas(&[0.5, 1.5]), LIPV_ERROR_RANGE, "betas[1] is 1.5");
    refused(betas(&[]), LIPV_ERROR_RANGE, "at least 1");
    assert!(betas(&[0.5, 1.0]).is_ok());
    unsafe {
        refused(
            Schedule::try_new(|out| lipv_schedule_from_betas(null(), 2, out)),
            LIPV_ERROR_NULL,
            "betas",
        );
        refused(
            Schedule::try_new(|out| lipv_schedule_linear(19, 0.0, 0.0, out)),
            LIPV_ERROR_RANGE,
            "beta_end",
        );
        for (start, end) in [(1e-4, 0.0), (0.0, 0.02)] {
            let made = Schedule::try_new(|out| lipv_schedule_linear(500, start, end, out));
            refused(made, LIPV_ERROR_MISSING, "give both");
        }
        refused(
            Schedule::try_new(|out| lipv_schedule_sigmoid(9, -1.0, 0.1, out)),
            LIPV_ERROR_RANGE,
            "beta_start",
        );
        for steps in [LIPV_MAX_STEPS + 1, usize::MAX] {
            refused(
                Schedule::try_new(|out| lipv_schedule_cosine(steps, out)),
                LIPV_ERROR_TOO_LARGE,
                "10000000",
            );
        }
        let single = Schedule::from_betas(&[0.5]);
        let rescaled = Schedule::try_new(|out| lipv_schedule_with_zero_terminal_snr(single.0, out));
        refused(rescaled, LIPV_ERROR_RANGE, "2 steps");
        assert_refused(lipv_schedule_cosine(10, null_mut()), LIPV_ERROR_NULL, "out");
    }
}

#[test]
fn a_thousands_separator_is_not_taken_for_sections() {
    let full = Schedule::linear(4000);
    for text in ["1,000", " 2,500 ", "8,000", "1,000,000"] {
        assert_refused(full.try_respace(text).unwrap_err(), LIPV_ERROR_SPACING, "thousands");
    }
    for (text, length) in [("2, 500", 502), ("100,100", 200), ("1,20", 21), ("10,0,0", 10)] {
        assert_eq!(full.respace(text).timesteps().len(), length);
    }
}

#[test]
fn the_table_has_each_step_in_sampling_order() {
    let schedule = Schedule::linear(1000).zero_snr().respace("5");
    let mut rows = [[7.0; LIPV_TABLE_COLUMNS]; 5];
    let out = rows.as_mut_ptr().cast();
    assert_refused(
        unsafe { lipv_schedule_table(schedule.0, out, 4) },
        LIPV_ERROR_RANGE,
        "capacity",
    );
    assert_refused(
        unsafe { lipv_schedule_table(schedule.0, null_mut(), 5) },
        LIPV_ERROR_NULL,
        "out",
    );
    ok(unsafe { lipv_schedule_table(schedule.0, out, 5) });
    for (row, t) in rows.iter().zip(schedule.timesteps()) {
        let at = schedule.at(t);
        assert_eq!(
            [row[0], row[1], row[7], row[8]],
            [at.beta, at.alpha_bar, at.gap, at.alpha_bar.sqrt()]
        );
        assert_eq!(
            (row[13].is_nan(), row[14], row[20].is_nan()),
            (t == 999, f64::from(t == 0), true)
        );
    }
}

#[test]
fn bad_spacings_are_refused() {
    let full = Schedule::linear(1000);
    for text in [
        "",
        " ",
        "abc",
        "10,",
        ",10",
        "2 5",
        "-5",
        "1.5",
        "ddim",
        "ddim2,3",
        "99999999999999999999999",
        "ddié",
    ] {
        refused(full.try_respace(text), LIPV_ERROR_SPACING, "in place of a count");
    }
    refused(full.try_respace("0,0"), LIPV_ERROR_SPACING, "0 steps");
    refused(full.try_respace("501,1"), LIPV_ERROR_SPACING, "501 steps of a section of 500");
    refused(full.try_respace("ddim999"), LIPV_ERROR_SPACING, "no integer stride");
    refused(full.respace_n(1001, 0, 0), LIPV_ERROR_SPACING, "from 1 to 1000");
    refused(full.respace_n(0, 0, 0), LIPV_ERROR_SPACING, "from 1 to 1000");
    refused(full.respace_n(10, 7, 0), LIPV_ERROR_ENUM, "spacing is 7");
    refused(full.respace_n(10, LIPV_SPACING_TRAILING, 1), LIPV_ERROR_CONFLICT, "offset");
    refused(full.respace_n(1000, LIPV_SPACING_LEADING, 1), LIPV_ERROR_SPACING, "offset is 1");
    refused(full.keep(&[5, 1000]), LIPV_ERROR_TIMESTEP, "timesteps[1] is 1000");
    refused(full.keep(&[5, 6, 5]), LIPV_ERROR_SPACING, "timestep 5");
}

#[test]
fn queries_check_their_arguments() {
    let schedule = Schedule::linear(1000).respace("10");
    let (mut timesteps, mut step) = ([-1; 9], coefficients());
    unsafe {
        assert_refused(
            lipv_schedule_timesteps(schedule.0, timesteps.as_mut_ptr(), 9),
            LIPV_ERROR_RANGE,
            "10",
        );
        assert_refused(
            lipv_schedule_at(schedule.0, 5, &mut step),
            LIPV_ERROR_TIMESTEP,
            "training timestep",
        );
        assert_refused(lipv_schedule_at(null(), 0, &mut step), LIPV_ERROR_NULL, "schedule");
        assert_eq!((timesteps, step.beta, lipv_schedule_length(null())), ([-1; 9], 0.0, 0));
        let others =
            [size_of::<lipv_batch>(), size_of::<lipv_step_args>(), size_of::<lipv_loss_args>()];
        for struct_size in [0, size_of::<&u8>(), 16, 80].into_iter().chain(others) {
            step.struct_size = struct_size;
            assert_refused(
                lipv_schedule_at(schedule.0, 0, &mut step),
                LIPV_ERROR_STRUCT_SIZE,
                "72 bytes",
            );
            assert_eq!(step.beta, 0.0);
        }
        lipv_schedule_free(null_mut());
    }
}
