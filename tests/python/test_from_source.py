"""What builds lipv from its source: pip, and a Rust library that depends on it."""

import shutil
import sys

import lipv
import pytest
from conftest import ROOT, need, run
from test_install import TARGET_DIR, VARIANCES, assert_prints, assert_survives_unloading


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """What pip can be given. Each is made from a git repository of the working tree."""
    need("git")
    folder = tmp_path_factory.mktemp("sources")
    run("git", "init", folder)
    git = (
        "git",
        f"--git-dir={folder}/.git",
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@example.com",
    )
    run(*git, f"--work-tree={ROOT}", "add", ".", cwd=ROOT)
    run(*git, "commit", "-m", "Snapshot", cwd=folder)
    run(*git, "checkout", ".", cwd=folder)
    run(sys.executable, "-m", "build", "--sdist", folder)
    (sdist,) = folder.glob("dist/*.tar.gz")
    return {"sdist": sdist, "git": f"git+file://{folder}"}


@pytest.fixture
def sharing_the_build(tmp_path):
    """Settings under which cargo finds pip's copy of the sources older than the checkout's build.

    They are the same sources, so it need only check that each is there.
    """
    run("make", "library", cwd=ROOT)
    cargo = tmp_path / "ageing-cargo"
    cargo.write_text('#!/bin/sh\nfind . -exec touch -t 200001010000 {} +\nexec cargo "$@"\n')
    cargo.chmod(0o755)
    return {"SKBUILD_CMAKE_DEFINE": f"LIPV_TARGET_DIR={TARGET_DIR};LIPV_CARGO={cargo}"}


@pytest.mark.parametrize("source", ["git", "sdist"])
def test_pip_installs(sources, source, sharing_the_build, tmp_path):
    run(sys.executable, "-m", "venv", tmp_path)
    python = tmp_path / "bin/python"
    run(python, "-m", "pip", "install", "--no-cache-dir", sources[source], **sharing_the_build)
    listed = run(python, "-m", "pip", "list", "--format=freeze").split()
    installed = dict(line.split("==") for line in listed)
    assert installed.keys() - {"pip", "setuptools"} == {"lipv", "numpy"}
    assert installed["lipv"] == lipv.__version__
    code = "import lipv; print(lipv.learned_variance([-1, 0, 1], 0.2, 0.72, 0.9), lipv.__file__)"
    assert_prints(f"{VARIANCES}.*{tmp_path}", run(python, "-c", code, cwd=tmp_path))
    (package,) = tmp_path.glob("lib/*/site-packages/lipv")
    sources = [path for path in ROOT.glob("python/lipv/**/*") if path.suffix in (".py", ".typed")]
    assert all((package / path.relative_to(ROOT / "python/lipv")).exists() for path in sources)


def test_a_rust_library_that_depends_on_lipv_keeps_its_own_name_and_can_be_unloaded(tmp_path):
    (tmp_path / "src").mkdir()
    (tmp_path / "src/lib.rs").write_text("pub use lipv::lipv_version;")
    (tmp_path / "Cargo.toml").write_text(
        '[package]\nname = "user"\nedition = "2024"\n[lib]\ncrate-type = ["cdylib"]\n'
        f'[dependencies]\nlipv = {{ path = "{ROOT}" }}\n'
        # As lipv's own, so that what is built already can serve.
        '[profile.release]\ncodegen-units = 1\nstrip = "none"\n'
    )
    (tmp_path / "Cargo.lock").write_text((ROOT / "Cargo.lock").read_text())
    run("cargo", "build", "--release", "--target-dir", TARGET_DIR, cwd=tmp_path)
    library = shutil.copy(f"{TARGET_DIR}/release/libuser.so", tmp_path / "liblipv.so")
    assert "liblipv" not in run("readelf", "-d", library)
    assert_survives_unloading(tmp_path)
