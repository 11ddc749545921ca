"""The samplers in examples/ that use only the simple calls, from an installation."""

import sys

import pytest
from conftest import ROOT, need, run

EXAMPLES = ROOT / "examples"


def assert_has_the_datas_spread(printed):
    """Four standard errors of 20,000 samples."""
    assert float(printed.split()[-1]) == pytest.approx(0.5, abs=0.01), printed


def test_fortran_77(prefix, tmp_path):
    need("gfortran")
    flags = "-std=legacy -pedantic -O2 -Wall -Werror -ffpe-trap=invalid,zero,overflow".split()
    run("gfortran", *flags, EXAMPLES / "sampler.f", f"-L{prefix}/lib", "-llipv", cwd=tmp_path)
    assert_has_the_datas_spread(run(tmp_path / "a.out", LD_LIBRARY_PATH=prefix / "lib"))


def test_r(prefix):
    need("Rscript")
    assert_has_the_datas_spread(run("Rscript", EXAMPLES / "sampler.R", prefix / "lib/liblipv.so"))


def test_go(prefix):
    need("go", "pkg-config")
    paths = {"PKG_CONFIG_PATH": prefix / "lib/pkgconfig", "LD_LIBRARY_PATH": prefix / "lib"}
    # These flags tell Go's cache that the installation has moved, which pkg-config does not.
    printed = run("go", "run", EXAMPLES / "sampler.go", CGO_CFLAGS=f"-I{prefix}/include", **paths)
    assert "look swapped" in printed
    assert_has_the_datas_spread(printed)
    assert run("gofmt", "-l", EXAMPLES) == ""


def test_cffi(prefix):
    files = prefix / "include/lipv.h", prefix / "lib/liblipv.so"
    assert_has_the_datas_spread(run(sys.executable, EXAMPLES / "sampler_cffi.py", *files))
