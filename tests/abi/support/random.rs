//! Seeded random numbers and random cases.

use super::Schedule;
use super::case::{Call, Case, Layout};
use super::memory::{decode, encode};
use lipv::*;
use std::sync::{Arc, LazyLock};

pub struct Random(rand_philox::Philox);

impl Random {
    pub fn new(seed: u64) -> Self {
        Self(rand_philox::Philox::from_u64_seed(seed))
    }

    pub fn word(&mut self) -> u64 {
        self.0.next_u64()
    }

    pub fn below(&mut self, limit: usize) -> usize {
        (self.word() % limit as u64) as usize
    }

    pub fn one_in(&mut self, count: usize) -> bool {
        self.below(count) == 0
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }

    pub fn between(&mut self, low: f64, high: f64) -> f64 {
        low + (high - low) * ((self.word() >> 11) as f64 / (1u64 << 53) as f64)
    }

    pub fn values(&mut self, count: usize, size: f64) -> Vec<f64> {
        (0..count).map(|_| self.between(-size, size)).collect()
    }
}

/// The schedules of random cases are fitted to this.
pub fn error_of_the_fit(t: i64) -> f64 {
    1e-4 * (t as f64 / 120.0).exp()
}

static SCHEDULES: LazyLock<[Arc<Schedule>; 6]> = LazyLock::new(|| {
    let (linear, cosine) = (Schedule::linear(1000), Schedule::cosine(1000));
    let respaced = [linear.respace("10"), cosine.respace("100"), linear.keep(&[7]).unwrap()];
    let [ten, hundred, one] = respaced;
    let errors = [0, 999].map(error_of_the_fit);
    let chains = [linear.zero_snr().respace("20"), ten, hundred, one, linear, cosine];
    chains.map(|chain| Arc::new(chain.fit(&[0, 999], &errors).unwrap()))
});

/// Any valid call. One in `large_one_in` is large enough for threads.
pub fn random_case(seed: u64, large_one_in: usize) -> Case {
    use Call::*;
    let r = &mut Random::new(seed);
    let call =
        r.pick(&[Step, Step, Step, Step, Loss, Loss, Loss, Variance, Normal, AddNoise, Prior]);
    let channels = r.pick(&[1, 2, 3, 3, 4, 4, 5, 8, 9, 16, 17, 40]);
    let span = r.pick(&[1500, 1500, 1500, 9000]);
    let (batch, pixels) = match (r.one_in(large_one_in), r.below(3)) {
        (false, 0) => (1 + r.below(150), 1 + r.below(4)),
        (false, 1) => (1 + r.below(5), 1 + r.below(70)),
        (false, _) => (1 + r.below(3), (900 + r.below(span)) / channels),
        (true, 0) => (200_000 / channels, 1 + r.below(2)),
        (true, 1) => (90 + r.below(30), (2000 + r.below(9000)) / channels),
        (true, _) => (1 + r.below(3), (150_000 + r.below(50_000)) / channels),
    };
    let schedule = r.pick(&*SCHEDULES);
    let timesteps = schedule.timesteps();
    let ends = [timesteps[0], timesteps[timesteps.len() - 1]];
    let t = (0..r.pick(&[1, batch]))
        .map(|_| if r.one_in(3) { r.pick(&ends) } else { r.pick(&timesteps) });
    let mut case = Case::new(call, schedule.clone(), t.collect(), batch, channels * pixels);

    (case.dtype, case.model_dtype) = r.pick(&[
        (LIPV_F32, LIPV_F32),
        (LIPV_F32, LIPV_F32),
        (LIPV_F64, LIPV_F64),
        (LIPV_F64, LIPV_F64),
        (LIPV_F32, LIPV_F16),
        (LIPV_F32, LIPV_BF16),
        (LIPV_F16, LIPV_F16),
        (LIPV_BF16, LIPV_BF16),
    ]);
    if [Step, Loss].contains(&call) {
        let (last, in_memory) = (Layout::Last(channels), Layout::LastInMemory(channels));
        case.layout = r.pick(&[Layout::First, Layout::First, last, in_memory, Layout::Separate]);
    }
    let has_signal = schedule.at(timesteps[0]).alpha_bar > 0.0;
    case.prediction = r.pick(&[0, 1, 2][usize::from(!has_signal)..]);
    case.variance = r.pick(&[0, 0, 0, 0, 1, 2, 3]);
    match r.below(4) {
        0 => case.clip = r.pick(&[1.0, 2.5]),
        1 if call == Step => {
            case.threshold = (r.pick(&[0.01, 0.6, 0.95, 1.0]), r.pick(&[1.0, 1.5, 1e6]))
        }
        _ => {}
    }
    case.temperature = r.pick(&[1.0, 1.0, 0.75, 0.0]);
    case.seed =
        (call == Normal || call == Step && r.one_in(2)).then(|| r.word() >> r.pick(&[0, 63]));
    case.first_sample = case.seed.map_or(0, |_| r.pick(&[0, 5, u64::from(u32::MAX) - 2]));
    case.draws = case.seed.map_or(0, |_| r.pick(&[0, 1, 70_000, u64::MAX]));
    case.data = r.pick(&[LIPV_DATA_PIXELS, LIPV_DATA_CONTINUOUS, LIPV_DATA_UNCHECKED_PIXELS]);
    case.objective = r.pick(&[LIPV_OBJECTIVE_HYBRID, LIPV_OBJECTIVE_VLB]);
    case.vb_weight =
        r.pick(&[None, Some(0.25), Some(0.0)]).filter(|_| case.objective == LIPV_OBJECTIVE_HYBRID);
    fill_inputs(&mut case, r);
    if r.one_in(2) {
        let always = r.pick(&case.wanted);
        case.wanted.retain(|&name| name == always || r.one_in(2));
    }
    if r.one_in(4) {
        make_usual(&mut case, has_signal);
    } else if call == Step && r.one_in(2) {
        choose_another_sampler(&mut case, has_signal, r);
    }
    (case.in_place, case.placement) = (r.one_in(3), r.word());
    case
}

fn choose_another_sampler(case: &mut Case, has_signal: bool, r: &mut Random) {
    case.sampler = r.pick(&[LIPV_SAMPLER_DDIM, LIPV_SAMPLER_MULTISTEP, LIPV_SAMPLER_MULTISTEP]);
    case.eta = r.pick(&[0.0, 0.0, 0.5, 1.0]);
    case.wanted.retain(|&name| name != "log_variance");
    if case.wanted.is_empty() {
        case.wanted.push("x_prev");
    }
    if !has_signal {
        case.inputs.remove("classifier_grad");
    }
    if !r.one_in(4) {
        let values = encode(&r.values(case.batch * case.size, 2.0), case.dtype);
        case.inputs.insert("previous_x0", decode(&values, case.dtype));
    }
}

/// The commonest options have loops of their own, which chance alone would seldom reach.
fn make_usual(case: &mut Case, has_signal: bool) {
    (case.prediction, case.variance, case.objective) = (i32::from(!has_signal), 0, 0);
    (case.threshold, case.guidance_scale, case.temperature) = ((0.0, 0.0), 1.0, 1.0);
    case.inputs.retain(|name, _| !["uncond", "classifier_grad", "mask"].contains(name));
    match case.call {
        Call::Step => case.wanted = ["x_prev", "x0"][..1 + case.size % 2].into(),
        Call::Loss => {
            let all = ["grad", "loss", "mse", "vb"];
            (case.wanted, case.clip) = (all[[0..1, 1..2, 0..4][case.size % 3].clone()].into(), 0.0);
        }
        _ => {}
    }
}

fn fill_inputs(case: &mut Case, r: &mut Random) {
    let count = case.batch * case.size;
    let pixel = |r: &mut Random| (r.below(276).saturating_sub(10).min(255) as f64) / 127.5 - 1.0;
    let x0: Vec<f64> = (0..count).map(|_| pixel(r)).collect();
    let (noise, mut model) = (r.values(count, 3.0), r.values(count, 2.0));
    if case.call == Call::Loss && case.prediction == LIPV_PREDICTION_SAMPLE {
        // Close enough for a pixel's probability to be above the floor.
        model.iter_mut().zip(&x0).for_each(|(model, x0)| *model = x0 + *model * 0.02);
    }
    let v_size = r.pick(&[1.0, 3.0]);
    let (dtype, model_dtype) = (case.dtype, case.model_dtype);
    let v_dtype = if case.call == Call::Variance { dtype } else { model_dtype };
    let mut inputs = vec![
        ("x", dtype, r.values(count, 3.0)),
        ("x0", dtype, x0),
        ("noise", dtype, noise),
        ("model", model_dtype, model),
        ("v", v_dtype, r.values(count, v_size)),
    ];
    if r.one_in(3) {
        case.guidance_scale = r.pick(&[4.0, 0.0, -1.5]);
        inputs.push(("uncond", model_dtype, r.values(count, 2.0)));
    }
    if r.one_in(3) {
        inputs.push(("classifier_grad", dtype, r.values(count, 2.0)));
    }
    if r.one_in(3) {
        inputs.push(("weights", LIPV_F32, r.values(case.batch, 2.0)));
    }
    if r.one_in(4) {
        inputs.push(("mse_weights", LIPV_F32, r.values(case.batch, 2.0)));
    }
    if r.one_in(4) {
        inputs.push(("mask", dtype, (0..count).map(|_| r.pick(&[0.0, 1.0, 1.0, 0.3])).collect()));
    }
    for (name, dtype, values) in inputs {
        case.inputs.insert(name, decode(&encode(&values, dtype), dtype));
    }
}

/// What NVIDIA's f32 arithmetic gives. Adding to its bits carries into the sign.
pub const FULL_NAN: f64 = f64::from_bits(u64::MAX >> 1);

/// Replaces a few of the inputs' values with extreme ones.
pub fn add_special_values(case: &mut Case, seed: u64) {
    let r = &mut Random::new(seed);
    let special = [
        f64::NAN,
        FULL_NAN,
        f64::INFINITY,
        f64::NEG_INFINITY,
        -0.0,
        1e-40,
        1e-310,
        3e38,
        -6e4,
        300.0,
    ];
    for values in case.inputs.values_mut() {
        for _ in 0..r.below(4) {
            let index = r.below(values.len());
            values[index] = r.pick(&special);
        }
    }
}
