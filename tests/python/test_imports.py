"""No files import each other in a circle, so that the code can be read from the bottom up."""

import ast
from graphlib import TopologicalSorter
from importlib.util import resolve_name

from conftest import ROOT


def test_no_python_modules_import_each_other_as_they_load():
    modules = {}
    for path in ROOT.glob("python/lipv/**/*.py"):
        parts = path.relative_to(ROOT / "python").with_suffix("").parts
        modules[".".join(parts).removesuffix(".__init__")] = ".".join(parts[:-1]), path

    def imported_by(package, path):
        for node in ast.parse(path.read_text()).body:
            if isinstance(node, ast.ImportFrom) and node.level:
                source = resolve_name("." * node.level + (node.module or ""), package)
                for name in (f"{source}.{alias.name}" for alias in node.names):
                    yield name if name in modules else source

    graph = {name: set(imported_by(*place)) for name, place in modules.items()}
    order = list(TopologicalSorter(graph).static_order())
    assert order.index("lipv._abi") < order.index("lipv._schedule") < order.index("lipv.torch")
