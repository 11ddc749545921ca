//! Reading the option structs, and the parts that they share.

use super::enums::*;
use super::schedule::lipv_schedule;
use crate::error::{Result, refuse, require};
use crate::job::{Dtype, Extent, Job, Packing, Steps, Tensor, Times};
use crate::math::formula::{Formula, Input, Limit, Prediction, VarianceKind};
use crate::{cpu, cuda};
use libc::c_void;

const LARGEST_STRUCT: usize = 4096;

/// The size that a struct states in its first field.
pub unsafe fn struct_size<T>(name: &'static str, pointer: *const T) -> Result<usize> {
    Extent::of(name, pointer.cast::<usize>(), 1).check()?;
    // SAFETY: every version of every struct starts with this field.
    let size = unsafe { pointer.cast::<usize>().read() };
    require!(
        (8..=LARGEST_STRUCT).contains(&size) && size % 8 == 0,
        LIPV_ERROR_STRUCT_SIZE,
        "struct_size is {size}: set it to the size of the struct, which is {} in this version",
        size_of::<T>()
    );
    Ok(size)
}

/// Copies the caller's struct, which may come from an older or a newer header.
///
/// # Safety
/// `T` must be all integers, floats and pointers, and `args` must have the size that it states.
pub unsafe fn read<T>(args: *const T) -> Result<T> {
    // SAFETY: the caller's promise.
    unsafe {
        let bytes = std::slice::from_raw_parts(args.cast::<u8>(), struct_size("args", args)?);
        let (known, unknown) = bytes.split_at(bytes.len().min(size_of::<T>()));
        if let Some(offset) = unknown.iter().position(|&byte| byte != 0) {
            refuse!(
                LIPV_ERROR_STRUCT_SIZE,
                "the struct sets byte {}, and this version of lipv knows only {}: upgrade lipv",
                known.len() + offset,
                known.len()
            );
        }
        let mut copy = std::mem::zeroed::<T>();
        (&raw mut copy).cast::<u8>().copy_from_nonoverlapping(known.as_ptr(), known.len());
        Ok(copy)
    }
}

/// The meaning of an enumeration whose constants count from 0.
pub fn choose<T: Copy, const N: usize>(name: &str, value: i32, meanings: [T; N]) -> Result<T> {
    match meanings.get(value as usize) {
        Some(&meaning) => Ok(meaning),
        None => refuse!(LIPV_ERROR_ENUM, "{name} is {value}, but its constants are 0 to {}", N - 1),
    }
}

/// A number for which 0 means `default`, and `LIPV_ZERO` means 0.
pub fn number_or(name: &str, value: f64, default: f64, least: f64) -> Result<f64> {
    require!(
        value.abs() <= f32::MAX.into() && value >= least,
        LIPV_ERROR_RANGE,
        "{name} is {value:?}, but must be finite{}",
        if least == 0.0 { " and not negative" } else { "" }
    );
    Ok(match value {
        0.0 => default,
        LIPV_ZERO => 0.0,
        _ => value,
    })
}

/// A job that is being put together, and where it will run.
pub struct Call<'a> {
    pub job: Job<'a>,
    pub dtype: Dtype,
    handle: Option<&'a lipv_schedule>,
    stream: Option<*mut c_void>,
}

/// Starts a [`Call`] from the fields that every struct has.
macro_rules! call {
    ($args:ident) => {
        $crate::abi::args::Call::new(
            ($args.batch, $args.sample_size),
            $args.dtype,
            $args.device,
            $args.stream,
        )
    };
}

/// The fields that describe a network's output, in the structs that take one.
macro_rules! network {
    ($args:ident) => {
        $crate::abi::args::Network {
            model_output: $args.model_output,
            v: $args.v,
            model_dtype: $args.model_dtype,
            layout: $args.layout,
            channels: $args.channels,
            prediction: $args.prediction,
            variance: $args.variance,
            clip: $args.clip,
        }
    };
}

pub(super) use {call, network};

pub struct Network {
    pub model_output: *const c_void,
    pub v: *const c_void,
    pub model_dtype: i32,
    pub layout: i32,
    pub channels: usize,
    pub prediction: i32,
    pub variance: i32,
    pub clip: f64,
}

fn dtype_or(name: &str, value: i32, default: Dtype) -> Result<Dtype> {
    choose(name, value, [default, Dtype::F32, Dtype::F64, Dtype::F16, Dtype::Bf16])
}

impl<'a> Call<'a> {
    #[inline(always)]
    pub fn new(
        shape: (usize, usize),
        dtype: i32,
        device: i32,
        stream: *mut c_void,
    ) -> Result<Self> {
        let dtype = dtype_or("dtype", dtype, Dtype::F32)?;
        let on_gpu = choose("device", device, [false, true])?;
        require!(
            on_gpu || stream.is_null(),
            LIPV_ERROR_CONFLICT,
            "stream is set, but device is not LIPV_DEVICE_CUDA"
        );
        let (batch, sample_size) = shape;
        let job = Job { batch, sample_size, double: dtype == Dtype::F64, ..Job::default() };
        Ok(Self { job, dtype, handle: None, stream: on_gpu.then_some(stream) })
    }

    /// Puts the samples at timestep `t`, or each at its own.
    pub fn at(&mut self, handle: &'a lipv_schedule, t: i64, t_per_sample: *const i64) -> Result {
        require!(
            t == 0 || t_per_sample.is_null(),
            LIPV_ERROR_CONFLICT,
            "both t ({t}) and t_per_sample are set: choose one"
        );
        let times = match t_per_sample.expose_provenance() {
            0 => Times::Shared(t),
            address => Times::PerSample(address),
        };
        let schedule = &handle.schedule;
        self.job.steps = Some(Steps { schedule, times, usable: schedule.timesteps.len() });
        self.handle = Some(handle);
        Ok(())
    }

    /// A tensor of the shape and type of x.
    pub fn dense(&self, name: &'static str, pointer: *const c_void) -> Tensor {
        Tensor::new(name, pointer, self.dtype, Packing::Dense)
    }

    pub fn per_sample(&self, name: &'static str, pointer: *const c_void) -> Tensor {
        Tensor::new(name, pointer, self.dtype.computed(), Packing::PerSample)
    }

    /// Sets the inputs and choices that come of a network's output, and returns that tensor.
    pub fn take_network(&mut self, network: Network) -> Result<Tensor> {
        use {Prediction::*, VarianceKind::*};
        let Network { channels, clip, .. } = network;
        let prediction = choose("prediction", network.prediction, [Epsilon, Sample, Velocity])?;
        let variance =
            choose("variance", network.variance, [LearnedRange, FixedSmall, FixedLarge])?;
        let channels_last = choose("layout", network.layout, [false, true])?;
        let dtype = dtype_or("model_dtype", network.model_dtype, self.dtype)?;
        require!(
            dtype == self.dtype || (self.dtype == Dtype::F32 && dtype != Dtype::F64),
            LIPV_ERROR_CONFLICT,
            "model_dtype must be the same as dtype, or a half type when dtype is LIPV_F32"
        );
        require!(
            variance == LearnedRange || network.v.is_null(),
            LIPV_ERROR_CONFLICT,
            "v is set, but the variance is fixed"
        );
        require!(
            channels_last || channels == 0,
            LIPV_ERROR_CONFLICT,
            "channels is {channels}, but layout is not LIPV_CHANNELS_LAST, which alone uses it"
        );
        require!(
            clip >= 0.0,
            LIPV_ERROR_RANGE,
            "clip is {clip:?}, but must be positive, or 0 for none"
        );

        let (size, paired) =
            (self.job.sample_size, variance == LearnedRange && network.v.is_null());
        if channels_last && paired && size > 0 {
            require!(
                channels > 0,
                LIPV_ERROR_MISSING,
                "LIPV_CHANNELS_LAST needs channels, those of x"
            );
            require!(
                size % channels == 0,
                LIPV_ERROR_CONFLICT,
                "sample_size ({size}) is not a multiple of channels ({channels})"
            );
        }
        let run = if channels_last { channels } else { size };
        let packing = if paired { Packing::Paired { run, half: 0 } } else { Packing::Dense };
        let model = Tensor::new("model_output", network.model_output, dtype, packing);
        self.job.set(Input::Model, Some(model));
        self.job.set(Input::V, model.second_half().or(model.like("v", network.v).optional()));

        self.job.require_signal_for(prediction);
        (self.job.choices.prediction, self.job.choices.variance) = (prediction, variance);
        if clip > 0.0 {
            (self.job.choices.limit, self.job.settings.limit) = (Limit::Clip, clip);
        }
        Ok(model)
    }

    /// # Safety
    /// The buffers must be as large as the job says, on its device.
    pub unsafe fn run<K: Formula>(&self) -> Result {
        // SAFETY: the caller's promise.
        let job = unsafe { self.job.check() }?;
        match self.stream {
            None => cpu::run::<K>(&job),
            Some(stream) => cuda::run::<K>(&job, self.handle.map(|handle| &handle.on_gpus), stream),
        }
    }
}
