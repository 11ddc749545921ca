//! Checks a job's memory, and queues its kernels.

use super::context::Context;
use super::driver::*;
use super::tables::{DeviceTables, Uploaded};
use super::variant::{Arguments, BLOCK, HostTimeList, Pass, Sharing, Spread, TimeSource, Variant};
use super::{kernel, quantile};
use crate::error::{Result, refuse, require};
use crate::job::{Checked, HostTimes, Tensor, Tensors};
use crate::math::formula::Formula;
use crate::math::loss::MaskAverage;
use crate::math::normal::STARTING_STREAM;
use crate::math::signature::AVERAGES;

const MOST_GRID_ROWS: usize = 65535;

/// Where a job runs, and where its timesteps are.
#[derive(Clone, Copy)]
struct Queue<'a> {
    context: &'a Context,
    stream: Stream,
    /// None if they are on the device.
    times: Option<HostTimes<'a>>,
    tables: Option<&'a DeviceTables>,
}

#[inline(never)]
pub fn run<K: Formula>(job: Checked, tables: Option<&DeviceTables>, stream: Stream) -> Result {
    let context = &enter_context(Driver::get()?, job, stream)?;
    require!(
        job.draw().is_none() || !context.driver.is_capturing(stream)?,
        LIPV_ERROR_CONFLICT,
        "a CUDA graph would repeat this generator's noise at every launch: pass noise, and fill it \
         with lipv_normal before each launch"
    );
    let t = job.steps().map(|steps| steps.times).filter(|times| times.count > 0);
    let times = match t.map_or(Ok(None), |times| device_of(context.driver, times.address))? {
        Some(device) => check_device("t", device, context).map(|()| None)?,
        // SAFETY: the driver has said that any timesteps are not on a device.
        None => Some(unsafe { job.host_times() }?),
    };
    let queue = Queue { context, stream, times, tables };
    if !job.has_mask() {
        return queue.run::<K>(job);
    }
    context.with_scratch(8 * job.batch(), stream, |scratch| {
        let untimed = Queue { times: Some(HostTimes::Shared(0)), ..queue };
        let first = |mask: Checked| untimed.run::<MaskAverage>(mask);
        // SAFETY: there is room for a number of either type for each sample.
        unsafe { job.after_averaging_the_mask(scratch, first, |job| queue.run::<K>(job)) }
    })
}

/// A compiled pass.
struct Kernel {
    function: Handle,
    spread: Spread,
    takes_host_times: bool,
}

impl Queue<'_> {
    /// Whatever can be refused comes before the first kernel that writes an output.
    fn run<K: Formula>(self, job: Checked) -> Result {
        let Self { context, stream, .. } = self;
        let source = match self.times {
            Some(HostTimes::Shared(_)) => TimeSource::Shared,
            Some(HostTimes::PerSample(_)) => TimeSource::Host,
            None => TimeSource::Device,
        };
        let (variant, spread) = Variant::new::<K>(job, source);
        let uploaded = match (job.steps(), self.tables) {
            (Some(steps), Some(tables)) if source != TimeSource::Shared => {
                Some(tables.get(context, stream, steps)?)
            }
            _ => None,
        };
        let mut arguments = self.arguments(job, &variant, spread, uploaded)?;
        let kernel = |pass| {
            let (variant, spread) = variant.pass(pass, spread);
            let function = context.kernel(&variant, kernel::source::<K>)?;
            Ok(Kernel { function, spread, takes_host_times: variant.times == TimeSource::Host })
        };
        let (apply, batch) = (kernel(Pass::Apply)?, job.batch());

        if variant.sharing != Sharing::Scratch {
            self.launch(&apply, batch, &mut arguments)?;
        } else if variant.thresholds {
            let (count, pick) = (kernel(Pass::Count)?, kernel(Pass::Pick)?);
            let bytes = batch * quantile::SCRATCH_BYTES;
            context.with_scratch(bytes, stream, |scratch| {
                arguments.scratch = scratch;
                // SAFETY: this is the scratch, on its stream.
                unsafe { context.driver.cuMemsetD32Async(scratch, 0, bytes / 4, stream.handle()) }?;
                for byte in (0..if variant.double { 8 } else { 4 }).rev() {
                    arguments.shift = 8 * byte;
                    self.launch(&count, batch, &mut arguments)?;
                    self.launch(&pick, batch, &mut arguments)?;
                }
                self.launch(&apply, batch, &mut arguments)
            })?;
        } else {
            let total = kernel(Pass::Total)?;
            context.with_scratch(batch * AVERAGES * spread.parts * 8, stream, |scratch| {
                arguments.scratch = scratch;
                self.launch(&apply, batch, &mut arguments)?;
                self.launch(&total, batch, &mut arguments)
            })?;
        }
        uploaded.map_or(Ok(()), |tables| tables.note_use(context.driver, stream))
    }

    fn launch(self, kernel: &Kernel, batch: usize, arguments: &mut Arguments) -> Result {
        let (Spread { team, parts }, mut list): (_, HostTimeList) = (kernel.spread, [0; _]);
        let rows = BLOCK / team;
        let per_launch = if kernel.takes_host_times { list.len() } else { rows * MOST_GRID_ROWS };
        for first in (0..batch).step_by(per_launch) {
            let end = batch.min(first + per_launch);
            (arguments.first, arguments.end) = (first, end);
            if let Some(HostTimes::PerSample(times)) = self.times {
                list.iter_mut().zip(&times[first..end]).for_each(|(to, &t)| *to = t as u32);
            }
            let config = LaunchConfig {
                grid: [parts as u32, (end - first).div_ceil(rows) as u32, 1],
                block: [team as u32, rows as u32, 1],
                stream: self.stream.handle(),
                ..LaunchConfig::default()
            };
            let parameters = [(&raw const *arguments).cast(), (&raw const list).cast()];
            // SAFETY: the kernel was written for these parameters, and its buffers are checked.
            unsafe {
                self.context.driver.cuLaunchKernelEx(
                    &config,
                    kernel.function,
                    parameters.as_ptr(),
                    0,
                )
            }?;
        }
        Ok(())
    }

    fn arguments(
        self,
        job: Checked,
        variant: &Variant,
        spread: Spread,
        uploaded: Option<Uploaded>,
    ) -> Result<Arguments> {
        fn addresses<const N: usize>(tensors: &Tensors<N>) -> [usize; N] {
            tensors.places.map(|tensor| tensor.address)
        }
        let (size, run, rank) = (job.sample_size(), job.run_length(), job.rank().unwrap_or(0));
        // Histograms count in 32 bits, and dividing by a reciprocal is exact only so far.
        require!(
            !(variant.thresholds || variant.channels_last) || size < 1 << 31,
            LIPV_ERROR_TOO_LARGE,
            "sample_size is {size}, but on a GPU thresholding and channels-last need it below 2^31"
        );
        let bits = |value: f64| match variant.double {
            true => value.to_bits(),
            false => (value as f32).to_bits().into(),
        };
        let mut arguments = Arguments {
            inputs: addresses(job.inputs()),
            factors: addresses(job.factors()),
            outputs: addresses(job.outputs()),
            averages: addresses(job.averages()),
            sample_size: size,
            run,
            run_reciprocal: (1usize << 63).div_ceil(run),
            runs_in_a_sample: (size / run) as u32,
            key: job.draw().map_or(0, |draw| draw.key),
            first_sample: job.draw().map_or(0, |draw| draw.first_sample),
            settings: job.settings().map(bits),
            shared_t: STARTING_STREAM,
            ranks: [rank as u32, (rank + 1).min(size - 1) as u32],
            parts: spread.parts as u32,
            ..Arguments::default()
        };
        let Some(steps) = job.steps() else { return Ok(arguments) };
        if let Some(HostTimes::Shared(t)) = self.times {
            let step = steps.table.doubles[steps.schedule.position(t) as usize];
            return Ok(Arguments { shared_t: t as u32, shared_step: step.map(bits), ..arguments });
        }
        let uploaded = uploaded.expect("a job with a schedule has its tables");
        arguments.table = if variant.double { uploaded.doubles } else { uploaded.singles };
        arguments.positions = uploaded.positions;
        arguments.training_steps = steps.schedule.training_steps();
        arguments.usable = steps.usable as u32;
        arguments.times = steps.times.address;
        arguments.time_stride = if steps.times.count == 1 { 0 } else { size_of::<i64>() };
        Ok(arguments)
    }
}

fn device_of(driver: &Driver, address: usize) -> Result<Option<i32>> {
    let [kind, device] =
        driver.describe(address, [ATTRIBUTE_MEMORY_TYPE, ATTRIBUTE_DEVICE_ORDINAL])?;
    Ok((kind == MEMORY_TYPE_DEVICE).then_some(device as i32))
}

fn check_device(name: &str, device: i32, context: &Context) -> Result {
    require!(
        device == context.device,
        LIPV_ERROR_DEVICE_POINTER,
        "{name} is on GPU {device}, but the call runs on GPU {}",
        context.device
    );
    Ok(())
}

/// Enters the stream's context, if every buffer is on its GPU.
fn enter_context(driver: &'static Driver, job: Checked, stream: Stream) -> Result<Context> {
    let mut entered = None;
    for &Tensor { name, address, .. } in job.buffers() {
        let Some(device) = device_of(driver, address)? else {
            refuse!(
                LIPV_ERROR_DEVICE_POINTER,
                "{name} ({address:#x}) is not GPU memory, but device is LIPV_DEVICE_CUDA"
            );
        };
        let context = entered.map_or_else(|| Context::of_stream(driver, stream, device), Ok)?;
        check_device(name, device, &context)?;
        entered = Some(context);
    }
    Ok(entered.expect("a job has an output"))
}
