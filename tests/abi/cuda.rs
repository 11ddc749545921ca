//! The CUDA back end. tests/gpu.sh runs the tests in `gpu`; the others need none.

use crate::properties::assert_same_bits;
use crate::support::c::{BUILD, compile, has_tool, is_emulated, succeed};
use crate::support::case::{Call, Case, is_per_sample};
use crate::support::gpu::{DRIVER, Gpu, cu};
use crate::support::memory::{Buffer, Device, Host};
use crate::support::random::{add_special_values, random_case};
use crate::support::{Schedule, args, assert_refused, ok};
use lipv::*;
use std::ffi::c_void;
use std::process::Command;

/// LIPV_CUDA_CASES random calls. Each is another kernel, and any few options meet in some of them.
fn cases(default: u64) -> impl Iterator<Item = Case> {
    let count = std::env::var("LIPV_CUDA_CASES").map_or(default, |count| count.parse().unwrap());
    (0..count).map(|seed| {
        let mut case = random_case(seed, 10);
        case.t_on_device = seed % 3 == 0;
        if seed % 4 == 1 && case.call != Call::Prior {
            // Sums in another order would overflow in other places.
            if case.call == Call::Loss {
                case.wanted = vec!["grad"];
            }
            add_special_values(&mut case, seed);
        }
        case
    })
}

fn fill(device: &dyn Device, out: *mut c_void) -> lipv_status {
    let (device, stream) = device.fields();
    unsafe {
        lipv_normal(&args!(lipv_normal_args { batch: 1, sample_size: 4, device, stream, out }))
    }
}

#[test]
fn a_missing_driver_is_a_clear_status() {
    if DRIVER.is_none() {
        let mut out = [7f32; 4];
        let no_gpu = Gpu { context: 0, stream: 0 };
        assert_refused(fill(&no_gpu, out.as_mut_ptr().cast()), LIPV_ERROR_NO_CUDA, "libcuda.so.1");
        assert_eq!(out, [7.0; 4]);
    }
}

/// Runs the tests of `mock` in a process whose driver is the mock, then assembles their kernels.
#[test]
fn kernels_assemble() {
    if is_emulated() || !has_tool("ptxas") {
        return;
    }
    std::fs::create_dir_all(BUILD.join("mock")).unwrap();
    compile("tests/c/mock_driver.c", "mock/libcuda.so.1", &["-shared"]);
    for (capability, count) in [("90", "500"), ("80", "100")] {
        let folder = BUILD.join(format!("mock/sm_{capability}"));
        // It may be there from an earlier run.
        let _ = std::fs::remove_dir_all(&folder);
        std::fs::create_dir(&folder).unwrap();
        let mut tests = Command::new(std::env::current_exe().unwrap());
        tests.args(["--ignored", "cuda::mock"]).env("LD_LIBRARY_PATH", BUILD.join("mock"));
        succeed(
            tests
                .env("MOCK_PTX", &folder)
                .env("MOCK_CAPABILITY", capability)
                .env("LIPV_CUDA_CASES", count),
        );

        let kernels: Vec<_> =
            std::fs::read_dir(&folder).unwrap().map(|file| file.unwrap().path()).collect();
        assert!(kernels.len() > 80);
        for kernel in kernels {
            let text = std::fs::read_to_string(&kernel).unwrap();
            let fusable = ["add.f", "sub.f", "mul.f"].into_iter().find(|op| text.contains(op));
            assert_eq!(fusable, None, "{kernel:?}");
            let target = format!("-arch=sm_{capability}");
            succeed(Command::new("ptxas").args([&target, "-o", "/dev/null"]).arg(kernel));
        }
    }
}

mod mock {
    use super::*;

    #[test]
    #[ignore = "kernels_assemble runs it"]
    fn every_case_launches() {
        let gpu = Gpu::primary(0);
        cases(0).for_each(|case| assert!(!case.run(&gpu).is_empty()));
    }

    #[test]
    #[ignore = "kernels_assemble runs it"]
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
}

mod gpu {
    use super::*;

    fn assert_like_the_cpu(case: &Case, gpu: &Gpu) {
        let (mut expected, mut results) = (case.run(&Host), case.run(gpu));
        assert_same_bits(&case.run(gpu), &results, format_args!("a second run of {case}"));
        for (name, values) in results.extract_if(.., |name, _| is_per_sample(name)) {
            let precision = if case.dtype == LIPV_F64 { 1e-14 } else { 1e-6 };
            for (value, expected) in values.into_iter().zip(expected.remove(name).unwrap()) {
                // Only a density's terms have both signs, and so can cancel.
                let terms =
                    if case.data == LIPV_DATA_CONTINUOUS && name != "mse" { 10.0 } else { 0.0 };
                let bound = precision * (expected.abs() + terms);
                assert!(
                    (value - expected).abs() <= bound,
                    "{name}: {value} is not {expected}: {case}"
                );
            }
        }
        assert_same_bits(&results, &expected, case);
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn results_have_the_bits_of_the_cpu_from_many_host_threads() {
        std::thread::scope(|scope| {
            let cases: Vec<_> = cases(600).collect();
            for part in cases.chunks(cases.len().div_ceil(8)).map(<[Case]>::to_vec) {
                scope.spawn(move || {
                    let gpu = Gpu::primary(0);
                    part.iter().for_each(|case| assert_like_the_cpu(case, &gpu));
                });
            }
        });
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn an_unusable_t_on_the_device_gives_nan_for_its_sample() {
        let gpu = Gpu::primary(0);
        let schedule = std::sync::Arc::new(Schedule::linear(1000).zero_snr().respace("10"));
        let timed =
            |case: &Case| case.batch > 1 && ![Call::Normal, Call::Prior].contains(&case.call);
        for (index, case) in
            (0..60).map(|seed| random_case(seed, usize::MAX)).filter(timed).enumerate()
        {
            let t = vec![111; case.batch];
            let good =
                Case { schedule: schedule.clone(), t, t_on_device: true, prediction: 0, ..case };
            let mut bad = good.clone();
            let needs_signal = [Call::Step, Call::Loss].contains(&good.call);
            bad.t[0] =
                [-1, 112, 1000, i64::MAX, 111 + (1 << 32), if needs_signal { 999 } else { 5 }]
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
    #[ignore = "needs a GPU"]
    fn host_memory_is_refused() {
        let (gpu, mut pinned) = (Gpu::primary(0), std::ptr::null_mut::<c_void>());
        gpu.with_current(|| cu!(cuMemAllocHost_v2(&raw mut pinned, 16)));
        for pointer in [pinned, Host.buffer(&[0; 16], 0).pointer(), [0f32; 4].as_mut_ptr().cast()] {
            assert_refused(fill(&gpu, pointer), LIPV_ERROR_DEVICE_POINTER, "not GPU memory");
        }
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn contexts_may_come_and_go() {
        let primary = Gpu::primary(0);
        let case = Case {
            schedule: Schedule::cosine(1000).into(),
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
}
