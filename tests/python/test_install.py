"""Consumers in each language, built outside the checkout from what a user would install."""

import os
import re
import shutil
import sys

import lipv
import pytest
from conftest import ROOT, abi_list, need, run

EXAMPLES = ROOT / "examples"
TARGET_DIR = os.environ.get("CARGO_TARGET_DIR", ROOT / "target")
BUILT_ALREADY = f"-DLIPV_TARGET_DIR={TARGET_DIR}"
VARIANCES = "0.071429.*0.119523.*0.2"


def assert_prints(pattern, text):
    assert re.search(pattern, text, re.DOTALL), text


def assert_unit_variance(text):
    assert float(text.split()[-1]) == pytest.approx(1, abs=0.06), text


def test_pkg_config_links_either_library(prefix, tmp_path):
    need("pkg-config")

    def ask(*options):
        return run("pkg-config", *options, "lipv", PKG_CONFIG_PATH=prefix / "lib/pkgconfig").split()

    assert ask("--modversion") == [lipv.__version__]
    assert os.readlink(prefix / "lib/liblipv.so") == "liblipv.so.0.2"
    program = tmp_path / "variance"
    run("cc", EXAMPLES / "variance.c", "-o", program, *ask("--cflags", "--libs"))
    assert_prints(VARIANCES, run(program, LD_LIBRARY_PATH=prefix / "lib"))
    static = [
        flag.replace("-llipv", "-l:liblipv.a") for flag in ask("--cflags", "--libs", "--static")
    ]
    run("cc", EXAMPLES / "variance.c", "-o", program, *static)
    assert_prints(VARIANCES, run(program))


def test_the_static_library_exports_only_its_own_names(prefix):
    symbols = run("nm", "--extern-only", "--defined-only", prefix / "lib/liblipv.a")
    assert sorted(re.findall(r"^\w+ \w (.*)", symbols, re.MULTILINE)) == [
        name for (name,) in abi_list("function")
    ]


def test_the_static_library_imports_only_what_it_calls(prefix):
    archive = prefix / "lib/liblipv.a"
    imports = set(re.findall(r"^ +U (.*)", run("nm", "--undefined-only", archive), re.MULTILINE))
    assert "pthread_create" in imports
    assert not imports & {"socket", "connect", "execvp", "fork", "posix_spawnp", "unlink", "chmod"}
    assert imports <= set(re.findall(r"\w+", run("readelf", "--wide", "--relocs", archive)))


@pytest.mark.parametrize("way", ["find_package", "add_subdirectory", "FetchContent"])
def test_cmake_gives_both_targets(prefix, tmp_path, way):
    need("c++")
    getting = {
        "find_package": "find_package(lipv 0.2 REQUIRED)",
        "add_subdirectory": f"add_subdirectory({ROOT} lipv)",
        "FetchContent": f"include(FetchContent)\nFetchContent_Declare(lipv SOURCE_DIR {ROOT})\n"
        "FetchContent_MakeAvailable(lipv)",
    }
    project = shutil.copytree(EXAMPLES, tmp_path / "user")
    text = (project / "CMakeLists.txt").read_text()
    text += 'file(READ "${lipv_FORTRAN_SOURCE}" module)\n'
    (project / "CMakeLists.txt").write_text(text.replace(getting["find_package"], getting[way]))
    flags = "-DCMAKE_CXX_FLAGS=-std=c++11 -Wall -Wextra -Werror"
    found = f"-DCMAKE_PREFIX_PATH={prefix}" if way == "find_package" else BUILT_ALREADY
    run("cmake", "-S", project, "-B", tmp_path, found, flags)
    run("cmake", "--build", tmp_path)
    assert_unit_variance(run(tmp_path / "sampler"))
    assert_prints(VARIANCES, run(tmp_path / "variance"))
    assert "liblipv" not in run("ldd", tmp_path / "variance")


def is_found(version, where, folder):
    lines = "cmake_minimum_required(VERSION 3.19)", "project(user NONE)"
    lines += f"find_package(lipv {version} CONFIG)", 'message(STATUS "${lipv_FOUND}!")'
    (folder / "CMakeLists.txt").write_text("\n".join(lines))
    return "-- 1!" in run("cmake", "-S", folder, "-B", folder / version, f"-Dlipv_ROOT={where}")


def test_cmake_serves_each_version_since_the_soname_changed(prefix, tmp_path):
    assert is_found("0.2", prefix, tmp_path) and not is_found("0.1", prefix, tmp_path)

    # The same installation, with the version file of a later release.
    later = shutil.copytree(prefix, tmp_path / "later")
    source = shutil.copytree(ROOT / "packaging", tmp_path / "source/packaging").parent
    (source / "include").symlink_to(ROOT / "include")
    for name in "CMakeLists.txt", "build.rs":
        shutil.copy(ROOT / name, source)
    (source / "Cargo.toml").write_text('version = "0.90.1"')
    run("cmake", "-S", source, "-B", source)
    shutil.copy(source / "lipvConfigVersion.cmake", later / "lib/cmake/lipv")
    served = {"0.1": False, "0.2": True, "0.90": True, "0.91": False, "0.1...1": True}
    assert {version: is_found(version, later, source) for version in served} == served


def test_a_plug_in_with_the_static_library_can_be_unloaded(prefix, tmp_path):
    archive = "-Wl,--whole-archive", prefix / "lib/liblipv.a", "-Wl,--no-whole-archive"
    run("cc", "-shared", *archive, "-lm", "-o", tmp_path / "liblipv.so")
    assert_survives_unloading(tmp_path)


def assert_survives_unloading(folder):
    """The folder has a liblipv.so that only contains lipv."""
    assert "NODELETE" not in run("readelf", "-d", folder / "liblipv.so")
    host = ROOT / "tests/c/host.c"
    run("cc", "-O2", f"-I{ROOT}/include", host, "-rdynamic", "-lm", "-o", folder / "host")
    assert run(folder / "host", "dlclose", LD_LIBRARY_PATH=folder) == ""


def test_two_mpi_ranks_give_the_bits_of_one(prefix, tmp_path):
    need("mpicc", "mpirun")
    program = tmp_path / "shards"
    run(
        "mpicc",
        EXAMPLES / "shards.c",
        "-o",
        program,
        f"-I{prefix}/include",
        f"-L{prefix}/lib",
        "-llipv",
    )
    settings = {
        "LD_LIBRARY_PATH": prefix / "lib",
        "OMPI_ALLOW_RUN_AS_ROOT": 1,
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": 1,
        "OMPI_MCA_rmaps_base_oversubscribe": 1,
        "OMPI_MCA_btl": "self,vader",
    }
    one, two = (run("mpirun", "-n", ranks, program, **settings).split() for ranks in (1, 2))
    assert one == two and len(set(one)) > 3000


def test_bare_ctypes(prefix):
    printed = run(sys.executable, EXAMPLES / "bare_ctypes.py", LD_LIBRARY_PATH=prefix / "lib")
    generator = lipv.Generator(42)
    x = lipv.normal((1, 3), generator, "f8")
    x = lipv.Schedule.cosine(1000).step([[0.0] * 6], x, 500, generator=generator)
    assert printed.strip() == str(x[0].tolist())


def test_another_libdir_can_be_moved_too(tmp_path):
    need("cmake", "pkg-config")
    settings = f"PREFIX={tmp_path}/first", "LIBDIR=lib/nested", f"CMAKE_DIR={tmp_path}/cmake"
    run("make", "install", *settings, cwd=ROOT)
    tree = (tmp_path / "first").rename(tmp_path / "second")
    flags = run(
        "pkg-config", "--cflags", "--libs", "lipv", PKG_CONFIG_PATH=tree / "lib/nested/pkgconfig"
    )
    run("cc", EXAMPLES / "variance.c", *flags.split(), cwd=tmp_path)
    assert_prints(VARIANCES, run(tmp_path / "a.out", LD_LIBRARY_PATH=tree / "lib/nested"))
