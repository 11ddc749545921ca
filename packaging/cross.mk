# Builds and tests for other platforms, from Linux on x86-64. .ci/run lists the packages that it needs.

.PHONY: dist test-dist test-arm test-windows

# The oldest Rust that lipv supports, with the standard libraries of the other platforms. There is no
# prebuilt one for MinGW here, so that is built from its source.
CROSS := $(abspath build/cross)
OTHER_TARGETS := aarch64-unknown-linux-gnu aarch64-apple-darwin x86_64-apple-darwin x86_64-pc-windows-msvc
$(CROSS)/bin/cargo:
	micromamba create -q -y -p $(CROSS) -c conda-forge \
		$(addsuffix =1.94.0,rust rust-src $(OTHER_TARGETS:%=rust-std-%))

CROSS_DIR := $(TARGET_DIR)/cross
WITH_CROSS := PATH="$(CROSS)/bin:$(abspath $(VENV))/bin:$$PATH" CARGO_TARGET_DIR="$(CROSS_DIR)"
WINDOWS := x86_64-pc-windows-gnu

# For each platform: CMake's system, Rust's target, the wheel's tag, and what else CMake needs.
PLATFORMS := linux-x86_64 linux-aarch64 windows-x86_64 macos-arm64 macos-x86_64
linux-x86_64 := Linux x86_64-unknown-linux-gnu.2.17 manylinux_2_17_x86_64
linux-aarch64 := Linux aarch64-unknown-linux-gnu.2.17 manylinux_2_17_aarch64 LIPV_TOOL_PREFIX=aarch64-linux-gnu-
windows-x86_64 := Windows $(WINDOWS) win_amd64
macos-arm64 := Darwin aarch64-apple-darwin macosx_13_0_arm64
macos-x86_64 := Darwin x86_64-apple-darwin macosx_13_0_x86_64

VERSION := $(shell sed -n 's/^version = "\(0.*\)"/\1/p' pyproject.toml)
dist: $(PLATFORMS:%=dist-%)

dist-%: BUILD = cargo zigbuild
dist-macos-%: BUILD = env MACOSX_DEPLOYMENT_TARGET=13.0 cargo zigbuild
dist-windows-x86_64: BUILD = env RUSTC_BOOTSTRAP=1 cargo build -Zbuild-std
dist-%: SETTINGS = CMAKE_SYSTEM_NAME=$(word 1,$($*)) LIPV_RUST_TARGET=$(word 2,$($*)) $(word 4,$($*))
dist-%: TREE = lipv-$(VERSION)-$*
dist-%: $(CROSS)/bin/cargo $(VENV)/.dist
	cmake -S . -B build/$* $(SETTINGS:%=-D%) -DLIPV_CARGO_BUILD="$(BUILD)" -DLIPV_TARGET_DIR="$(CROSS_DIR)"
	$(WITH_CROSS) cmake --build build/$*
	rm -rf build/$(TREE) && cmake --install build/$* --prefix build/$(TREE)
	mkdir -p dist && cd build && cmake -E tar $(if $(findstring windows,$*),cf ../dist/$(TREE).zip --format=zip,czf ../dist/$(TREE).tar.gz) $(TREE)
	$(WITH_CROSS) pip wheel --quiet --no-deps --no-build-isolation --wheel-dir dist . -C wheel.tags=py3-none-$(word 3,$($*)) \
		$(SETTINGS:%=-C cmake.define.%) -C cmake.define.LIPV_CARGO_BUILD="$(BUILD)" \
		-C cmake.define.LIPV_TARGET_DIR="$(CROSS_DIR)" -C install.strip=false

test-dist: dist python/lipv/$(SHARED) $(VENV)/.test
	$(VENV)/bin/pytest tests/python/test_dist.py

test-arm: export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER = aarch64-linux-gnu-gcc
test-arm: export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER = qemu-aarch64
test-arm: export QEMU_LD_PREFIX ?= /usr/aarch64-linux-gnu
test-arm: export QEMU_CPU ?= neoverse-n1
test-arm: $(CROSS)/bin/cargo $(VENV)/.test
	@echo 'SKIPPED host::fork*: qemu aborts when a forked child starts a thread'
	@echo 'SKIPPED host::address_space: qemu ignores the limit'
	PATH="$$PATH:$(PTXAS_DIR)"; $(WITH_CROSS) LIPV_TEST_RUNNER=qemu-aarch64 cargo test --release --locked --target-dir "$(TARGET_DIR)/arm" \
		--target aarch64-unknown-linux-gnu -- --skip host::fork --skip host::address_space

# Wine 8 lacks one function that Rust's standard library imports, so the tests bring their own.
test-windows: export WINEPREFIX = $(abspath build/wine)
test-windows: export WINEPATH = $(abspath build/wine-libraries)
test-windows: export WINEDEBUG = -all
test-windows: export CARGO_TARGET_X86_64_PC_WINDOWS_GNU_RUNNER = wine
test-windows: dist-windows-x86_64 build/$(SHARED) python/lipv/$(SHARED) $(VENV)/.test
	mkdir -p $(WINEPATH)
	x86_64-w64-mingw32-gcc -shared tests/c/process_prng.c -o $(WINEPATH)/bcryptprimitives.dll
	$(WITH_CROSS) cargo check --locked --target x86_64-pc-windows-msvc
	$(WITH_CROSS) RUSTC_BOOTSTRAP=1 cargo test -Zbuild-std --release --locked --target $(WINDOWS)
	$(VENV)/bin/pytest tests/python/on_wine.py
