//! Sets how the shared library links, and for `make header` generates the header.

use std::env;

/// The last version that broke old programs. The Makefile and CMakeLists.txt read this line.
const ABI_VERSION: &str = "0.2";

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    #[cfg(feature = "header")]
    write_header();

    // The tests compile C for the same target.
    let variable = |name| env::var(name).unwrap();
    println!("cargo::rustc-env=LIPV_TARGET={}", variable("TARGET"));
    println!("cargo::rustc-env=LIPV_HOST={}", variable("HOST"));

    // These are not `cdylib` arguments, which cargo would pass on to crates that depend on this one.
    let link = |argument: &str| println!("cargo::rustc-link-arg=-Wl,{argument}");
    match variable("CARGO_CFG_TARGET_OS").as_str() {
        "windows" => {}
        "macos" => link(&format!("-install_name,@rpath/liblipv.{ABI_VERSION}.dylib")),
        _ => link(&format!("-soname,liblipv.so.{ABI_VERSION}")),
    }
    // Only GNU's formats hold debug information in the library itself. See `strip` in Cargo.toml.
    if variable("CARGO_CFG_TARGET_ENV") == "gnu" && variable("DEBUG") == "false" {
        link("--strip-debug");
    }
}

#[cfg(feature = "header")]
fn write_header() {
    let path = env::var("LIPV_HEADER").expect("LIPV_HEADER says where the header goes");
    println!("cargo::rerun-if-env-changed=LIPV_HEADER");
    println!("cargo::rerun-if-changed={path}");
    println!("cargo::rerun-if-changed=src");
    let config = cbindgen::Config {
        language: cbindgen::Language::C,
        header: Some(include_str!("src/abi/preamble.h").trim_end().into()),
        include_guard: Some("LIPV_H".into()),
        no_includes: true,
        sys_includes: vec!["stddef.h".into(), "stdint.h".into()],
        cpp_compat: true,
        documentation_style: cbindgen::DocumentationStyle::C99,
        style: cbindgen::Style::Both,
        ..Default::default()
    };
    // Naming the files fixes the order of the manual, and keeps internal constants out of it.
    let files = [
        "error/status",
        "abi/variance",
        "abi/simple",
        "abi/subroutines",
        "job/constants",
        "math/likelihood",
        "schedule/betas",
        "job/batch",
        "job/step",
        "job/loss",
        "abi/schedule",
        "abi/numbers",
        "abi/batch",
        "abi/library",
    ];
    let header = files
        .iter()
        .fold(cbindgen::Builder::new(), |builder, file| builder.with_src(format!("src/{file}.rs")))
        .with_config(config)
        .generate()
        .expect("cbindgen could not read the sources");
    let mut text = vec![];
    header.write(&mut text);
    // cffi reads only macros that are integers.
    let text = str::from_utf8(&text).unwrap().replace("#define LIPV_H\n", "#define LIPV_H 1\n");
    std::fs::write(path, with_c89_comments(&text)).unwrap();
}

/// cbindgen's own style for C89 takes three lines for one, and leaves `//` after some lines.
#[cfg(feature = "header")]
fn with_c89_comments(header: &str) -> String {
    let (mut lines, mut is_open) = (header.lines().peekable(), false);
    let mut converted = String::new();
    while let Some(line) = lines.next() {
        let Some((code, comment)) = line.split_once("//") else {
            converted += &format!("{line}\n");
            continue;
        };
        let start = if is_open { " *" } else { "/*" };
        is_open = lines.peek().is_some_and(|next| next.trim_start().starts_with("//"));
        converted += &format!("{code}{start}{comment}{}\n", if is_open { "" } else { " */" });
    }
    converted
}
