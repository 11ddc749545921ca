"""The Fortran module, from an installation."""

import re

import lipv
import numpy
import pytest
from conftest import ROOT, abi_list, need, run

OPTIMISATIONS = ["-O0", "-O3", "-O3 -flto"]


def fortran(prefix, folder, source, optimisation="-O0"):
    need("gfortran")
    strict = "-std=f2008 -Wall -Werror -ffree-line-length-none -ffpe-trap=invalid,zero,overflow"
    flags = *strict.split(), *optimisation.split(), f"-L{prefix}/lib"
    run("gfortran", *flags, prefix / "include/lipv.f90", source, "-llipv", cwd=folder)
    return run(folder / "a.out", LD_LIBRARY_PATH=prefix / "lib")


@pytest.mark.parametrize("optimisation", OPTIMISATIONS)
def test_the_example_runs_with_traps(prefix, tmp_path, optimisation):
    printed = fortran(prefix, tmp_path, ROOT / "examples/sampler.f90", optimisation)
    assert re.search("0.071429.*0.119523.*0.2.*Inf", printed), printed
    assert float(printed.split()[-1]) == pytest.approx(1, abs=0.06)


@pytest.mark.parametrize("optimisation", OPTIMISATIONS)
def test_every_output_is_read_afresh(prefix, tmp_path, optimisation):
    printed = fortran(prefix, tmp_path, ROOT / "tests/fortran/outputs.f90", optimisation)
    schedule, generator = lipv.Schedule.cosine(1000), lipv.Generator(42)
    output, x, noise = [[0.5, 0.5]], [[0.1]], [[0.2]]
    expected = [
        lipv.normal((1, 1), generator, "f8"),
        schedule.step(output, x, 500, generator=generator),
        2,
        schedule.loss(output, x, noise, 500, data="continuous").loss,
        schedule.add_noise(x, noise, 500),
        schedule.variance(x, 500),
        schedule.prior_bpd(x),
    ]
    assert list(map(float, printed.split())) == [numpy.ravel(value)[0] for value in expected]


def test_a_spacing_ends_where_its_string_does(prefix, tmp_path):
    spacings = ["text(1:3)", "text", "'25' // c_null_char"]
    lines = [
        "use lipv",
        "character(12) :: text = '100,50'",
        "type(c_ptr) :: full, kept",
        "if (lipv_schedule_cosine(1000_c_size_t, full) /= 0) stop 1",
    ]
    for spacing in spacings:
        lines.append(f"if (lipv_schedule_respace(full, {spacing}, kept) /= 0) stop 2")
        lines.append("print *, lipv_schedule_length(kept)")
    (tmp_path / "check.f90").write_text("\n".join([*lines, "end"]))
    assert fortran(prefix, tmp_path, "check.f90").split() == ["100", "150", "25"]


def test_the_module_has_every_constant_and_layout(prefix, tmp_path):
    fields = abi_list("field")
    structs = dict.fromkeys(struct for struct, *_ in fields)
    lines = [
        "use lipv",
        "implicit none",
        *(f"type({name}), target :: a_{name}" for name in structs),
    ]
    conditions = [f"abs({name} - ({value}d0)) <= 0" for name, value in abi_list("constant")]
    conditions.append("a_lipv_coefficients%struct_size == c_sizeof(a_lipv_coefficients)")
    for struct, field, offset, size in fields:
        start, place = (
            f"transfer(c_loc(a_{struct}{part}), 0_c_intptr_t)" for part in ("", f"%{field}")
        )
        conditions.append(
            f"{place} - {start} == {offset} .and. storage_size(a_{struct}%{field}) == 8 * {size}"
        )
    conditions += [
        f"lipv_text(lipv_version()) == '{lipv.__version__}'",
        "lipv_text(lipv_last_error()) == ''",
    ]
    lines += [f'if (.not. ({condition})) print *, "{condition}"' for condition in conditions]
    (tmp_path / "check.f90").write_text("\n".join([*lines, "print *, 'done'", "end"]))
    assert fortran(prefix, tmp_path, "check.f90").strip() == "done"
