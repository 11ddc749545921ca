//! Compiles C against the shared library that cargo has built, and runs it.

use super::process::{say_skipped, succeed};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

pub fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

const PROFILE: &str = if cfg!(debug_assertions) { "dev" } else { "release" };

/// The files that cargo says it has built for these tests. Where it keeps them is its own affair.
static ARTIFACTS: LazyLock<Vec<PathBuf>> = LazyLock::new(|| {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(in_repository("")).args(["build", "--workspace", "--profile", PROFILE]);
    // Whichever compiler this is, it has built the tests.
    cargo.arg("--ignore-rust-version");
    if env!("LIPV_TARGET") != env!("LIPV_HOST") {
        cargo.args(["--target", env!("LIPV_TARGET")]);
    }
    let messages = succeed(cargo.arg("--message-format=json-render-diagnostics"));
    let files_of = |line| {
        let mut message: serde_json::Value = serde_json::from_str(line).unwrap();
        serde_json::from_value::<Vec<PathBuf>>(message["filenames"].take()).unwrap_or_default()
    };
    messages.lines().flat_map(files_of).collect()
});

pub fn artifact(name: &str) -> &'static Path {
    ARTIFACTS.iter().find(|path| path.ends_with(name)).expect(name)
}

/// A folder for programs, which has the library under both of its names.
pub static BUILD: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(PROFILE);
    std::fs::create_dir_all(&folder).unwrap();
    for name in ["liblipv.so", "liblipv.so.0.2"] {
        // It may be there from an earlier run.
        let _ = std::os::unix::fs::symlink(artifact("liblipv.so"), folder.join(name));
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

/// Whether an optional tool is there. If not, says that its test is skipped, or fails in CI.
pub fn has_tool(tool: &str) -> bool {
    let found = Command::new(tool).arg("--version").output().is_ok();
    assert!(found || std::env::var_os("LIPV_REQUIRE_TOOLS").is_none(), "{tool} is missing");
    if !found {
        say_skipped(&format!("there is no {tool}"));
    }
    found
}
