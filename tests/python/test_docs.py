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


def anchors(page):
    headings = re.findall(r"^#+ (.*)", SAMPLE.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def leads_somewhere(link, page):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\(([^)]+)\)", page.read_text())
    assert [link for link in links if not leads_somewhere(link, page)] == []


@pytest.mark.parametrize("folder", "benches examples include packaging python src tests".split())
def test_source_files_name_pages_that_exist(folder):
    files = [file for file in (ROOT / folder).rglob("*.*") if "__pycache__" not in file.parts]
    dead = [
        (file, link)
        for file in files
        if file.is_file() and file.suffix not in (".so", ".dylib", ".dll")
        for link in re.findall(r"docs/[\w-]+\.md(?:#[\w-]+)?", file.read_text(errors="ignore"))
        if not leads_somewhere(link, ROOT / "README.md")
    ]
    assert dead == []
