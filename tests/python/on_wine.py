"""C programs against the Windows archive, under Wine. `make test-windows` runs these."""

import os
import shutil

import lipv
import pytest
from conftest import ROOT, run

COMPILER = "x86_64-w64-mingw32-gcc"
CONDITIONS = (
    "thread_count many_threads_with_small_stacks free_library no_cuda traps flush_to_zero rounding"
)


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    folder, name = tmp_path_factory.mktemp("windows"), f"lipv-{lipv.__version__}-windows-x86_64"
    shutil.unpack_archive(ROOT / f"dist/{name}.zip", folder)
    return folder / name


def for_windows(tree, source, *flags):
    """It stands beside the DLL."""
    program = tree / "bin" / f"{os.path.basename(source)}.exe"
    folders = f"-I{tree}/include", f"-L{tree}/lib"
    run(COMPILER, "-O2", "-Wall", "-Werror", ROOT / source, "-o", program, *folders, *flags)
    return program


def on_linux(folder, source, *flags):
    folders = f"-I{ROOT}/include", f"-L{ROOT}/build"
    run("cc", "-O2", ROOT / source, "-o", folder / "program", *folders, *flags, "-lm")
    return run(folder / "program", LD_LIBRARY_PATH=ROOT / "build")


@pytest.mark.parametrize("source", ["tests/c/hash.c", "examples/variance.c", "examples/sample.c"])
def test_windows_gives_the_bits_of_linux(tree, tmp_path, source):
    expected = on_linux(tmp_path, source, "-llipv", "-ldl")
    assert run("wine", for_windows(tree, source, "-llipv")) == expected


@pytest.mark.parametrize("condition", CONDITIONS.split())
def test_the_hosts_conditions(tree, condition):
    assert run("wine", for_windows(tree, "tests/c/host_windows.c"), condition) == ""


def test_full_precision_holds_its_ulp_bound(tree):
    assert "worst" in run("wine", for_windows(tree, "tests/c/accuracy.c", "-llipv"), 5000)


def test_cmake_links_both_libraries(tree, tmp_path):
    lines = [
        "cmake_minimum_required(VERSION 3.18)",
        "project(user C)",
        "find_package(lipv 0.2 REQUIRED)",
        *(f"add_executable({name} {ROOT}/examples/variance.c)" for name in ("shared", "static")),
        "target_link_libraries(shared lipv::lipv)",
        "target_link_libraries(static lipv::lipv_static)",
    ]
    (tmp_path / "CMakeLists.txt").write_text("\n".join(lines))
    settings = "-DCMAKE_SYSTEM_NAME=Windows", f"-DCMAKE_C_COMPILER={COMPILER}"
    run("cmake", "-S", tmp_path, "-B", tmp_path, *settings, f"-DCMAKE_PREFIX_PATH={tree}")
    run("cmake", "--build", tmp_path)
    assert "0.119523" in run("wine", tmp_path / "static.exe")
    shutil.copy(tree / "bin/lipv.dll", tmp_path)
    assert "0.119523" in run("wine", tmp_path / "shared.exe")
