//! The maths as the papers write it: one element at a time, in doubles.

use super::case::{Call, Case};
use super::random::error_of_the_fit;
use lipv::*;
use std::collections::BTreeMap;
use std::f64::consts::{LN_2, PI};

/// A result, and the size of the terms that it is made of. Rounding errors scale with that size.
#[derive(Clone, Copy, Debug)]
pub struct Expected {
    pub value: f64,
    pub size: f64,
}

fn sum(terms: &[f64]) -> Expected {
    Expected { value: terms.iter().sum(), size: terms.iter().map(|term| term.abs()).sum() }
}

/// Everything but gradients, which are checked against differences of the loss.
pub fn reference(case: &Case) -> BTreeMap<&'static str, Vec<Expected>> {
    let mut results = BTreeMap::<_, Vec<_>>::new();
    let timesteps = case.schedule.timesteps();
    for index in 0..case.batch {
        let t = if case.call == Call::Prior { timesteps[0] } else { case.t_of(index) };
        let (first, second) = (timesteps[timesteps.len() - 1], timesteps.iter().rev().nth(1));
        let step = case.schedule.at(t);
        let beta_tilde = match second {
            _ if t != first => beta_tilde(&step),
            Some(&second) => beta_tilde(&case.schedule.at(second)),
            None => step.beta,
        };
        let (beta, a, p) = (step.beta, step.alpha_bar, step.alpha_bar_prev);
        let mut sample =
            Sample { case, index, t, is_first: t == first, beta, beta_tilde, a, p, top: beta };
        if case.variance == LIPV_VARIANCE_FITTED && [Call::Step, Call::Loss].contains(&case.call) {
            let doubt = sample.mean_from_x0().powi(2) * error_of_the_fit(t);
            sample.beta_tilde = if t == first { doubt } else { beta_tilde };
            sample.top = if t == first { doubt } else { beta_tilde + doubt };
        }
        sample.results(timesteps.len(), &mut |name, result| {
            results.entry(name).or_default().push(result)
        });
    }
    results
}

fn beta_tilde(step: &lipv_coefficients) -> f64 {
    (1.0 - step.alpha_bar_prev) / (1.0 - step.alpha_bar) * step.beta
}

/// As docs/maths.md gives it.
fn key(seed: u64, draws: u64) -> u64 {
    let fold = |word: u64| word ^ (word >> 32);
    let first = fold(draws).wrapping_mul(0xD2E7470EE14C6C93);
    seed ^ fold(fold(first).wrapping_mul(0xCA5A826395121157))
}

fn normal(seed: u64, stream: u32, sample: u64, element: usize) -> f64 {
    let counter = (element / 4) as u128 | u128::from(sample) << 32 | u128::from(stream) << 96;
    let mut words = [0; 4];
    rand_philox::Philox::new([seed as u32, (seed >> 32) as u32], counter).fill_u32(&mut words);
    let (radial, angular) = (words[element & 2], words[(element & 2) + 1]);
    let uniform = ((radial >> 1) as f32 + 0.5) / 2f32.powi(31);
    let half_turns = f64::from((angular << 1) as i32) / 2f64.powi(32) + f64::from(angular >> 31);
    let (sin, cos) = (PI * half_turns).sin_cos();
    (-2.0 * f64::from(uniform).ln()).sqrt() * if element.is_multiple_of(2) { cos } else { sin }
}

struct Sample<'a> {
    case: &'a Case,
    index: usize,
    t: i64,
    is_first: bool,
    beta: f64,
    /// The variance at v = 1.
    top: f64,
    beta_tilde: f64,
    a: f64,
    p: f64,
}

impl Sample<'_> {
    fn input(&self, name: &str, i: usize) -> Option<f64> {
        self.case.inputs.get(name).map(|values| values[self.index * self.case.size + i])
    }

    fn get(&self, name: &str, i: usize) -> f64 {
        self.input(name, i).unwrap()
    }

    fn generated(&self, stream: u32, i: usize) -> Option<f64> {
        Some(normal(
            key(self.case.seed?, self.case.draws),
            stream,
            self.case.first_sample + self.index as u64,
            i,
        ))
    }

    fn log_variance(&self, i: usize) -> Expected {
        let f = match (self.case.call, self.case.variance) {
            (Call::Variance, _) | (_, LIPV_VARIANCE_LEARNED_RANGE) => {
                (self.get("v", i) + 1.0) / 2.0
            }
            (_, LIPV_VARIANCE_FIXED_LARGE | LIPV_VARIANCE_FITTED) if !self.is_first => 1.0,
            _ => 0.0,
        };
        let value = f * self.top.ln() + (1.0 - f) * self.beta_tilde.ln();
        Expected { value, size: -self.beta_tilde.ln() + self.stretch(i) }
    }

    /// How much the variance magnifies a rounding error in v or the gap.
    fn stretch(&self, i: usize) -> f64 {
        1.0 + (self.get("v", i).abs() + 1.0) * (self.top / self.beta_tilde).ln()
    }

    fn predicted_x0(&self, x: f64, y: Expected) -> Expected {
        let (signal, noise) = (self.a.sqrt(), (1.0 - self.a).sqrt());
        let (of_x, of_y) = match self.case.prediction {
            LIPV_PREDICTION_EPSILON => (1.0 / signal, -noise / signal),
            LIPV_PREDICTION_SAMPLE => (0.0, 1.0),
            _ => (signal, -noise),
        };
        let value = of_x * x + of_y * y.value;
        let limit = if self.case.clip > 0.0 { self.case.clip } else { f64::INFINITY };
        Expected { value: value.clamp(-limit, limit), size: (of_x * x).abs() + of_y.abs() * y.size }
    }

    fn mean_from_x0(&self) -> f64 {
        self.beta * self.p.sqrt() / (1.0 - self.a)
    }

    fn x_t(&self, i: usize) -> Expected {
        sum(&[self.a.sqrt() * self.get("x0", i), (1.0 - self.a).sqrt() * self.get("noise", i)])
    }

    fn results(&self, chain_length: usize, put: &mut dyn FnMut(&'static str, Expected)) {
        let elements = 0..self.case.size;
        let mean = |term: &dyn Fn(usize) -> Expected| {
            let mask =
                |i| self.input("mask", i).filter(|_| self.case.call == Call::Loss).unwrap_or(1.0);
            let count: f64 = elements.clone().map(mask).sum();
            let counted =
                elements.clone().filter(|&i| mask(i) > 0.0).map(|i| (term(i), mask(i) / count));
            counted.fold(sum(&[]), |sum, (term, share)| Expected {
                value: sum.value + share * term.value,
                size: sum.size + share * term.size,
            })
        };
        match self.case.call {
            Call::Step => self.step(put),
            Call::AddNoise => elements.for_each(|i| put("x_t", self.x_t(i))),
            Call::Normal => elements.for_each(|i| {
                put("normal", Expected { value: self.generated(1 << 31, i).unwrap(), size: 1.0 });
            }),
            Call::Variance => elements.for_each(|i| {
                let value = self.log_variance(i).value.exp();
                put("variance", Expected { value, size: value * self.stretch(i) });
                put("log_variance", self.log_variance(i));
            }),
            Call::Prior => put(
                "prior_bpd",
                mean(&|i| {
                    let nats =
                        (-(1.0 - self.a).ln() - self.a + self.a * self.get("x0", i).powi(2)) / 2.0;
                    sum(&[nats / LN_2])
                }),
            ),
            Call::Loss => {
                let (mse, vb) = (mean(&|i| self.mse(i)), mean(&|i| self.vb(i)));
                let weight = self.case.vb_weight.unwrap_or(chain_length as f64 / 1000.0);
                let hybrid = Expected {
                    value: mse.value + weight * vb.value,
                    size: mse.size + weight * vb.size,
                };
                put("loss", if self.case.objective == LIPV_OBJECTIVE_VLB { vb } else { hybrid });
                put("mse", mse);
                put("vb", vb);
            }
        }
    }

    fn step(&self, put: &mut dyn FnMut(&'static str, Expected)) {
        let guided =
            |i| match (self.get("model", i), self.input("uncond", i), self.case.guidance_scale) {
                (model, Some(uncond), scale) => sum(&[uncond, scale * model, -scale * uncond]),
                (model, None, _) => sum(&[model]),
            };
        let mut x0: Vec<_> =
            (0..self.case.size).map(|i| self.predicted_x0(self.get("x", i), guided(i))).collect();
        if let (quantile @ 0.001.., most) = self.case.threshold {
            let mut sizes: Vec<_> = x0.iter().map(|x0| x0.value.abs()).collect();
            sizes.sort_by(f64::total_cmp);
            let position = quantile * (sizes.len() - 1) as f64;
            let (below, above) = (sizes[position as usize], sizes[position.ceil() as usize]);
            let s = (below + (above - below) * position.fract()).clamp(1.0, most);
            let size = x0.iter().map(|x0| x0.size).fold(0.0, f64::max) / s;
            x0.iter_mut().for_each(|x0| *x0 = Expected { value: x0.value.clamp(-s, s) / s, size });
        }
        if self.case.sampler != LIPV_SAMPLER_DDPM {
            return self.ddim(x0, put);
        }
        for (i, x0) in x0.into_iter().enumerate() {
            let variance = self.log_variance(i).value.exp();
            let of_x =
                (1.0 - self.p) * (1.0 - self.beta).sqrt() / (1.0 - self.a) * self.get("x", i);
            let shift = variance * self.input("classifier_grad", i).unwrap_or(0.0);
            let mean = Expected {
                value: self.mean_from_x0() * x0.value + of_x + shift,
                size: self.mean_from_x0() * x0.size + of_x.abs() + shift.abs() * self.stretch(i),
            };
            let z = self.generated(self.t as u32, i).unwrap_or_else(|| self.get("noise", i));
            let spread = if self.is_first { 0.0 } else { self.case.temperature * variance.sqrt() };
            let size = mean.size + spread * (1.0 + z.abs()) * self.stretch(i);
            put("x_prev", Expected { value: mean.value + spread * z, size });
            put("mean", mean);
            put("log_variance", self.log_variance(i));
            put("x0", x0);
        }
    }

    fn ddim(&self, x0: Vec<Expected>, put: &mut dyn FnMut(&'static str, Expected)) {
        let (a, p, eta) = (self.a, self.p, self.case.eta);
        let variance =
            if self.is_first { 0.0 } else { eta * eta * (1.0 - p) / (1.0 - a) * self.beta };
        let keep = ((1.0 - p - variance) / (1.0 - a)).sqrt();
        let h = |a: f64, p: f64| (p / (1.0 - p) * (1.0 - a) / a).ln() / 2.0;
        let above = self.case.schedule.timesteps().into_iter().rfind(|&t| t > self.t);
        let weight = match above.filter(|_| self.case.sampler == LIPV_SAMPLER_MULTISTEP) {
            Some(t) if !self.is_first => {
                (h(a, p) / h(self.case.schedule.at(t).alpha_bar, a) / 2.0).min(0.5)
            }
            _ => 0.0,
        };
        for (i, mut x0) in x0.into_iter().enumerate() {
            if let Some(grad) = self.input("classifier_grad", i) {
                let shift = (1.0 - a) / a.sqrt() * grad;
                x0 = Expected { value: x0.value + shift, size: x0.size + shift.abs() };
            }
            let x0_above = self.input("previous_x0", i).unwrap_or(x0.value);
            let aim = x0.value + weight * (x0.value - x0_above);
            let of_aim = (1.0 + weight) * x0.size + weight * x0_above.abs();
            let mean = Expected {
                value: (p.sqrt() - keep * a.sqrt()) * aim + keep * self.get("x", i),
                size: (p.sqrt() + keep * a.sqrt()) * of_aim + keep * self.get("x", i).abs(),
            };
            let z = self.generated(self.t as u32, i).unwrap_or_else(|| self.get("noise", i));
            let spread = self.case.temperature * variance.sqrt();
            let size = mean.size + spread * (1.0 + z.abs());
            put("x_prev", Expected { value: mean.value + spread * z, size });
            put("mean", mean);
            put("x0", x0);
        }
    }

    /// The network's output less its target.
    fn miss(&self, i: usize) -> Expected {
        let (model, x0, noise) = (self.get("model", i), self.get("x0", i), self.get("noise", i));
        match self.case.prediction {
            LIPV_PREDICTION_EPSILON => sum(&[model - noise]),
            LIPV_PREDICTION_SAMPLE => sum(&[model - x0]),
            _ => sum(&[model, -self.a.sqrt() * noise, (1.0 - self.a).sqrt() * x0]),
        }
    }

    fn mse(&self, i: usize) -> Expected {
        Expected { value: self.miss(i).value.powi(2), size: self.miss(i).size.powi(2) }
    }

    fn vb(&self, i: usize) -> Expected {
        let (x0, log_variance) = (self.get("x0", i), self.log_variance(i).value);
        let predicted = self.predicted_x0(self.x_t(i).value, sum(&[self.get("model", i)])).value;
        let z = self.mean_from_x0() * (predicted - x0) / (log_variance / 2.0).exp();
        let u = log_variance - self.beta_tilde.ln();
        let nats = match self.case.data {
            _ if !self.is_first => sum(&[(u + (-u).exp_m1()) / 2.0, z * z / 2.0]),
            LIPV_DATA_CONTINUOUS => sum(&[(2.0 * PI).ln() / 2.0, log_variance / 2.0, z * z / 2.0]),
            _ => {
                let nats =
                    -pixel_probability(x0, predicted, (log_variance / 2.0).exp()).max(1e-12).ln();
                Expected { value: nats, size: nats + 1.0 }
            }
        };
        let cancellation = self.miss(i).size / self.miss(i).value.abs().max(1e-300);
        let size = nats.size + z.powi(2).min(nats.size * 2.0) * cancellation;
        Expected { value: nats.value / LN_2, size: size * self.stretch(i) / LN_2 }
    }
}

fn pixel_probability(x0: f64, mean: f64, deviation: f64) -> f64 {
    // (1 + tanh(w)) / 2, in the form that is accurate in the lower tail.
    let cdf = |z: f64| 1.0 / (1.0 + (-2.0 * (2.0 / PI).sqrt() * (z + 0.044715 * z.powi(3))).exp());
    let top = if x0 > 0.999 { f64::INFINITY } else { (x0 - mean + 1.0 / 255.0) / deviation };
    let bottom =
        if x0 < -0.999 { f64::NEG_INFINITY } else { (x0 - mean - 1.0 / 255.0) / deviation };
    if bottom > 0.0 { cdf(-bottom) - cdf(-top) } else { cdf(top) - cdf(bottom) }
}
