"""What `make dist` has built, as someone without Rust would use it."""

import re
import shutil
import sys
import tarfile
import zipfile

import lipv
import pytest
from conftest import ROOT, run
from test_install import VARIANCES, assert_prints

STEM = ROOT / f"dist/lipv-{lipv.__version__}"
PLATFORMS = {
    "linux-x86_64": ("manylinux_2_17_x86_64", "lib/liblipv.so.0.2", "liblipv.so"),
    "linux-aarch64": ("manylinux_2_17_aarch64", "lib/liblipv.so.0.2", "liblipv.so"),
    "windows-x86_64": ("win_amd64", "bin/lipv.dll", "lipv.dll"),
    "macos-arm64": ("macosx_13_0_arm64", "lib/liblipv.0.2.dylib", "liblipv.dylib"),
    "macos-x86_64": ("macosx_13_0_x86_64", "lib/liblipv.0.2.dylib", "liblipv.dylib"),
}
WITHOUT_RUST = "/usr/bin:/bin"


def wheel(platform):
    return f"{STEM}-py3-none-{PLATFORMS[platform][0]}.whl"


def unpack(platform, folder):
    if platform.startswith("windows"):
        shutil.unpack_archive(f"{STEM}-{platform}.zip", folder)
    else:
        with tarfile.open(f"{STEM}-{platform}.tar.gz") as archive:
            archive.extractall(folder, filter="data")
    return folder / f"{STEM.name}-{platform}"


@pytest.mark.parametrize("platform", PLATFORMS)
def test_the_archive_is_whole_and_the_wheel_has_its_library(platform, tmp_path):
    tree, (_, shared, in_wheel) = unpack(platform, tmp_path), PLATFORMS[platform]
    files = "include/lipv.h include/lipv.f90 lib/liblipv.a lib/pkgconfig/lipv.pc"
    assert all(
        (tree / name).exists() for name in [*files.split(), "lib/cmake/lipv/lipvConfig.cmake"]
    )
    assert zipfile.ZipFile(wheel(platform)).read(f"lipv/{in_wheel}") == (tree / shared).read_bytes()


@pytest.mark.parametrize("platform", ["linux-x86_64", "linux-aarch64"])
def test_auditwheel_accepts_the_tag(platform):
    report = " ".join(run(sys.executable, "-m", "auditwheel", "show", wheel(platform)).split())
    assert f'consistent with the following platform tag: "{PLATFORMS[platform][0]}"' in report


@pytest.mark.parametrize(("platform", "processor"), [("macos-arm64", 12), ("macos-x86_64", 7)])
def test_a_dylib_has_its_processor_install_name_and_oldest_macos(platform, processor, tmp_path):
    dylib = (unpack(platform, tmp_path) / PLATFORMS[platform][1]).read_bytes()
    assert dylib[:8] == b"\xcf\xfa\xed\xfe" + bytes([processor, 0, 0, 1])
    # LC_ID_DYLIB with its name 24 bytes in, and LC_BUILD_VERSION with the version 12 bytes in.
    assert re.search(rb"(?s)\x0d\0\0\0.{20}@rpath/liblipv\.0\.2\.dylib\0", dylib[:8192])
    assert re.search(rb"(?s)\x32\0\0\0.{4}\x01\0\0\0\0\0\x0d\0", dylib[:8192])
    # LC_SYMTAB has the strings' offset 16 bytes in. macOS 27 refuses one that is misaligned.
    strings = re.search(rb"(?s)\x02\0\0\0\x18\0\0\0.{8}(.{4})", dylib[:8192])[1]
    assert int.from_bytes(strings, "little") % 8 == 0


def test_the_archive_runs_the_main_job_without_rust(tmp_path):
    assert not shutil.which("cargo", path=WITHOUT_RUST)
    tree = unpack("linux-x86_64", tmp_path)
    run(
        "cmake",
        "-S",
        ROOT / "examples",
        "-B",
        tmp_path,
        f"-DCMAKE_PREFIX_PATH={tree}",
        PATH=WITHOUT_RUST,
    )
    run("cmake", "--build", tmp_path, PATH=WITHOUT_RUST)
    assert_prints(VARIANCES, run(tmp_path / "variance"))
    assert float(run(tmp_path / "sampler").split()[-1]) == pytest.approx(1, abs=0.06)


def test_the_wheel_runs_the_main_job_without_rust(tmp_path):
    run(sys.executable, "-m", "venv", tmp_path)
    python = tmp_path / "bin/python"
    run(python, "-m", "pip", "install", wheel("linux-x86_64"), PATH=WITHOUT_RUST)
    code = "import lipv; print(lipv.learned_variance([-1, 0, 1], 0.2, 0.72, 0.9), lipv.__file__)"
    assert_prints(f"{VARIANCES}.*{tmp_path}", run(python, "-c", code, cwd=tmp_path))
