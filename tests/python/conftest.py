import os
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def run(*command, cwd=None, **environment):
    environment = {**os.environ, "PYTHONPATH": "", **{k: str(v) for k, v in environment.items()}}
    words = [str(word) for word in command]
    done = subprocess.run(words, cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, f"{words}\n{done.stdout}\n{done.stderr}"
    return done.stdout


def need(*tools):
    for tool in tools:
        if not shutil.which(tool):
            assert "LIPV_REQUIRE_TOOLS" not in os.environ, f"{tool} is missing"
            pytest.skip(f"no {tool}")


def abi_list(kind):
    """The lines of tests/abi.txt, which the Rust tests hold the header and the library to."""
    lines = [line.split() for line in (ROOT / "tests/abi.txt").read_text().splitlines()]
    return [words[1:] for words in lines if words[0] == kind]


@pytest.fixture(scope="session")
def prefix(tmp_path_factory):
    """An installation that was staged in one place and then moved to another."""
    need("cmake")
    folder = tmp_path_factory.mktemp("install")
    settings = "PREFIX=/opt/lipv", f"DESTDIR={folder}/stage", f"CMAKE_DIR={folder}/cmake"
    run("make", "install", *settings, cwd=ROOT)
    return (folder / "stage/opt/lipv").rename(folder / "moved")


@pytest.fixture
def device():
    """tests/gpu.sh runs the PyTorch tests again with LIPV_TEST_DEVICE=cuda."""
    return os.environ.get("LIPV_TEST_DEVICE", "cpu")
