//! What only the mock driver can show: two GPUs, launch shapes, and calls that are held up.

use super::fill;
use super::gpu::assert_like_the_cpu;
use crate::support::case::Case;
use crate::support::gpu::{DRIVER, Gpu, cu};
use crate::support::memory::Device;
use crate::support::random::random_case;
use crate::support::{Schedule, assert_refused, batch_of, loss_args, ok, step_args};
use lipv::*;
use std::ffi::c_void;
use std::ptr::null_mut;

fn count(hook: &str, out: &mut [[u32; 4]]) -> usize {
    type Hook = unsafe extern "C" fn(*mut [u32; 4], usize) -> usize;
    unsafe { DRIVER.as_ref().unwrap().get::<Hook>(hook).unwrap()(out.as_mut_ptr(), out.len()) }
}

#[test]
#[ignore = "needs the mock driver"]
fn each_device_gets_its_own_kernels_and_keeps_to_its_own_memory() {
    let gpus = [Gpu::primary(0), Gpu::primary(1)];
    let buffers = gpus.map(|gpu| gpu.buffer(&[0; 16], 0));
    for (own, other) in [(0, 1), (1, 0)] {
        ok(fill(&gpus[own], buffers[own].pointer()));
        assert_refused(
            fill(&gpus[own], buffers[other].pointer()),
            LIPV_ERROR_DEVICE_POINTER,
            "runs on GPU",
        );
        // A default stream follows the data, whichever context is current.
        gpus[other].with_current(|| {
            ok(fill(&Gpu { stream: 0, ..gpus[own] }, buffers[own].pointer()));
            let mut current = 0usize;
            cu!(cuCtxGetCurrent(&raw mut current));
            assert_eq!(current, gpus[other].context);
        });
    }
}

#[test]
#[ignore = "needs the mock driver"]
fn a_green_contexts_stream_works_and_schedules_outlive_it() {
    let (primary, mut stream, mut green) = (Gpu::primary(0), 0usize, 0usize);
    let before = count("mock_live_allocations", &mut []);
    cu!(mock_green_stream(0, &raw mut stream));
    let cases: Vec<_> = (0..10).map(with_a_schedule_of_its_own).collect();
    cases.iter().for_each(|case| assert_like_the_cpu(case, &Gpu { stream, ..primary }));
    assert!(count("mock_live_allocations", &mut []) > before);
    cu!(cuStreamGetGreenCtx(stream, &raw mut green));
    cu!(cuGreenCtxDestroy(green));
    drop(cases);
    assert_eq!(count("mock_live_allocations", &mut []), before);
}

fn with_a_schedule_of_its_own(seed: u64) -> Case {
    let case = random_case(seed, usize::MAX);
    let schedule = Schedule::cosine(20).fit(&[0], &[0.1]).unwrap().into();
    Case { schedule, t: vec![5; case.batch], ..case }
}

#[test]
#[ignore = "needs the mock driver"]
fn a_first_call_that_waits_on_one_gpu_holds_up_no_call_on_another() {
    let (schedule, gpus) = (Schedule::linear(1000), [Gpu::primary(0), Gpu::primary(1)]);
    let buffers = gpus.map(|gpu| gpu.buffer(&[0; 16], 0));
    let addresses = buffers.each_ref().map(|buffer| buffer.pointer() as usize);
    let call = |index: usize, dtype, t: &[i64]| {
        let (batch, v) =
            (gpus[index].place(batch_of(dtype, 2, 1)), addresses[index] as *mut c_void);
        ok(unsafe {
            lipv_variance_at(schedule.pointer(), &batch, t.as_ptr(), t.len(), v, null_mut(), v)
        });
    };
    std::thread::scope(|scope| {
        cu!(mock_hold(0, true));
        // One waits for its kernel, and one for the schedule's tables.
        scope.spawn(|| call(0, LIPV_F64, &[1]));
        scope.spawn(|| call(0, LIPV_F64, &[1, 2]));
        while count("mock_held_calls", &mut []) < 2 {
            std::thread::yield_now();
        }
        let (sender, receiver) = std::sync::mpsc::channel();
        scope
            .spawn(move || sender.send([&[1][..], &[1, 2], &[1, 2]].map(|t| call(1, LIPV_F64, t))));
        let finished = receiver.recv_timeout(std::time::Duration::from_secs(60));
        cu!(mock_hold(0, false));
        assert!(finished.is_ok());
    });
}

#[test]
#[ignore = "needs the mock driver"]
fn calls_and_freed_schedules_leave_no_memory_behind() {
    let (gpu, before) = (Gpu::primary(0), count("mock_live_allocations", &mut []));
    for case in (0..60).map(with_a_schedule_of_its_own) {
        case.run(&gpu);
    }
    assert_eq!(count("mock_live_allocations", &mut []), before);
}

/// Queues each of the calls that matter most for speed, and returns the launches of each.
fn launches(dtype: i32, samples: usize, size: usize) -> Vec<(&'static str, Vec<[u32; 4]>)> {
    let (gpu, schedule) = (Gpu::primary(0), Schedule::linear(1000));
    let [model, x, noise, out, means, times] = [(); 6].map(|()| {
        let mut address = 0usize;
        gpu.with_current(|| cu!(cuMemAlloc_v2(&raw mut address, 16 * samples * size)));
        address as *mut c_void
    });
    let (s, batch) = (schedule.0, &gpu.place(batch_of(LIPV_F32, samples, size)));
    let (model_output, model_output_size, model_dtype) = (model, 2 * samples * size, dtype);
    let step = lipv_step_args {
        model_output,
        model_output_size,
        model_dtype,
        x,
        x_prev: out,
        clip: 1.0,
        ..step_args()
    };
    let loss = |data, loss, grad, weights| {
        let args = lipv_loss_args { model_output, model_output_size, model_dtype, ..loss_args() };
        let args = lipv_loss_args { x0: x, noise, data, loss, grad, weights, ..args };
        unsafe { lipv_loss(s, batch, times.cast(), samples, &args) }
    };
    let step_with = |args| unsafe { lipv_step(s, batch, &500, 1, &args) };
    let generator: *mut _ = &mut lipv_generator::default();
    let thresholded =
        lipv_step_args { noise, clip: 0.0, threshold_quantile: 0.9, threshold_max: 2.0, ..step };
    let calls: [(_, &dyn Fn() -> _); _] = [
        ("variance", &|| unsafe { lipv_variance_at(s, batch, &500, 1, x, out, null_mut()) }),
        ("prior", &|| unsafe { lipv_prior_bpd(s, batch, x, means) }),
        ("step", &|| step_with(lipv_step_args { noise, ..step })),
        ("step with a generator", &|| step_with(lipv_step_args { generator, ..step })),
        ("thresholding", &|| step_with(thresholded)),
        ("loss", &|| loss(LIPV_DATA_PIXELS, means, null_mut(), null_mut())),
        ("loss and gradient", &|| loss(LIPV_DATA_PIXELS, means, out, null_mut())),
        ("gradient", &|| loss(LIPV_DATA_PIXELS, null_mut(), out, means)),
        ("gradient of latents", &|| loss(LIPV_DATA_CONTINUOUS, null_mut(), out, means)),
    ];
    cu!(mock_skip_kernels(true));
    let listed = calls.map(|(name, call)| {
        let mut shapes = vec![[0; 4]; 64];
        ok(call());
        let length = count("mock_launches", &mut shapes);
        (name, shapes[..length].to_vec())
    });
    listed.into()
}

#[test]
#[ignore = "needs the mock driver"]
fn a_million_elements_give_every_multiprocessor_work() {
    // The largest GPU has 188.
    const MULTIPROCESSORS: u32 = 200;
    let sizes = [1, 2, 16, 100, 1000, 4096, 4097, 12_288, 100_000, 1_000_000, 3 << 20];
    for (size, dtype) in sizes.into_iter().flat_map(|size| [(size, LIPV_F32), (size, LIPV_BF16)]) {
        let samples = 1_000_000usize.div_ceil(size);
        for (name, shapes) in launches(dtype, samples, size) {
            // The passes between those over the elements give each sample a warp.
            let is_between = |shape: &&[u32; 4]| shapes.len() > 1 && shape[2] == 32;
            let mut blocks =
                shapes.iter().filter(|shape| !is_between(shape)).map(|[x, y, ..]| x * y);
            assert!(blocks.all(|blocks| blocks >= MULTIPROCESSORS), "{name}, {size}: {shapes:?}");
        }
    }
}

#[test]
#[ignore = "needs the mock driver"]
fn samples_of_16_elements_keep_every_lane_busy() {
    for (name, shapes) in launches(LIPV_F32, 4096, 16) {
        let threads: u32 = shapes.iter().map(|shape| shape.iter().product::<u32>()).sum();
        assert!((1..=4096 * 16 / 4).contains(&threads), "{name}: {shapes:?}");
    }
}
