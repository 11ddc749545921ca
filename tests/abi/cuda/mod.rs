//! The CUDA back end. The tests here need no GPU: they run those of `gpu` and `mock` in a process
//! whose driver is tests/mock_cuda, which interprets the kernels.

mod gpu;
mod mock;

use crate::support::c::{BUILD, artifact, compile, has_tool, in_repository};
use crate::support::gpu::Gpu;
use crate::support::memory::Device;
use crate::support::process::{is_emulated, pass, program, succeed};
use crate::support::{Schedule, assert_refused, batch_of, ok};
use lipv::*;
use std::ffi::c_void;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

fn fill(device: &dyn Device, out: *mut c_void) -> lipv_status {
    let batch = device.place(batch_of(LIPV_F32, 1, 4));
    unsafe { lipv_normal(&batch, &mut lipv_generator::default(), out) }
}

fn empty_folder(name: &str) -> PathBuf {
    let folder = BUILD.join(name);
    // It may be there from an earlier run.
    let _ = std::fs::remove_dir_all(&folder);
    std::fs::create_dir(&folder).unwrap();
    folder
}

/// A folder that has the mock under the driver's name.
static MOCK: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = empty_folder("mock");
    std::fs::copy(artifact("libcuda.so"), folder.join("libcuda.so.1")).unwrap();
    folder
});

/// Runs the ignored tests whose names contain `filter`, one at a time, with the driver in `folder`.
fn tests_with_driver(folder: &Path, filter: &str) -> Command {
    let mut tests = program(std::env::current_exe().unwrap());
    tests.args(["--ignored", "--test-threads=1", filter]).env("LD_LIBRARY_PATH", folder);
    tests
}

/// Assembles each kernel in the folder, and returns its text and the assembler's report.
fn assemble(folder: &Path, capability: &str) -> Vec<(String, String)> {
    let assemble = |kernel: PathBuf| {
        let target = format!("-arch=sm_{capability}");
        let output =
            Command::new("ptxas").args(["-v", &target, "-o", "/dev/null"]).arg(&kernel).output();
        let (output, text) = (output.unwrap(), std::fs::read_to_string(&kernel).unwrap());
        assert!(output.status.success(), "{kernel:?}: {output:?}");
        (text, String::from_utf8(output.stderr).unwrap())
    };
    std::fs::read_dir(folder).unwrap().map(|file| assemble(file.unwrap().path())).collect()
}

#[test]
fn interpreted_kernels_give_the_results_of_the_cpu() {
    let cases = if is_emulated() { "14" } else { "600" };
    pass(tests_with_driver(&MOCK, "cuda::gpu").env("LIPV_CUDA_CASES", cases), 7);
}

#[test]
fn the_checks_of_the_mock_hold_on_each_generation() {
    for capability in ["80", "90"] {
        pass(tests_with_driver(&MOCK, "cuda::mock").env("MOCK_CAPABILITY", capability), 6);
    }
}

#[test]
fn a_device_without_memory_pools_gives_the_same_results() {
    let mut tests = tests_with_driver(&MOCK, "cuda::gpu::results");
    let cases = if is_emulated() { "14" } else { "60" };
    tests.arg("cuda::without_pools").env("MOCK_NO_POOLS", "1").env("LIPV_CUDA_CASES", cases);
    pass(&mut tests, 2);
}

#[test]
#[ignore = "a_device_without_memory_pools_gives_the_same_results runs it"]
fn without_pools_a_graph_cannot_have_scratch() {
    let (gpu, schedule, size) = (Gpu::primary(0), Schedule::linear(1000), 10_000);
    let (x0, out) = (gpu.buffer(&vec![0; 4 * size], 0), gpu.buffer(&[0; 4], 0));
    let batch = gpu.place(batch_of(LIPV_F32, 1, size));
    let prior = || unsafe { lipv_prior_bpd(schedule.0, &batch, x0.pointer(), out.pointer()) };
    gpu.through_a_graph(|| assert_refused(prior(), LIPV_ERROR_UNSUPPORTED, "no memory pools"));
    assert_eq!(out.read(), [0; 4]);
    ok(prior());
    assert_ne!(out.read(), [0; 4]);
}

#[test]
fn a_broken_kernel_fails_the_comparison() {
    for (deleted, words) in [("barrier.sync", "hazard"), ("neg.f", "differs")] {
        let mut tests = tests_with_driver(&MOCK, "cuda::gpu::results");
        let output =
            tests.env("MOCK_DELETE", deleted).env("LIPV_CUDA_CASES", "14").output().unwrap();
        let report = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        assert!(!output.status.success() && report.contains(words), "{report}");
    }
}

#[test]
fn kernels_assemble_with_nothing_that_could_be_fused() {
    if !has_tool("ptxas") {
        return;
    }
    let folder = empty_folder("random-kernels");
    let (mut tests, cases) =
        (tests_with_driver(&MOCK, "cuda::gpu::results"), if is_emulated() { 14 } else { 100 });
    pass(tests.env("MOCK_PTX", &folder).env("LIPV_CUDA_CASES", cases.to_string()), 1);
    let kernels = assemble(&folder, "90");
    assert!(kernels.len() > cases / 2);
    for (text, _) in kernels {
        assert_eq!(["add.f", "sub.f", "mul.f"].into_iter().find(|op| text.contains(op)), None);
    }
}

#[test]
fn no_hot_path_spills_registers() {
    if !has_tool("ptxas") {
        return;
    }
    let folder = empty_folder("hot-kernels");
    pass(tests_with_driver(&MOCK, "cuda::mock::a_million").env("MOCK_PTX", &folder), 1);
    for capability in ["80", "90"] {
        let kernels = assemble(&folder, capability);
        assert!(kernels.len() > 30);
        for (_, report) in kernels {
            assert!(report.contains(" 0 bytes spill stores, 0 bytes spill loads"), "{report}");
        }
    }
}

#[test]
fn the_example_captures_a_chain_with_the_bits_of_the_cpu() {
    let include = format!("-I{}", in_repository("tests/mock_cuda/include").display());
    let folder = format!("-L{}", MOCK.display());
    let example =
        compile("examples/cuda.c", "cuda", &[&include, &folder, "-llipv", "-l:libcuda.so.1"]);
    let printed = succeed(program(&example).env("LD_LIBRARY_PATH", &*MOCK));
    assert_eq!(printed, "the GPU gave the CPU's bits\n");
}

#[test]
fn a_missing_driver_is_a_clear_status() {
    // An empty file hides any real one.
    let folder = empty_folder("no-driver");
    std::fs::write(folder.join("libcuda.so.1"), "").unwrap();
    pass(&mut tests_with_driver(&folder, "cuda::without_a_driver"), 1);
}

#[test]
#[ignore = "a_missing_driver_is_a_clear_status runs it"]
fn without_a_driver() {
    let (mut out, no_gpu) = ([7f32; 4], Gpu { context: 0, stream: 0 });
    let status = fill(&no_gpu, out.as_mut_ptr().cast());
    assert_refused(status, LIPV_ERROR_NO_CUDA, "libcuda.so.1");
    assert_eq!(out, [7.0; 4]);
}
