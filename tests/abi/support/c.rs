//! Compiles C against the shared library that cargo has built, and runs it.

use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::LazyLock;

pub fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// A folder for programs, which has the library under both of its names.
pub static BUILD: LazyLock<PathBuf> = LazyLock::new(|| {
    let library = std::env::current_exe().unwrap().with_file_name("liblipv.so");
    let folder = library.with_file_name("c-programs");
    std::fs::create_dir_all(&folder).unwrap();
    for name in ["liblipv.so", "liblipv.so.0.2"] {
        // It may be there from an earlier run.
        let _ = std::os::unix::fs::symlink(&library, folder.join(name));
    }
    folder
});

pub fn compiler(cpp: bool) -> Command {
    let mut build = cc::Build::new();
    let host = env!("LIPV_HOST");
    build
        .cpp(cpp)
        .target(env!("LIPV_TARGET"))
        .host(host)
        .opt_level(2)
        .debug(false)
        .cargo_metadata(false);
    let mut command = build.warnings_into_errors(true).get_compiler().to_command();
    command.arg("-I").arg(in_repository("include"));
    command
}

/// `flags` follow the source, so they can name libraries.
pub fn compile(source: &str, name: &str, flags: &[&str]) -> PathBuf {
    let program = BUILD.join(name);
    let mut command = compiler(false);
    command.arg(in_repository(source)).arg("-o").arg(&program).arg("-L").arg(&*BUILD);
    succeed(command.args(flags).args(["-lm", "-pthread", "-Wl,-rpath,$ORIGIN"]));
    program
}

/// A command for a program of the target, which LIPV_TEST_RUNNER emulates if that is set.
pub fn program(path: &Path) -> Command {
    let mut command = Command::new("env");
    command.args(std::env::var_os("LIPV_TEST_RUNNER")).arg(path);
    command.env_remove("LIPV_NUM_THREADS").env_remove("OMP_NUM_THREADS");
    command
}

pub fn is_emulated() -> bool {
    std::env::var_os("LIPV_TEST_RUNNER").is_some()
}

#[track_caller]
pub fn succeed(command: &mut Command) -> String {
    let Output { status, stdout, stderr } = command.output().unwrap();
    let (stdout, stderr) = (String::from_utf8_lossy(&stdout), String::from_utf8_lossy(&stderr));
    assert!(status.success(), "{command:?} ended with {status}\n{stdout}\n{stderr}");
    stdout.into()
}

/// Whether an optional tool is there. If not, says that its test is skipped, or fails in CI.
pub fn has_tool(tool: &str) -> bool {
    let found = Command::new(tool).arg("--version").output().is_ok();
    assert!(found || std::env::var_os("LIPV_REQUIRE_TOOLS").is_none(), "{tool} is missing");
    if !found {
        // Straight to the stream, past the harness's capture.
        std::io::Write::write_all(
            &mut std::io::stderr(),
            format!("SKIPPED: no {tool}\n").as_bytes(),
        )
        .unwrap();
    }
    found
}
