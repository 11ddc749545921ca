//! What holds on a GPU. tests/gpu.sh runs these on a real one, and `make test` on the mock driver.

use super::fill;
use crate::properties::{allow_for_the_order_of_a_masks_sum, assert_same_bits};
use crate::support::case::{Call, Case, is_per_sample};
use crate::support::gpu::{Gpu, cu};
use crate::support::memory::{Buffer, Device, Host};
use crate::support::random::{add_special_values, random_case};
use crate::support::{Schedule, assert_refused, batch_of, ok, step_args};
use lipv::*;
use std::ffi::c_void;

/// LIPV_CUDA_CASES random calls. Each is another kernel, and any few options meet in some of them.
fn cases() -> impl Iterator<Item = Case> {
    let count = std::env::var("LIPV_CUDA_CASES").map_or(600, |count| count.parse().unwrap());
    (0..count).map(|seed| {
        let mut case = random_case(seed, 15);
        case.t_on_device = seed % 3 == 0;
        if seed % 4 == 1 && case.call != Call::Prior {
            // Sums in another order would overflow in other places.
            if case.call == Call::Loss {
                case.wanted = vec!["grad", "grad_x0"];
            }
            add_special_values(&mut case, seed);
        }
        case
    })
}

pub fn assert_like_the_cpu(case: &Case, gpu: &Gpu) {
    let (mut expected, mut results) = (case.run(&Host), case.run(gpu));
    if results.keys().any(|name| is_per_sample(name)) || case.threshold.0 > 0.0 {
        assert_same_bits(&case.run(gpu), &results, format_args!("a second run of {case}"));
    }
    for (name, values) in results.extract_if(.., |name, _| is_per_sample(name)) {
        let precision = if case.dtype == LIPV_F64 { 1e-14 } else { 1e-6 };
        for (value, expected) in values.into_iter().zip(expected.remove(name).unwrap()) {
            // Only a density's terms have both signs, and so can cancel.
            let terms = if case.data == LIPV_DATA_CONTINUOUS && name != "mse" { 10.0 } else { 0.0 };
            let bound = precision * (expected.abs() + terms);
            assert!((value - expected).abs() <= bound, "{name}: {value} is not {expected}: {case}");
        }
    }
    allow_for_the_order_of_a_masks_sum(case, &mut results, &expected);
    assert_same_bits(&results, &expected, case);
}

#[test]
#[ignore = "needs a GPU or the mock driver"]
fn results_have_the_bits_of_the_cpu_from_many_host_threads() {
    std::thread::scope(|scope| {
        let cases: Vec<_> = cases().collect();
        for part in cases.chunks(cases.len().div_ceil(8)).map(<[Case]>::to_vec) {
            scope.spawn(move || {
                let gpu = Gpu::primary(0);
                part.iter().for_each(|case| assert_like_the_cpu(case, &gpu));
            });
        }
    });
}

#[test]
#[ignore = "needs a GPU or the mock driver"]
fn an_unusable_t_on_the_device_gives_nan_for_its_sample() {
    let gpu = Gpu::primary(0);
    let schedule = std::sync::Arc::new(
        Schedule::linear(1000).zero_snr().respace("10").fit(&[0], &[0.1]).unwrap(),
    );
    let timed = |case: &Case| case.batch > 1 && ![Call::Normal, Call::Prior].contains(&case.call);
    for (index, mut case) in
        (0..60).map(|seed| random_case(seed, usize::MAX)).filter(timed).enumerate()
    {
        let t = vec![111; case.batch];
        case.inputs.remove("mask");
        let good = Case { schedule: schedule.clone(), t, t_on_device: true, prediction: 0, ..case };
        let mut bad = good.clone();
        let needs_signal = [Call::Step, Call::Loss].contains(&good.call);
        bad.t[0] = [-1, 112, 1000, i64::MAX, 111 + (1 << 32), if needs_signal { 999 } else { 5 }]
            [index % 6];
        let mut expected = good.run(&gpu);
        for values in expected.values_mut() {
            let each = values.len() / good.batch;
            values[..each].fill(f64::NAN);
        }
        assert_same_bits(&bad.run(&gpu), &expected, &bad);
    }
}

#[test]
#[ignore = "needs a GPU or the mock driver"]
fn host_memory_is_refused() {
    let (gpu, mut pinned) = (Gpu::primary(0), std::ptr::null_mut::<c_void>());
    gpu.with_current(|| cu!(cuMemAllocHost_v2(&raw mut pinned, 16)));
    for pointer in [pinned, Host.buffer(&[0; 16], 0).pointer(), [0f32; 4].as_mut_ptr().cast()] {
        assert_refused(fill(&gpu, pointer), LIPV_ERROR_DEVICE_POINTER, "not GPU memory");
    }
}

#[test]
#[ignore = "needs a GPU or the mock driver"]
fn contexts_may_come_and_go() {
    let primary = Gpu::primary(0);
    let case = Case {
        schedule: Schedule::cosine(1000).fit(&[0], &[0.1]).unwrap().into(),
        t: vec![5],
        ..random_case(2, usize::MAX)
    };
    for _ in 0..3 {
        let mut context = 0usize;
        cu!(cuCtxCreate_v2(&raw mut context, 0, 0));
        cu!(cuCtxPopCurrent_v2(&raw mut context));
        assert_like_the_cpu(&case, &Gpu::in_context(context));
        assert_like_the_cpu(&case, &primary);
        cu!(cuCtxDestroy_v2(context));
    }
    let survivor: Box<dyn Buffer> = primary.buffer(&[3; 100_000], 0);
    drop(case);
    assert_eq!(survivor.read(), [3; 100_000]);
}

#[test]
#[ignore = "needs a GPU or the mock driver"]
fn managed_memory_counts_as_the_gpus() {
    let (gpu, mut managed, mut expected) = (Gpu::primary(0), 0usize, [0f32; 4]);
    let mut values = [0f32; 4];
    ok(fill(&Host, expected.as_mut_ptr().cast()));
    gpu.with_current(|| {
        cu!(cuMemAllocManaged(&raw mut managed, 16, 1));
        ok(fill(&gpu, managed as *mut c_void));
        cu!(cuMemcpyDtoHAsync_v2(values.as_mut_ptr(), managed, 16, gpu.stream));
        cu!(cuStreamSynchronize(gpu.stream));
        cu!(cuMemFree_v2(managed));
    });
    assert_eq!(values, expected);
}

#[test]
#[ignore = "needs a GPU or the mock driver"]
fn freeing_a_schedule_waits_for_the_work_of_every_stream() {
    let (schedule, gpus) = (Schedule::linear(1000), [(); 3].map(|()| Gpu::primary(0)));
    let run = |device: &dyn Device| {
        let (v, t) = (device.buffer(&[0; 8], 0), [5, 700]);
        let batch = device.place(batch_of(LIPV_F32, 2, 1));
        let none = std::ptr::null_mut();
        ok(unsafe {
            lipv_variance_at(schedule.0, &batch, t.as_ptr(), 2, v.pointer(), v.pointer(), none)
        });
        v
    };
    let (expected, queued) = (run(&Host).read(), gpus.map(|gpu| run(&gpu)));
    drop(schedule);
    assert_eq!(queued.map(|buffer| buffer.read()), [(); 3].map(|()| expected.clone()));
}

#[test]
#[ignore = "needs a GPU or the mock driver"]
fn a_graph_takes_noise_but_no_generator() {
    let (gpu, schedule) = (Gpu::primary(0), Schedule::linear(1000));
    let [zeros, stepped, refused] = [(); 3].map(|()| gpu.buffer(&[0; 16], 0));
    let (batch, zeros) = (gpu.place(batch_of(LIPV_F32, 1, 4)), zeros.pointer());
    let mut generator = lipv_generator::default();
    let args =
        lipv_step_args { model_output: zeros, model_output_size: 4, v: zeros, ..step_args() };
    let step = |args| unsafe { lipv_step(schedule.0, &batch, &500, 1, &args) };
    let noise = gpu.buffer(&[0x3F; 16], 0);
    gpu.through_a_graph(|| {
        assert_refused(fill(&gpu, refused.pointer()), LIPV_ERROR_CONFLICT, "pass noise");
        let args = lipv_step_args { x: zeros, x_prev: refused.pointer(), ..args };
        let status = step(lipv_step_args { generator: &mut generator, ..args });
        assert_refused(status, LIPV_ERROR_CONFLICT, "pass noise");
        ok(step(lipv_step_args { noise: noise.pointer(), x_prev: stepped.pointer(), ..args }));
    });
    assert_eq!((refused.read(), generator.draws), (vec![0; 16], 0));
    assert_ne!(stepped.read(), [0; 16]);
}
