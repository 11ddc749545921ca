"""What CMake asks of cargo on other systems. Scripts stand in for cargo and lipo."""

import pytest
from conftest import ROOT, need, run

CARGO = """#!/bin/bash
[ "$1" = -vV ] && exec printf 'cargo 1.100.0\\r\\nhost: {host}\\r\\nos: any\\r\\n'
for word; do [[ $word = --target=* ]] && targets+=("${{word#*=}}"); done
for target in "${{targets[@]:-}}"; do
    mkdir -p "${{@: -1}}/$target/release" && cd "$_"
    for file in {files}; do echo "$target$MACOSX_DEPLOYMENT_TARGET" > $file; done
done
"""
LIPO = """#!/bin/bash
[ "$1 $4" = "-create -output" ] && cat "$2" "$3" > "$5"
"""


def install(folder, host, files, *settings):
    need("cmake")
    tools = folder / "Program Files"
    tools.mkdir()
    for name, script in {"cargo": CARGO.format(host=host, files=files), "lipo": LIPO}.items():
        (tools / name).write_text(script)
        (tools / name).chmod(0o755)
    settings = *settings, f"CMAKE_PROGRAM_PATH={tools}"
    run("cmake", "-S", ROOT, "-B", folder, *(f"-D{setting}" for setting in settings))
    run("cmake", "--build", folder)
    run("cmake", "--install", folder, "--prefix", folder / "prefix")
    return folder / "prefix/lib"


@pytest.mark.parametrize(
    ("host", "libraries"),
    [
        ("x86_64-pc-windows-msvc", "lipv.dll.lib lipv.lib"),
        ("x86_64-pc-windows-gnu", "liblipv.a liblipv.dll.a"),
        ("x86_64-pc-windows-gnullvm", "liblipv.a liblipv.dll.a"),
    ],
)
def test_windows_files_have_the_names_that_cargo_gives(tmp_path, host, libraries):
    lib = install(tmp_path, host, f"lipv.dll {libraries}", "CMAKE_SYSTEM_NAME=Windows")
    assert sorted(path.name for path in lib.glob("*.*")) == libraries.split()


@pytest.mark.parametrize(
    ("architectures", "targets"),
    [("", [""]), ("x86_64", ["x86_64"]), ("arm64;x86_64", ["aarch64", "x86_64"])],
)
def test_macos_gets_the_architectures_and_version_asked_for(tmp_path, architectures, targets):
    settings = f"CMAKE_OSX_ARCHITECTURES={architectures}", "CMAKE_OSX_DEPLOYMENT_TARGET=14.0"
    files = "liblipv.dylib liblipv.a"
    system = "CMAKE_SYSTEM_NAME=Darwin", f"CMAKE_OSX_SYSROOT={tmp_path}"
    lib = install(tmp_path, "aarch64-apple-darwin", files, *system, *settings)
    expected = [f"{target and target + '-apple-darwin'}14.0" for target in targets]
    assert [(lib / file).read_text().split() for file in files.split()] == [expected] * 2
