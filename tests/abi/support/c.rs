//! Compiles C against the shared library that cargo has built, and runs it.

use super::process::{say_skipped, succeed};
use std::path::{Path, PathBuf};
use std::process::Command;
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

pub fn is_emulated() -> bool {
    std::env::var_os("LIPV_TEST_RUNNER").is_some()
}

/// Whether an optional tool is there. If not, says that its test is skipped, or fails in CI.
pub fn has_tool(tool: &str) -> bool {
    let found = Command::new(tool).arg("--version").output().is_ok();
    assert!(found || std::env::var_os("LIPV_REQUIRE_TOOLS").is_none(), "{tool} is missing");
    if !found {
        say_skipped(&format!("there is no {tool}"));
    }
    found
}
