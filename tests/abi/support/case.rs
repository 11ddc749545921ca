//! One call over a batch, described apart from how its tensors lie in memory.

use super::buffers::Buffers;
use super::memory::{Device, decode};
use super::random::Random;
use super::{Schedule, batch_of, loss_args, ok, step_args};
use lipv::*;
use std::collections::BTreeMap;
use std::ptr::null_mut;
use std::sync::Arc;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Call {
    Step,
    Loss,
    Variance,
    Normal,
    AddNoise,
    Prior,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Layout {
    First,
    Last(usize),
    /// The case's tensors are channels first, and are stored channels last.
    LastInMemory(usize),
    Separate,
}

/// Tensors by name, each in the order of x. "model" and "grad" are the mean channels alone.
pub type Tensors = BTreeMap<&'static str, Vec<f64>>;

#[derive(Clone)]
pub struct Case {
    pub call: Call,
    pub schedule: Arc<Schedule>,
    /// One for the batch, or one for each sample.
    pub t: Vec<i64>,
    pub t_on_device: bool,
    pub batch: usize,
    pub size: usize,
    pub dtype: i32,
    pub model_dtype: i32,
    pub layout: Layout,
    pub prediction: i32,
    pub variance: i32,
    pub clip: f64,
    pub threshold: (f64, f64),
    pub guidance_scale: f64,
    pub temperature: f64,
    pub sampler: i32,
    pub eta: f64,
    pub seed: Option<u64>,
    pub draws: u64,
    pub first_sample: u64,
    pub data: i32,
    pub objective: i32,
    pub vb_weight: Option<f64>,
    pub inputs: Tensors,
    pub wanted: Vec<&'static str>,
    pub in_place: bool,
    /// Seeds the buffers' alignments.
    pub placement: u64,
}

impl Case {
    pub fn new(
        call: Call,
        schedule: impl Into<Arc<Schedule>>,
        t: Vec<i64>,
        batch: usize,
        size: usize,
    ) -> Self {
        let wanted: &[_] = match call {
            Call::Step => &["x_prev", "mean", "log_variance", "x0"],
            Call::Loss => &["loss", "mse", "vb", "grad", "grad_x0", "grad_noise"],
            Call::Variance => &["variance", "log_variance"],
            Call::Normal => &["normal"],
            Call::AddNoise => &["x_t"],
            Call::Prior => &["prior_bpd"],
        };
        Self {
            call,
            schedule: schedule.into(),
            t,
            t_on_device: false,
            batch,
            size,
            dtype: LIPV_F64,
            model_dtype: LIPV_F64,
            layout: Layout::First,
            prediction: 0,
            variance: 0,
            clip: 0.0,
            threshold: (0.0, 0.0),
            guidance_scale: 1.0,
            temperature: 1.0,
            sampler: LIPV_SAMPLER_DDPM,
            eta: 0.0,
            seed: None,
            draws: 0,
            first_sample: 0,
            data: LIPV_DATA_PIXELS,
            objective: 0,
            vb_weight: None,
            inputs: Tensors::new(),
            wanted: wanted.into(),
            in_place: false,
            placement: 0,
        }
    }

    pub fn with<const N: usize>(mut self, inputs: [(&'static str, Vec<f64>); N]) -> Self {
        self.inputs.extend(inputs);
        self
    }

    pub fn in_dtype(&self, dtype: i32) -> Self {
        Self { dtype, model_dtype: dtype, ..self.clone() }
    }

    pub fn t_of(&self, sample: usize) -> i64 {
        self.t[sample % self.t.len()]
    }

    /// The same call for some of the samples.
    pub fn shard(&self, samples: std::ops::Range<usize>) -> Self {
        let mut shard = self.clone();
        for values in shard.inputs.values_mut() {
            let each = values.len() / self.batch;
            *values = values[samples.start * each..samples.end * each].into();
        }
        shard.first_sample += self.seed.map_or(0, |_| samples.start as u64);
        (shard.batch, shard.t) = (samples.len(), samples.map(|sample| self.t_of(sample)).collect());
        shard
    }

    pub fn dtype_of(&self, name: &str) -> i32 {
        match name {
            "model" | "uncond" | "grad" | "grad_v" => self.model_dtype,
            "v" if self.call != Call::Variance => self.model_dtype,
            _ if is_per_sample(name) && self.dtype != LIPV_F64 => LIPV_F32,
            _ => self.dtype,
        }
    }

    /// The run that the mean channels and v alternate in, if they share a buffer.
    pub fn run_length(&self) -> Option<usize> {
        match (self.variance, self.layout) {
            (LIPV_VARIANCE_LEARNED_RANGE, Layout::First) => Some(self.size),
            (
                LIPV_VARIANCE_LEARNED_RANGE,
                Layout::Last(channels) | Layout::LastInMemory(channels),
            ) => Some(channels),
            _ => None,
        }
    }

    /// An input in the order of memory.
    pub fn stored(&self, name: &str) -> Option<Vec<f64>> {
        let values = self.inputs.get(name)?;
        Some(match self.layout {
            Layout::LastInMemory(channels) if !is_per_sample(name) => {
                self.transposed(values, channels)
            }
            _ => values.clone(),
        })
    }

    /// Swaps the axes of samples that have `rows` rows.
    fn transposed(&self, values: &[f64], rows: usize) -> Vec<f64> {
        let from = |i: usize| i % rows * (self.size / rows) + i / rows;
        values
            .chunks(self.size)
            .flat_map(|sample| (0..self.size).map(|i| sample[from(i)]))
            .collect()
    }

    pub fn run(&self, device: &dyn Device) -> Tensors {
        let mut buffers =
            Buffers { case: self, device, random: Random::new(self.placement), made: vec![] };
        ok(unsafe { self.call_with(&mut buffers) });
        let mut results = Tensors::new();
        for (name, made) in buffers.made.iter().filter_map(|made| Some((made.output?, made))) {
            let values = decode(&made.buffer.read(), self.dtype_of(name));
            match self.run_length().filter(|_| name == "grad") {
                Some(run) => {
                    results.extend(["grad", "grad_v"].into_iter().zip(unpair(&values, run)))
                }
                None => results.extend([(name, values)]),
            }
        }
        if let Layout::LastInMemory(channels) = self.layout {
            for (_, values) in results.iter_mut().filter(|(name, _)| !is_per_sample(name)) {
                *values = self.transposed(values, self.size / channels);
            }
        }
        results
    }

    unsafe fn call_with(&self, b: &mut Buffers) -> lipv_status {
        let batch = &b.device.place(batch_of(self.dtype, self.batch, self.size));
        let (schedule, mut t, t_count) = (self.schedule.0, self.t.as_ptr(), self.t.len());
        if self.t_on_device {
            let bytes: Vec<_> = self.t.iter().flat_map(|t| t.to_ne_bytes()).collect();
            t = b.make("t", &bytes, 8).cast();
        }
        let (layout, channels) = match self.layout {
            Layout::Last(channels) => (LIPV_CHANNELS_LAST, channels),
            Layout::LastInMemory(channels) => (LIPV_CHANNELS_LAST_IN_MEMORY, channels),
            _ => (LIPV_CHANNELS_FIRST, 0),
        };
        let separate =
            self.variance == LIPV_VARIANCE_LEARNED_RANGE && self.layout == Layout::Separate;
        let (draws, first_sample) = (self.draws, self.first_sample);
        let mut state = self.seed.map(|seed| lipv_generator { seed, draws, first_sample });
        let generator = state.as_mut().map_or(null_mut(), std::ptr::from_mut);
        macro_rules! network {
            ($type:ident { $($fields:tt)* }) => {
                &$type {
                    layout, channels,
                    model_output: b.input("model"),
                    model_output_size: self.batch * self.size * self.run_length().map_or(1, |_| 2),
                    v: if separate { b.input("v") } else { null_mut() },
                    model_dtype: self.model_dtype, prediction: self.prediction,
                    variance: self.variance, clip: self.clip,
                    $($fields)*
                }
            };
        }
        let status = unsafe {
            match self.call {
                Call::Step => lipv_step(
                    schedule,
                    batch,
                    t,
                    t_count,
                    network!(lipv_step_args {
                        x: b.input("x"),
                        noise: if self.seed.is_none() { b.input("noise") } else { null_mut() },
                        uncond: b.input("uncond"),
                        classifier_grad: b.input("classifier_grad"),
                        previous_x0: b.input("previous_x0"),
                        x_prev: b.output("x_prev", "x"),
                        mean: b.output("mean", "noise"),
                        log_variance: b.output("log_variance", "classifier_grad"),
                        x0: b.output("x0", "previous_x0"),
                        sampler: self.sampler,
                        eta: self.eta,
                        generator,
                        temperature: self.temperature,
                        threshold_quantile: self.threshold.0,
                        threshold_max: self.threshold.1,
                        guidance_scale: self.guidance_scale,
                        ..step_args()
                    }),
                ),
                Call::Loss => lipv_loss(
                    schedule,
                    batch,
                    t,
                    t_count,
                    network!(lipv_loss_args {
                        x0: b.input("x0"),
                        noise: b.input("noise"),
                        mask: b.input("mask"),
                        weights: b.input("weights"),
                        mse_weights: b.input("mse_weights"),
                        loss: b.output("loss", "weights"),
                        mse: b.output("mse", ""),
                        vb: b.output("vb", ""),
                        grad: b.output("grad", "model"),
                        grad_v: if separate { b.output("grad_v", "v") } else { null_mut() },
                        grad_x0: b.output("grad_x0", "x0"),
                        grad_noise: b.output("grad_noise", "mask"),
                        data: self.data,
                        objective: self.objective,
                        vb_weight: self.vb_weight.unwrap_or(LIPV_PAPER_VB_WEIGHT.into()),
                        ..loss_args()
                    }),
                ),
                Call::Variance => {
                    let (v, variance) = (b.input("v"), b.output("variance", "v"));
                    lipv_variance_at(
                        schedule,
                        batch,
                        t,
                        t_count,
                        v,
                        variance,
                        b.output("log_variance", ""),
                    )
                }
                Call::Normal => lipv_normal(batch, generator, b.output("normal", "")),
                Call::AddNoise => {
                    let (x0, noise) = (b.input("x0"), b.input("noise"));
                    lipv_add_noise(schedule, batch, t, t_count, x0, noise, b.output("x_t", "x0"))
                }
                Call::Prior => {
                    lipv_prior_bpd(schedule, batch, b.input("x0"), b.output("prior_bpd", ""))
                }
            }
        };
        assert!(
            status != LIPV_OK || state.is_none_or(|state| state.draws == draws.wrapping_add(1))
        );
        status
    }
}

/// For a failure's message: the options, without the tensors.
impl std::fmt::Display for Case {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let shape = (self.call, self.batch, self.size, self.dtype, self.model_dtype, self.layout);
        let maths =
            (self.prediction, self.variance, self.clip, self.threshold, self.data, self.objective);
        write!(f, "sampler {} at eta {}, ", self.sampler, self.eta)?;
        write!(f, "{shape:?} {maths:?} seed {:?}, in place {}", self.seed, self.in_place)
    }
}

pub fn is_per_sample(name: &str) -> bool {
    ["weights", "mse_weights", "loss", "mse", "vb", "prior_bpd"].contains(&name)
}

pub fn unpair(values: &[f64], run: usize) -> [Vec<f64>; 2] {
    [0, 1].map(|half| values.chunks(run).skip(half).step_by(2).flatten().copied().collect())
}
