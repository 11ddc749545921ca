//! Checks a job's memory, and queues its kernel.

use super::context::{Context, Tables};
use super::driver::*;
use super::kernel;
use super::ptx::GROUP;
use super::variant::{Arguments, HostSteps, TimeSource, Variant, run_of};
use crate::error::{Result, refuse, require};
use crate::job::{Checked, Dtype, HostTimes, Steps, Tensor, Times};
use crate::math::formula::Formula;
use libc::c_void;

const MOST_GRID_ROWS: usize = 65535;
/// The largest cluster that every GPU with clusters allows.
const MOST_CLUSTER_BLOCKS: usize = 8;

pub fn run<K: Formula>(job: &Checked, tables: Option<&Tables>, stream: *mut c_void) -> Result {
    if job.is_empty() {
        // SAFETY: an empty job's array of timesteps is not read.
        return unsafe { job.host_times() }.map(drop);
    }
    let (driver, stream) = (Driver::get()?, stream.expose_provenance());
    let context = enter_context(driver, job, stream)?;
    let source = match job.steps {
        None => TimeSource::None,
        Some(Steps { times: Times::Shared(_), .. }) => TimeSource::Shared,
        Some(Steps { times: Times::PerSample(address), .. }) => match device_of(driver, address)? {
            None => TimeSource::Host,
            Some(device) => {
                check_device("t_per_sample", device, &context).map(|()| TimeSource::Device)?
            }
        },
    };
    let times = match source {
        TimeSource::Device => HostTimes::Shared(0),
        // SAFETY: the driver has said that any array is not on a device.
        _ => unsafe { job.host_times() }?,
    };

    let variant = Variant::new::<K>(job, source, context.capability()?);
    require!(
        variant.capability >= 80 || job.outputs.iter().flatten().all(|t| t.dtype != Dtype::Bf16),
        LIPV_ERROR_UNSUPPORTED,
        "bf16 outputs need a GPU of compute capability 8.0 or later"
    );
    let mut arguments = arguments(job, &variant)?;
    let function = context.kernel(&variant, kernel::source::<K>)?;
    let step_of = |sample| {
        let t = times.of(sample);
        [t as u32, job.steps.map_or(0, |steps| steps.schedule.position(t))]
    };
    if let (Some(steps), Some(tables)) = (job.steps, tables) {
        let uploaded = tables.get(&context, steps.schedule)?;
        arguments.table = if job.double { uploaded.doubles } else { uploaded.singles };
        arguments.positions = uploaded.positions;
        arguments.training_steps = steps.schedule.training_steps();
        arguments.usable = steps.usable as u32;
        arguments.shared_step = step_of(0);
        if let Times::PerSample(address) = steps.times {
            arguments.times = address;
        }
    }

    let (threads, rows, blocks) = geometry(&variant, job.sample_size);
    let mut host_steps: HostSteps = [[0; 2]; _];
    let per_launch =
        if source == TimeSource::Host { host_steps.len() } else { rows * MOST_GRID_ROWS };
    let mut cluster = LaunchAttribute { id: LAUNCH_CLUSTER_DIMENSION, padding: 0, value: [0; 16] };
    cluster.value[..3].copy_from_slice(&[blocks as u32, 1, 1]);
    for first in (0..job.batch).step_by(per_launch) {
        (arguments.first, arguments.end) = (first, job.batch.min(first + per_launch));
        if source == TimeSource::Host {
            (first..arguments.end).for_each(|sample| host_steps[sample - first] = step_of(sample));
        }
        let config = LaunchConfig {
            grid: [blocks as u32, (arguments.end - first).div_ceil(rows) as u32, 1],
            block: [threads as u32, rows as u32, 1],
            shared_bytes: 0,
            stream,
            attributes: &cluster,
            attribute_count: variant.uses_clusters().into(),
        };
        let parameters = [(&raw const arguments).cast(), (&raw const host_steps).cast()];
        // SAFETY: the kernel was written for these parameters, and its buffers are checked.
        unsafe { driver.cuLaunchKernelEx(&config, function, parameters.as_ptr(), 0) }?;
    }
    Ok(())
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
fn enter_context(driver: &'static Driver, job: &Checked, stream: Handle) -> Result<Context> {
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
    Ok(entered.expect("a job that is not empty has an output"))
}

fn arguments(job: &Checked, variant: &Variant) -> Result<Arguments> {
    let (size, run) = (job.sample_size, run_of(job));
    // Histograms count in 32 bits, and dividing by a reciprocal is exact only so far.
    require!(
        !(variant.ranks || variant.channels_last) || size < 1 << 31,
        LIPV_ERROR_TOO_LARGE,
        "sample_size is {size}, but on a GPU thresholding and channels-last need it below 2^31"
    );
    let address = |tensor: Option<Tensor>| tensor.map_or(0, |tensor| tensor.address);
    let bits =
        |value: f64| if job.double { value.to_bits() } else { (value as f32).to_bits().into() };
    let rank = job.rank.unwrap_or(0);
    Ok(Arguments {
        inputs: job.inputs.map(address),
        outputs: job.outputs.map(address),
        means: job.means.map(address),
        weights: address(job.weights),
        sample_size: size,
        run,
        run_reciprocal: (1usize << 63).div_ceil(run),
        seed: job.generator.map_or(0, |generator| generator.seed),
        first_sample: job.generator.map_or(0, |generator| generator.first_sample),
        settings: job.settings.map(bits),
        ranks: [rank as u32, (rank + 1).min(size - 1) as u32],
        ..Arguments::default()
    })
}

/// Threads to a sample in a block, samples in a block, and blocks to a sample. They depend on the
/// sample's size alone, so that its sums do not depend on the batch.
fn geometry(variant: &Variant, sample_size: usize) -> (usize, usize, usize) {
    let (block, _) = variant.residency();
    let wanted = sample_size.div_ceil(GROUP * variant.groups());
    if !variant.cooperates() {
        let threads = wanted.next_power_of_two().min(block);
        return (threads, block / threads, wanted.div_ceil(threads));
    }
    let threads = wanted.next_multiple_of(32).min(block);
    let most_blocks = if variant.uses_clusters() { MOST_CLUSTER_BLOCKS } else { 1 };
    (threads, 1, wanted.div_ceil(2 * threads).min(most_blocks))
}
