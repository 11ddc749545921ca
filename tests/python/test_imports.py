"""No files import each other in a circle, and src/ has the layers that architecture.md lists."""

import re
from graphlib import TopologicalSorter

from conftest import ROOT

LAYERS = re.findall(r"^\| `(\w+)/` \|", (ROOT / "docs/architecture.md").read_text(), re.MULTILINE)


def names_after(prefix, text):
    """The first name of each path, also of those that a pair of braces lists."""
    for found in re.findall(rf"\b{prefix}::(\w+|\{{[^;]*)", text):
        yield from re.findall(r"\w+", re.sub(r"::(\{[^}]*\}|\w+)", "", found))


def test_each_rust_module_imports_only_from_those_below_it():
    assert sorted(LAYERS) == sorted(path.name for path in ROOT.glob("src/*/") if path.is_dir())
    for place, layer in enumerate(LAYERS):
        for path in ROOT.glob(f"src/{layer}/*.rs"):
            assert not set(names_after("crate", path.read_text())) & set(LAYERS[:place]), path


def test_no_rust_files_import_each_other():
    for layer in LAYERS:
        files = {path.stem: path.read_text() for path in ROOT.glob(f"src/{layer}/*.rs")}
        imports = {
            name: {other if other in files else "mod" for other in names_after("super", text)}
            for name, text in files.items()
        }
        imports["mod"] = set(re.findall(r"^(?:pub\S* )?use (\w+)::", files["mod"], re.MULTILINE))
        if "system" in imports["mod"]:
            imports["system"] = {"unix", "windows"}
        assert set(TopologicalSorter(imports).static_order()) >= set(files)


def test_no_python_files_import_each_other():
    for package in "lipv", "lipv/diffusers", "lipv/openai":
        imports = {}
        for path in ROOT.glob(f"python/{package}/*.py"):
            lines = re.findall(r"from \.(\w*) import (.*)", path.read_text())
            imports[path.stem] = {
                name for module, names in lines for name in re.findall(r"\w+", module or names)
            }
        assert set(TopologicalSorter(imports).static_order()) > {"__init__"}
