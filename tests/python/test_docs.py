"""Runs each code sample in the docs. A `text` block after a sample is all that it must print."""

import re
import sys

import pytest
from conftest import ROOT, need, run

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SAMPLE = re.compile(r"^```(\w+)\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize(
    ("language", "code", "output"),
    [
        pytest.param(*sample, id=f"{page.stem}-{sample[0]}")
        for page in PAGES
        for sample in SAMPLE.findall(page.read_text())
    ],
)
def test_sample(language, code, output, prefix, tmp_path):
    if language == "c":
        (tmp_path / "sample.c").write_text(code)
        flags = "-std=c99", "-Wall", "-Werror", f"-I{prefix}/include", f"-L{prefix}/lib", "-llipv"
        flags += ("-lm",)
        run("cc", "sample.c", *flags, *["-fopenmp"] * ("omp.h" in code), cwd=tmp_path)
        printed = run(tmp_path / "a.out", LD_LIBRARY_PATH=prefix / "lib")
    elif language == "python":
        printed = run(sys.executable, "-c", code, cwd=tmp_path, PYTHONPATH=ROOT / "python")
    else:
        assert language == "sh"
        need("pkg-config")
        # The tests are what is running now.
        script = code.replace("$HOME", str(tmp_path)).replace("make test", "make -n test")
        printed = run("bash", "-ec", script, cwd=ROOT)
    if output:
        assert printed == output


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\(([^)#]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []
