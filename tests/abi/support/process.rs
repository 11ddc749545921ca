//! Other processes, and the settings that belong to a whole one.

use super::ok;
use lipv::*;
use std::ffi::OsStr;
use std::io::Write;
use std::process::{Command, Output, Stdio};

/// A command for a program of the target, which LIPV_TEST_RUNNER emulates if that is set.
pub fn program(path: impl AsRef<OsStr>) -> Command {
    let runner = std::env::var_os("LIPV_TEST_RUNNER");
    let mut command = Command::new(runner.as_deref().unwrap_or(path.as_ref()));
    command.args(runner.map(|_| path)).env_remove("LIPV_NUM_THREADS").env_remove("OMP_NUM_THREADS");
    command
}

pub fn is_emulated() -> bool {
    std::env::var_os("LIPV_TEST_RUNNER").is_some()
}

/// Emulated arithmetic is ten times slower, so there a tenth of them have to do.
pub fn seeds(all: std::ops::Range<u64>) -> impl Iterator<Item = u64> {
    all.step_by(if is_emulated() { 10 } else { 1 })
}

#[track_caller]
pub fn succeed(command: &mut Command) -> String {
    let Output { status, stdout, stderr } = command.output().unwrap();
    let (stdout, stderr) = (String::from_utf8_lossy(&stdout), String::from_utf8_lossy(&stderr));
    assert!(status.success(), "{command:?} ended with {status}\n{stdout}\n{stderr}");
    stdout.into()
}

/// Runs some of this program's tests. A filter that matched none would pass too, hence the count.
#[track_caller]
pub fn pass(tests: &mut Command, count: usize) {
    let report = succeed(tests.stderr(Stdio::inherit()));
    assert!(report.contains(&format!("ok. {count} passed")), "{report}");
}

/// Says what the running test leaves unchecked, past the harness's capture.
pub fn say_skipped(reason: &str) {
    let line = format!("SKIPPED in {}: {reason}\n", std::thread::current().name().unwrap());
    std::io::stderr().write_all(line.as_bytes()).unwrap();
}

/// The right to change the SIMD level and the number of threads.
pub struct Process(());

/// Runs the calling test again in a process of its own, where its settings affect no other test.
pub fn alone(test: impl FnOnce(&Process)) {
    if std::env::var_os("LIPV_TEST_ALONE").is_some() {
        return test(&Process(()));
    }
    let mut itself = program(std::env::current_exe().unwrap());
    itself.args(["--exact", std::thread::current().name().unwrap()]);
    pass(itself.env("LIPV_TEST_ALONE", "1"), 1);
}

impl Process {
    pub fn set_threads(&self, count: i32) {
        ok(lipv_set_num_threads(count));
    }

    /// Runs `work` at each SIMD level up to the processor's best, on 1 thread and on 5.
    pub fn in_every_setting(&self, mut work: impl FnMut(&str)) {
        for level in LIPV_SIMD_BASELINE..=lipv_simd_level() {
            ok(lipv_set_simd_level(level));
            assert_eq!(lipv_simd_level(), level);
            for threads in [1, 5] {
                self.set_threads(threads);
                work(&format!("level {level}, {threads} threads"));
            }
        }
    }
}
