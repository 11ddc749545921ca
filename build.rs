//! Generates the header, and sets how the shared library links.

use std::{env, path::PathBuf};

/// The last version that broke old programs. The Makefile and CMakeLists.txt read this line.
const ABI_VERSION: &str = "0.2";

fn main() {
    println!("cargo::rerun-if-changed=src");
    println!("cargo::rerun-if-env-changed=LIPV_HEADER");

    let config = cbindgen::Config {
        language: cbindgen::Language::C,
        header: Some(include_str!("src/abi/preamble.h").trim_end().into()),
        include_guard: Some("LIPV_H".into()),
        no_includes: true,
        sys_includes: vec!["stddef.h".into(), "stdint.h".into()],
        cpp_compat: true,
        documentation_style: cbindgen::DocumentationStyle::C99,
        style: cbindgen::Style::Type,
        ..Default::default()
    };
    // Naming the files fixes the order of the manual, and keeps internal constants out of it.
    let files = [
        "error/status",
        "job/constants",
        "math/likelihood",
        "schedule/betas",
        "job/batch",
        "job/step",
        "job/loss",
        "abi/variance",
        "abi/schedule",
        "abi/batch",
        "abi/library",
    ];
    let header = files
        .iter()
        .fold(cbindgen::Builder::new(), |builder, file| builder.with_src(format!("src/{file}.rs")))
        .with_config(config)
        .generate()
        .expect("cbindgen could not read the sources");
    header.write_to_file(PathBuf::from(env::var_os("OUT_DIR").unwrap()).join("lipv.h"));
    if let Some(path) = env::var_os("LIPV_HEADER") {
        header.write_to_file(path);
    }

    // The tests compile C for the same target.
    println!("cargo::rustc-env=LIPV_TARGET={}", env::var("TARGET").unwrap());
    println!("cargo::rustc-env=LIPV_HOST={}", env::var("HOST").unwrap());

    // The name is not given as a `cdylib` argument, since cargo would pass that on to the crates
    // that depend on this one.
    match env::var("CARGO_CFG_TARGET_OS").unwrap().as_str() {
        "windows" => {}
        "macos" => {
            println!("cargo::rustc-link-arg=-Wl,-install_name,@rpath/liblipv.{ABI_VERSION}.dylib")
        }
        _ => {
            println!("cargo::rustc-link-arg=-Wl,-soname,liblipv.so.{ABI_VERSION}");
            // Idle threads run this code, so dlclose must not unmap any library that contains it.
            println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
        }
    }
}
