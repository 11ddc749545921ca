//! What programs built against a release rely on.

use crate::support::c::{BUILD, compiler, has_tool, in_repository};
use crate::support::process::{program, succeed};
use std::fmt::Write;
use std::process::Command;

const HEADER: &str = include_str!("../../include/lipv.h");

#[test]
fn the_header_compiles_cleanly_as_c99_and_cpp11() {
    for (cpp, flags) in [(false, ["-xc", "-std=c99"]), (true, ["-xc++", "-std=c++11"])] {
        if cpp && !has_tool("c++") {
            continue;
        }
        // Padding in a struct could never become a field.
        let strict = ["-pedantic-errors", "-Wpadded", "-fsyntax-only"];
        succeed(compiler(cpp).args(flags).args(strict).arg(in_repository("include/lipv.h")));
    }
}

/// A C program that prints each constant's value and each field's place.
fn describer() -> String {
    let mut source = String::from("#include <lipv.h>\n#include <stdio.h>\nint main(void) {\n");
    let mut fields = vec![];
    for line in HEADER.lines().filter(|line| !line.trim_start().starts_with(['/', '*'])) {
        let last_word = line.trim_end_matches(';').rsplit([' ', '*']).next().unwrap();
        match line.split(' ').collect::<Vec<_>>()[..] {
            ["#define", name, _] => {
                writeln!(source, r#"printf("constant {name} %.10g\n", (double){name});"#).unwrap()
            }
            ["typedef", "struct", .., "{"] => fields.clear(),
            ["", "", ..] => fields.push(last_word),
            ["}", _] if last_word.starts_with("lipv_") => {
                for field in &fields {
                    let place = format!(
                        "offsetof({last_word}, {field}), sizeof((({last_word} *)0)->{field})"
                    );
                    writeln!(source, r#"printf("field {last_word} {field} %zu %zu\n", {place});"#)
                        .unwrap();
                }
            }
            _ => {}
        }
    }
    source + "}\n"
}

/// The Fortran module and the Python package are checked against the same list.
#[test]
fn names_numbers_and_layouts_are_those_of_the_list() {
    let (source, describe) = (BUILD.join("describe.c"), BUILD.join("describe"));
    std::fs::write(&source, describer()).unwrap();
    succeed(compiler(false).arg(&source).arg("-o").arg(&describe));
    let mut found = succeed(&mut program(&describe));
    let symbols = succeed(
        Command::new("nm")
            .args(["-D", "--defined-only"])
            .arg(BUILD.join("liblipv.so"))
            .env("LC_ALL", "C"),
    );
    for name in symbols.lines().map(|line| line.rsplit(' ').next().unwrap()) {
        assert!(
            name.starts_with("lipv_") && HEADER.contains(&format!("{name}(")),
            "{name} is exported"
        );
        writeln!(found, "function {name}").unwrap();
    }
    let path = BUILD.join("abi.txt");
    std::fs::write(&path, &found).unwrap();
    assert!(
        found == include_str!("../abi.txt"),
        "{path:?} differs from tests/abi.txt, which may only gain lines"
    );
}

#[test]
fn every_export_is_called_from_c() {
    let programs = [include_str!("../c/every_call.h"), include_str!("../c/host.c")].concat();
    let exports =
        include_str!("../abi.txt").lines().filter_map(|l| l.strip_prefix("function lipv_"));
    let (called, others): (Vec<_>, Vec<_>) =
        exports.partition(|name| programs.contains(&format!("LIPV({name})(")));
    assert!(!called.is_empty() && others.is_empty(), "{others:?}");
}

#[test]
fn the_library_has_its_soname() {
    let dynamic = succeed(Command::new("readelf").arg("-d").arg(BUILD.join("liblipv.so")));
    assert!(dynamic.contains("[liblipv.so.0.2]"), "{dynamic}");
}
