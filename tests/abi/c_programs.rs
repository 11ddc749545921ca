//! C programs linked against the shared library: the examples, and the tests of the host's rights.

use crate::support::c::{compile, has_tool};
use crate::support::process::{is_emulated, program, say_skipped, succeed};
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

fn example(name: &str) -> PathBuf {
    compile(&format!("examples/{name}.c"), name, &["-std=c99", "-O3", "-llipv"])
}

static VARIANCE: LazyLock<PathBuf> = LazyLock::new(|| example("variance"));

fn numbers_in(line: &str) -> Vec<f64> {
    line.split([' ', ',', ':', '%']).filter_map(|word| word.parse().ok()).collect()
}

#[test]
fn the_main_example_prints_variances() {
    let column =
        |text: String| text.lines().skip(2).map(|line| numbers_in(line)[1]).collect::<Vec<_>>();
    assert_eq!(
        column(succeed(&mut program(&*VARIANCE))),
        [0.071429, 0.092398, 0.119523, 0.154611, 0.2]
    );
    assert_eq!(
        column(succeed(program(&*VARIANCE).args(["0.02", "0.5", " 0.51 ", "-3", "3"]))),
        [0.019208, 0.020408]
    );

    for (arguments, words) in
        [(["0.2", "0.9", "0.72"], "swapped"), (["0.2", "0,72", "0.9"], "not a number")]
    {
        let output = program(&*VARIANCE).args(arguments).output().unwrap();
        assert!(!output.status.success() && output.stdout.is_empty());
        assert!(String::from_utf8_lossy(&output.stderr).contains(words));
    }
}

#[test]
fn samples_of_the_mixture_have_its_moments() {
    // The moments of N(centre, 0.25), by their recurrence.
    let moments = |centre: f64| {
        (1..8).fold(vec![1.0, centre], |mut m, k| {
            m.push(centre * m[k] + k as f64 * 0.25 * m[k - 1]);
            m
        })
    };
    let moment = |power: usize| 0.3 * moments(-2.0)[power] + 0.7 * moments(1.0)[power];
    let samples = if is_emulated() { 10_000 } else { 100_000 };
    let flags = ["-std=c99", "-O3", &format!("-DSAMPLES={samples}"), "-llipv"];
    let printed = succeed(&mut program(compile("examples/sample.c", "sample", &flags)));
    assert_eq!(printed.lines().count(), 4);
    for (power, line) in (1..).zip(printed.lines()) {
        let standard_error = ((moment(2 * power) - moment(power).powi(2)) / samples as f64).sqrt();
        assert!((numbers_in(line)[1] - moment(power)).abs() < 4.0 * standard_error, "{line}");
    }
}

#[test]
fn a_trained_variance_beats_both_fixed_ones() {
    if is_emulated() {
        return say_skipped("training takes too long under emulation");
    }
    let printed = succeed(&mut program(example("train")));
    let line = |start| numbers_in(printed.lines().find(|line| line.starts_with(start)).unwrap());
    let [_, learned, small, large, _] = line("1000 even")[..] else { panic!("{printed}") };
    // No bound can be below the data's entropy.
    assert!(6.2 < learned && learned < small.min(large) && line("samples")[0] > 90.0, "{printed}");
    let (even, chosen) = (line("  25 even"), line("  25 chosen"));
    assert!(6.2 < chosen[4] && chosen[4] < even[4] && chosen[1] < even[1], "{printed}");
}

#[test]
fn valgrind_finds_nothing_in_the_examples() {
    if is_emulated() {
        return say_skipped("valgrind cannot run an emulated program");
    }
    if !has_tool("valgrind") {
        return;
    }
    // The pool's idle threads outlive main, so their stacks are "possibly lost".
    let flags =
        ["--error-exitcode=9", "--leak-check=full", "--errors-for-leak-kinds=definite,indirect"];
    // valgrind is slow, so two examples make the same calls with less work.
    let sample = compile("examples/sample.c", "brief-sample", &["-DSAMPLES=999", "-llipv"]);
    let train = compile("examples/train.c", "brief-train", &["-DBATCH=9", "-llipv"]);
    for (example, arguments) in [(&*VARIANCE, &[][..]), (&sample, &[]), (&train, &["3"])] {
        succeed(Command::new("valgrind").args(flags).arg(example).args(arguments));
    }
}

#[test]
fn full_precision_holds_its_ulp_bound() {
    let accuracy = compile("tests/c/accuracy.c", "accuracy", &["-llipv"]);
    print!("{}", succeed(program(&accuracy).arg(if is_emulated() { "300" } else { "40000" })));
}

#[test]
#[ignore = "needs 9 GB of memory"]
fn more_than_2_to_the_31_elements() {
    assert_eq!(succeed(&mut program(compile("tests/c/huge.c", "huge", &["-ldl"]))), "ok\n");
}

mod host {
    use super::*;

    static HOST: LazyLock<PathBuf> =
        LazyLock::new(|| compile("tests/c/host.c", "host", &["-ldl", "-rdynamic"]));

    macro_rules! conditions {
        ($($name:ident),*) => {$(
            #[test]
            fn $name() {
                let output = program(&*HOST).arg(stringify!($name)).output().unwrap();
                if output.status.code() == Some(77) {
                    return say_skipped("this processor cannot be put in that state");
                }
                assert!(output.status.success() && output.stdout.is_empty() && output.stderr.is_empty(), "{output:?}");
            }
        )*};
    }

    conditions!(thread_count, allocation, no_memory, no_threads, fork, fork_during_call, dlclose);
    conditions!(many_threads, small_stack, traps, flush_to_zero, rounding);
    conditions!(full_heap, address_space, signals, host_team, fork_after_host_team);

    #[test]
    fn huge_thread_locals() {
        let flags = ["-DHUGE_THREAD_LOCALS", "-ldl", "-rdynamic"];
        succeed(program(compile("tests/c/host.c", "host-with-locals", &flags)).arg("thread_count"));
    }
}
