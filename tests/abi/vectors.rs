//! Agreement with CPython, OpenAI's code and diffusers, and small cases that ports get wrong.

use crate::support::Schedule;
use crate::support::case::{Call, Case, Tensors, unpair};
use crate::support::memory::Host;
use crate::variance::rounded;
use lipv::*;
use serde_json::Value;

fn cases(text: &str) -> Vec<Value> {
    serde_json::from_str(text).unwrap()
}

fn numbers(value: &Value) -> Vec<f64> {
    value.as_array().unwrap().iter().map(|number| number.as_f64().unwrap()).collect()
}

fn integers(value: &Value) -> Vec<i64> {
    numbers(value).into_iter().map(|number| number as i64).collect()
}

/// The place of a name among its enumeration's, where a missing one is the first.
fn choice(value: &Value, names: &[&str]) -> i32 {
    value.as_str().map_or(0, |name| names.iter().position(|&known| known == name).unwrap() as i32)
}

#[track_caller]
fn assert_close(name: &str, values: &[f64], expected: &[f64]) {
    assert_eq!(values.len(), expected.len(), "{name}");
    for (value, expected) in values.iter().zip(expected) {
        assert!(
            (value - expected).abs() <= 1e-9 * expected.abs() + 1e-12,
            "{name}: {value} is not {expected}"
        );
    }
}

fn schedule(spec: &Value) -> Schedule {
    let steps = spec["steps"].as_u64().unwrap() as usize;
    let [start, end] = ["beta_start", "beta_end"].map(|name| spec[name].as_f64().unwrap_or(0.0));
    let mut schedule = Schedule::new(|out| unsafe {
        match choice(&spec["kind"], &["linear", "scaled_linear", "sigmoid", "cosine"]) {
            0 => lipv_schedule_linear(steps, start, end, out),
            1 => lipv_schedule_scaled_linear(steps, start, end, out),
            2 => lipv_schedule_sigmoid(steps, start, end, out),
            _ => lipv_schedule_cosine(steps, out),
        }
    });
    if spec["zero_terminal_snr"] == true {
        schedule = schedule.zero_snr();
    }
    let spacing = choice(&spec["spacing"], &["openai", "ddim", "leading", "trailing", "linspace"]);
    match &spec["respace"] {
        Value::String(text) => schedule.respace(text),
        Value::Null => schedule,
        n => schedule
            .respace_n(n.as_u64().unwrap() as usize, spacing, spec["offset"].as_i64().unwrap_or(0))
            .unwrap(),
    }
}

fn case(call: Call, spec: &Value) -> Case {
    let (shape, options) = (integers(&spec["shape"]), &spec["options"]);
    let size = shape[1..].iter().product::<i64>() as usize;
    let mut case =
        Case::new(call, schedule(&spec["schedule"]), integers(&spec["t"]), shape[0] as usize, size);
    case.prediction = choice(&options["prediction"], &["epsilon", "sample", "v_prediction"]);
    case.variance = choice(&options["variance"], &["learned_range", "fixed_small", "fixed_large"]);
    case.objective = choice(&options["objective"], &["hybrid", "vlb"]);
    case.data = choice(&options["data"], &["", "pixels", "continuous"]);
    case.clip = options["clip"].as_f64().unwrap_or(0.0);
    case.guidance_scale = options["guidance_scale"].as_f64().unwrap_or(1.0);
    if options["threshold"].is_array() {
        case.threshold = (numbers(&options["threshold"])[0], numbers(&options["threshold"])[1]);
    }
    let inputs = &spec["inputs"];
    for name in
        ["x", "x0", "noise", "classifier_grad"].into_iter().filter(|name| inputs[name].is_array())
    {
        case.inputs.insert(name, numbers(&inputs[name]));
    }
    if case.variance != LIPV_VARIANCE_LEARNED_RANGE {
        return case.with([("model", numbers(&inputs["model_output"]))]);
    }
    if inputs["uncond"].is_array() {
        case.inputs.insert("uncond", unpair(&numbers(&inputs["uncond"]), size)[0].clone());
    }
    let [model, v] = unpair(&numbers(&inputs["model_output"]), size);
    case.with([("model", model), ("v", v)])
}

fn assert_expected(results: &Tensors, spec: &Value, size: usize) {
    for (name, expected) in spec["expected"].as_object().unwrap() {
        if name == "grad" {
            let [grad, grad_v] = unpair(&numbers(expected), size);
            assert_close("grad", &results["grad"], &grad);
            assert_close("grad_v", &results["grad_v"], &grad_v);
        } else {
            assert_close(name, &results[name.as_str()], &numbers(expected));
        }
    }
}

#[test]
fn learned_variances() {
    for spec in cases(include_str!("../vectors/learned_variance.json")) {
        let step =
            ["beta_t", "alpha_bar_t", "alpha_bar_prev"].map(|name| spec[name].as_f64().unwrap());
        assert_eq!(rounded(&numbers(&spec["v"]), step), numbers(&spec["expected"]));
    }
}

#[test]
fn schedules() {
    for spec in cases(include_str!("../vectors/schedules.json")) {
        let schedule = schedule(&spec["schedule"]);
        assert_eq!(spec["length"], schedule.timesteps().len());
        if spec["timesteps"].is_array() {
            assert_eq!(schedule.timesteps(), integers(&spec["timesteps"]));
        }
        for expected in spec["at"].as_array().unwrap() {
            let step = schedule.at(expected["t"].as_i64().unwrap());
            let expected = ["beta", "alpha_bar", "log_variance_at_minus_one"]
                .map(|name| expected[name].as_f64().unwrap());
            assert_close("at", &[step.beta, step.alpha_bar, step.min_log_variance], &expected);
        }
    }
}

#[test]
fn steps() {
    for spec in cases(include_str!("../vectors/steps.json")) {
        let case = case(Call::Step, &spec);
        assert_expected(&case.run(&Host), &spec, case.size);
    }
}

#[test]
fn losses() {
    for spec in cases(include_str!("../vectors/losses.json")) {
        let cases = [Call::Loss, Call::AddNoise, Call::Prior].map(|call| case(call, &spec));
        assert_expected(
            &cases.iter().flat_map(|case| case.run(&Host)).collect(),
            &spec,
            cases[0].size,
        );
    }
}

#[test]
fn small_cases_that_ports_get_wrong() {
    let four = || Schedule::from_betas(&[0.1, 0.2, 0.3, 0.4]);
    let variance = |schedule, t, v: &[f64]| {
        Case::new(Call::Variance, schedule, vec![t], 1, v.len()).with([("v", v.into())]).run(&Host)
            ["variance"]
            .clone()
    };
    let expected = [1.0 / 14.0, 0.119522860933, 0.2, 0.0255102040816, 0.56];
    assert_close("ends", &variance(four(), 1, &[-1.0, 0.0, 1.0, -3.0, 3.0]), &expected);
    assert_close("first step", &variance(four(), 0, &[0.0]), &[0.0845154254729]);
    assert_close(
        "respaced",
        &variance(four().keep(&[0, 3]).unwrap(), 3, &[0.0]),
        &[0.251399751118],
    );

    let one = |call, schedule, model| {
        let inputs = [("x", 0.5), ("x0", 0.5), ("model", model), ("v", 0.0), ("noise", 1.0)];
        Case::new(call, schedule, vec![1], 1, 1)
            .with(inputs.map(|(name, value)| (name, vec![value])))
            .run(&Host)
    };
    let last = one(Call::Step, four().keep(&[1, 3]).unwrap(), 0.25);
    assert_eq!(last["x_prev"], last["mean"]);
    assert_close("step", &one(Call::Step, four(), 0.25)["x_prev"], &[0.799093497176]);
    let loss = one(Call::Loss, four(), 1.5);
    assert_close(
        "vb",
        &[loss["vb"][0], loss["grad_v"][0] / 0.004],
        &[0.350526531236, 0.0107235766084],
    );
}
