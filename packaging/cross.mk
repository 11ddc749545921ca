# Builds and tests for other platforms, from Linux on x86-64. .ci/run lists the packages that it needs.

.PHONY: dist test-dist test-arm test-windows

# The newest Rust for which conda-forge has the standard library's source. It is older than the one
# that lipv asks for. The library itself is prebuilt only for two targets, and compiled for the rest.
CROSS := $(abspath build/cross)
$(CROSS)/bin/cargo:
	micromamba create -q -y -p $(CROSS) -c conda-forge \
		$(addsuffix =1.96.0,rust rust-src rust-std-aarch64-apple-darwin rust-std-x86_64-pc-windows-msvc)

WITH_ZIG := PATH="$(abspath $(VENV))/bin:$$PATH"
OLDER_RUST := PATH="$(CROSS)/bin:$(abspath $(VENV))/bin:$$PATH"
# Without `test` in every build, cargo would compile lipv again for its tests.
BUILDING_STD := $(OLDER_RUST) RUSTC_BOOTSTRAP=1 CARGO_UNSTABLE_BUILD_STD=std,test
ARM := aarch64-unknown-linux-gnu.2.17
WINDOWS := x86_64-pc-windows-gnu

# For each platform: the wheel's tag, and CMake's settings.
PLATFORMS := linux-x86_64 linux-aarch64 windows-x86_64 macos-arm64 macos-x86_64
MACOS := CMAKE_SYSTEM_NAME=Darwin CMAKE_OSX_DEPLOYMENT_TARGET=13.0
linux-x86_64 := manylinux_2_17_x86_64 LIPV_RUST_TARGET=x86_64-unknown-linux-gnu.2.17
linux-aarch64 := manylinux_2_17_aarch64 LIPV_RUST_TARGET=$(ARM) LIPV_TOOL_PREFIX=aarch64-linux-gnu-
windows-x86_64 := win_amd64 CMAKE_SYSTEM_NAME=Windows LIPV_RUST_TARGET=$(WINDOWS)
macos-arm64 := macosx_13_0_arm64 $(MACOS) CMAKE_OSX_ARCHITECTURES=arm64
macos-x86_64 := macosx_13_0_x86_64 $(MACOS) CMAKE_OSX_ARCHITECTURES=x86_64

VERSION := $(shell sed -n '/^version = /{s/.*"\(.*\)"/\1/p;q;}' Cargo.toml)
dist: $(PLATFORMS:%=dist-%)

dist-%: WITH_RUST = $(BUILDING_STD)
dist-macos-arm64: WITH_RUST = $(OLDER_RUST)
dist-linux-x86_64: WITH_RUST = $(WITH_ZIG)
dist-%: BUILD = $(if $(findstring windows,$*),build,zigbuild) --ignore-rust-version
each_setting = $(addprefix $1,$(wordlist 2,9,$($*))) $1LIPV_CARGO_BUILD="$(BUILD)" $1LIPV_TARGET_DIR="$(TARGET_DIR)/$*"
dist-%: TREE = lipv-$(VERSION)-$*
dist-%: $(CROSS)/bin/cargo $(VENV)/.dist
	$(WITH_RUST) cmake -S . -B build/$* $(call each_setting,-D)
	$(WITH_RUST) cmake --build build/$*
	rm -rf build/$(TREE) && cmake --install build/$* --prefix build/$(TREE)
	mkdir -p dist && cd build && cmake -E tar $(if $(findstring windows,$*),cf ../dist/$(TREE).zip --format=zip,czf ../dist/$(TREE).tar.gz) $(TREE)
	$(WITH_RUST) pip wheel --quiet --no-deps --no-build-isolation --wheel-dir dist . -C install.strip=false \
		-C wheel.tags=py3-none-$(firstword $($*)) $(call each_setting,-Ccmake.define.)

test-dist: dist python/lipv/$(SHARED) $(VENV)/.test
	$(VENV)/bin/pytest tests/python/test_dist.py

# Each of these two tests the very build that `make dist` packs.
TEST_OPTIONS := --release --locked --ignore-rust-version

test-arm: export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER = qemu-aarch64
test-arm: export LIPV_TEST_RUNNER = qemu-aarch64
test-arm: export CC_aarch64_unknown_linux_gnu = aarch64-linux-gnu-gcc
test-arm: export CXX_aarch64_unknown_linux_gnu = aarch64-linux-gnu-g++
test-arm: export QEMU_LD_PREFIX ?= /usr/aarch64-linux-gnu
test-arm: export QEMU_CPU ?= neoverse-n1
test-arm: dist-linux-aarch64 $(VENV)/.test
	@echo 'SKIPPED host::fork*: qemu aborts when a forked child starts a thread'
	@echo 'SKIPPED host::address_space: qemu ignores the limit'
	$(WITH_PTXAS); $(BUILDING_STD) CARGO_TARGET_DIR="$(TARGET_DIR)/linux-aarch64" \
		cargo-zigbuild test $(TEST_OPTIONS) --target $(ARM) -- --skip host::fork --skip host::address_space

# Wine 8 lacks one function that Rust's standard library imports, so the tests bring their own.
test-windows: export WINEPREFIX = $(abspath build/wine)
test-windows: export WINEPATH = $(abspath build/wine-libraries)
test-windows: export WINEDEBUG = -all
test-windows: export CARGO_TARGET_X86_64_PC_WINDOWS_GNU_RUNNER = wine
test-windows: dist-windows-x86_64 python/lipv/$(SHARED) $(VENV)/.test
	mkdir -p $(WINEPATH)
	x86_64-w64-mingw32-gcc -shared tests/c/process_prng.c -o $(WINEPATH)/bcryptprimitives.dll
	$(BUILDING_STD) cargo test $(TEST_OPTIONS) --target-dir "$(TARGET_DIR)/windows-x86_64" --target $(WINDOWS)
	$(OLDER_RUST) cargo check $(TEST_OPTIONS) --target-dir "$(TARGET_DIR)/msvc" --target x86_64-pc-windows-msvc
	$(VENV)/bin/pytest tests/python/on_wine.py
