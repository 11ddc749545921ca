//! What programs built against a release rely on.

use crate::support::c::{BUILD, compile, compiler, has_tool};
use crate::support::process::{program, succeed};
use std::fmt::Write;
use std::process::Command;

const HEADER: &str = include_str!("../../include/lipv.h");

#[test]
fn the_header_compiles_cleanly_in_the_oldest_and_newest_standards() {
    let source = BUILD.join("includer");
    let tags = ["schedule", "batch", "generator", "step_args", "loss_args", "coefficients"];
    let ahead = tags.map(|tag| format!("struct lipv_{tag}; extern struct lipv_{tag} *{tag};\n"));
    let again = tags.map(|tag| format!("extern lipv_{tag} *{tag};\n"));
    std::fs::write(&source, ahead.concat() + "#include <lipv.h>\n" + &again.concat()).unwrap();
    // c2x is C23, under the name that older compilers know too.
    for standard in ["c89", "c99", "c2x", "c++98", "c++11", "c++23"] {
        let cpp = standard.contains("++");
        let flags = [if cpp { "-xc++" } else { "-xc" }, &format!("-std={standard}")];
        if cpp && !has_tool("c++") {
            continue;
        }
        // Padding in a struct could never become a field.
        let strict = ["-pedantic-errors", "-Wpadded", "-fsyntax-only"];
        succeed(compiler(cpp).args(flags).args(strict).arg(&source));
    }
}

/// A C program that prints each constant's value and each field's place.
fn describer() -> String {
    let mut source = String::from("#include <lipv.h>\n#include <stdio.h>\nint main(void) {\n");
    let mut fields = vec![];
    for line in HEADER.lines().filter(|line| !line.trim_start().starts_with(['/', '*'])) {
        let last_word = line.trim_end_matches(';').rsplit([' ', '*']).next().unwrap();
        match line.split(' ').collect::<Vec<_>>()[..] {
            ["#define", name, _] if name != "LIPV_H" => {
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

/// The numbers are those that 0.2.0 itself printed.
#[test]
fn a_program_built_against_0_2_0_runs_as_it_did() {
    let old = compile("tests/c/built_for_0_2_0.c", "built-for-0.2.0", &["-l:liblipv.so.0.2"]);
    assert_eq!(succeed(&mut program(old)), "-0.488907379 0.625180454 0.092927000 0.003074196\n");
}
