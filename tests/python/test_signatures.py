"""Each function has the same signature in the header, in the Fortran module and in ctypes."""

import ctypes
import re

from conftest import ROOT, abi_list, need, run
from lipv import _abi

# Fortran has no unsigned integers, and gfortran names each integer by its size.
SCALARS = {
    "int32": "int32_t lipv_status int",
    "int64": "int64_t uint64_t size_t long",
    "double": "double",
    "float": "float",
    "char": "char",
    "void": "void",
}
KINDS = {name: kind for kind, names in SCALARS.items() for name in names.split()}


def kind_of(declaration):
    """Such as "int64" or "double*". A schedule is as opaque as void."""
    words = [word for word in re.findall(r"\w+", declaration) if word not in ("const", "struct")]
    base = "void" if words[0] == "lipv_schedule" else KINDS.get(words[0], words[0])
    return base + "*" * declaration.count("*")


def prototypes(text):
    """For each function, the kind of its result, then the kind and the name of each argument."""
    text = re.sub(r"//.*|/\*[\s\S]*?\*/", "", text)
    found = {}
    for result, name, arguments in re.findall(r"^(\w[\w *]*?)(lipv_\w+) ?\(([^)]*)\);", text, re.M):
        arguments = [a for a in arguments.split(",") if a.strip() not in ("", "void")]
        found[name] = kind_of(result), [(kind_of(a), re.findall(r"\w+", a)[-1]) for a in arguments]
    return found


HEADER = prototypes((ROOT / "include/lipv.h").read_text())


def test_the_header_was_read_whole():
    assert sorted(HEADER) == [name for (name,) in abi_list("function")]


def test_fortran(tmp_path):
    need("gfortran")
    module = ROOT / "include/lipv.f90"
    declared = prototypes(run("gfortran", "-fc-prototypes", "-fsyntax-only", module, cwd=tmp_path))
    functions = {name: kinds for name, kinds in HEADER.items() if not name.endswith("_")}
    assert declared.keys() == functions.keys()
    for name, (result, arguments) in functions.items():
        # gfortran prints a c_ptr as void *, even one that is passed by reference.
        in_fortran = [("void*" if kind == "void**" else kind, n) for kind, n in arguments]
        found = [("void*" if kind == "void**" else kind, n) for kind, n in declared[name][1]]
        assert (declared[name][0], found) == (result.replace("char*", "void*"), in_fortran), name


def test_ctypes():
    by_type = {ctypes.c_double: "double", ctypes.c_void_p: "*", ctypes.c_char_p: "*", None: "void"}

    def kind(type_):
        return by_type.get(type_) or f"int{8 * ctypes.sizeof(type_)}"

    unused = {"lipv_status_string", "lipv_set_simd_level", "lipv_simd_level"}
    unused |= {name for name in HEADER if re.fullmatch(r".*_|lipv_(step|normal)_f..", name)}
    for name, (result, arguments) in ((name, HEADER[name]) for name in HEADER.keys() - unused):
        function = getattr(_abi.library, name)
        expected = ["*" if "*" in kind else kind for kind in (result, *(k for k, _ in arguments))]
        assert [kind(type_) for type_ in (function.restype, *function.argtypes)] == expected, name
