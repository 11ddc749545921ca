//! One call over a batch, described apart from how its tensors lie in memory.

use super::memory::{Buffer, Device, decode, element_size, encode};
use super::random::Random;
use super::{Schedule, args, ok};
use lipv::*;
use std::collections::BTreeMap;
use std::ffi::c_void;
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
    pub seed: Option<u64>,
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
            Call::Loss => &["loss", "mse", "vb", "grad"],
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
            seed: None,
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
    fn run_length(&self) -> Option<usize> {
        match (self.variance, self.layout) {
            (LIPV_VARIANCE_LEARNED_RANGE, Layout::First) => Some(self.size),
            (LIPV_VARIANCE_LEARNED_RANGE, Layout::Last(channels)) => Some(channels),
            _ => None,
        }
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
        results
    }

    unsafe fn call_with(&self, b: &mut Buffers) -> lipv_status {
        let (batch, sample_size, dtype, schedule) =
            (self.batch, self.size, self.dtype, self.schedule.0);
        let (device, stream) = b.device.fields();
        let (t, t_per_sample) = match (self.t.len(), self.t_on_device) {
            (1, false) => (self.t[0], std::ptr::null()),
            (_, false) => (0, self.t.as_ptr()),
            (_, true) => {
                let bytes: Vec<_> = (0..batch).flat_map(|i| self.t_of(i).to_ne_bytes()).collect();
                (0, b.make("t", &bytes, 8).cast_const().cast())
            }
        };
        let (layout, channels) = match self.layout {
            Layout::Last(channels) => (LIPV_CHANNELS_LAST, channels),
            _ => (LIPV_CHANNELS_FIRST, 0),
        };
        let separate =
            self.variance == LIPV_VARIANCE_LEARNED_RANGE && self.layout == Layout::Separate;
        let explicit = |value: f64| if value == 0.0 { LIPV_ZERO } else { value };
        macro_rules! batch {
            ($type:ident { $($fields:tt)* }) => {
                &args!($type { batch, sample_size, dtype, device, stream, $($fields)* })
            };
        }
        macro_rules! network {
            ($type:ident { $($fields:tt)* }) => {
                batch!($type {
                    t, t_per_sample, layout, channels,
                    model_output: b.input("model"),
                    v: if separate { b.input("v") } else { null_mut() },
                    model_dtype: self.model_dtype, prediction: self.prediction,
                    variance: self.variance, clip: self.clip,
                    $($fields)*
                })
            };
        }
        unsafe {
            match self.call {
                Call::Step => lipv_step(
                    schedule,
                    network!(lipv_step_args {
                        x: b.input("x"),
                        noise: if self.seed.is_none() { b.input("noise") } else { null_mut() },
                        uncond: b.input("uncond"),
                        classifier_grad: b.input("classifier_grad"),
                        x_prev: b.output("x_prev", "x"),
                        mean: b.output("mean", "noise"),
                        log_variance: b.output("log_variance", "classifier_grad"),
                        x0: b.output("x0", ""),
                        seed: self.seed.unwrap_or(0),
                        use_seed: (self.seed == Some(0)).into(),
                        first_sample: self.first_sample,
                        temperature: explicit(self.temperature),
                        threshold_quantile: self.threshold.0,
                        threshold_max: self.threshold.1,
                        guidance_scale: explicit(self.guidance_scale),
                    }),
                ),
                Call::Loss => lipv_loss(
                    schedule,
                    network!(lipv_loss_args {
                        x0: b.input("x0"),
                        noise: b.input("noise"),
                        weights: b.input("weights"),
                        loss: b.output("loss", "weights"),
                        mse: b.output("mse", ""),
                        vb: b.output("vb", ""),
                        grad: b.output("grad", "model"),
                        grad_v: if separate { b.output("grad_v", "v") } else { null_mut() },
                        data: self.data,
                        objective: self.objective,
                        vb_weight: self.vb_weight.map_or(0.0, explicit),
                    }),
                ),
                Call::Variance => lipv_variance_at(
                    schedule,
                    batch!(lipv_variance_at_args {
                        t,
                        t_per_sample,
                        v: b.input("v"),
                        variance: b.output("variance", "v"),
                        log_variance: b.output("log_variance", ""),
                    }),
                ),
                Call::Normal => lipv_normal(batch!(lipv_normal_args {
                    seed: self.seed.unwrap(),
                    first_sample: self.first_sample,
                    out: b.output("normal", ""),
                })),
                Call::AddNoise => lipv_add_noise(
                    schedule,
                    batch!(lipv_add_noise_args {
                        t,
                        t_per_sample,
                        x0: b.input("x0"),
                        noise: b.input("noise"),
                        x_t: b.output("x_t", "x0"),
                    }),
                ),
                Call::Prior => lipv_prior_bpd(
                    schedule,
                    batch!(lipv_prior_bpd_args {
                        x0: b.input("x0"),
                        out: b.output("prior_bpd", ""),
                    }),
                ),
            }
        }
    }
}

/// For a failure's message: the options, without the tensors.
impl std::fmt::Display for Case {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let shape = (self.call, self.batch, self.size, self.dtype, self.model_dtype, self.layout);
        let maths =
            (self.prediction, self.variance, self.clip, self.threshold, self.data, self.objective);
        write!(f, "{shape:?} {maths:?} seed {:?}, in place {}", self.seed, self.in_place)
    }
}

pub fn is_per_sample(name: &str) -> bool {
    ["weights", "loss", "mse", "vb", "prior_bpd"].contains(&name)
}

pub fn unpair(values: &[f64], run: usize) -> [Vec<f64>; 2] {
    [0, 1].map(|half| values.chunks(run).skip(half).step_by(2).flatten().copied().collect())
}

struct Made {
    name: &'static str,
    buffer: Box<dyn Buffer>,
    output: Option<&'static str>,
}

struct Buffers<'a> {
    case: &'a Case,
    device: &'a dyn Device,
    random: Random,
    made: Vec<Made>,
}

impl Buffers<'_> {
    fn make(&mut self, name: &'static str, bytes: &[u8], element: usize) -> *mut c_void {
        let skew = element * self.random.below(17) * self.random.below(2);
        self.made.push(Made { name, buffer: self.device.buffer(bytes, skew), output: None });
        self.made[self.made.len() - 1].buffer.pointer()
    }

    fn input(&mut self, name: &'static str) -> *mut c_void {
        let Some(mut values) = self.case.inputs.get(name).cloned() else { return null_mut() };
        if let (Some(run), "model" | "uncond") = (self.case.run_length(), name) {
            // Nothing may depend on the unconditional v.
            let v = if name == "model" {
                &self.case.inputs["v"]
            } else {
                &vec![f64::NAN; values.len()]
            };
            values =
                values.chunks(run).zip(v.chunks(run)).flat_map(|(a, b)| [a, b].concat()).collect();
        }
        let dtype = self.case.dtype_of(name);
        self.make(name, &encode(&values, dtype), element_size(dtype))
    }

    /// In place, the output is the input `replaces`, if the call has that.
    fn output(&mut self, name: &'static str, replaces: &str) -> *mut c_void {
        let case = self.case;
        if !case.wanted.contains(&if name == "grad_v" { "grad" } else { name }) {
            return null_mut();
        }
        let replaced = self.made.iter().position(|made| case.in_place && made.name == replaces);
        let index = replaced.unwrap_or_else(|| {
            let halves = if name == "grad" && case.run_length().is_some() { 2 } else { 1 };
            let count = case.batch * if is_per_sample(name) { 1 } else { halves * case.size };
            let dtype = case.dtype_of(name);
            self.make("output", &encode(&vec![-777.0; count], dtype), element_size(dtype));
            self.made.len() - 1
        });
        self.made[index].output = Some(name);
        self.made[index].buffer.pointer()
    }
}
