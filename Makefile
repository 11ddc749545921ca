# make run       build, then print some variances (ARGS="beta_t alpha_bar_t alpha_bar_prev v...")
# make cifar10   run a real model from C, and draw its samples
# make test      the Rust, C, CUDA, Fortran and NumPy tests that this machine has the tools for
# make test-all  those, then PyTorch, diffusers, the packages and the other platforms
# make install   (PREFIX, DESTDIR, LIBDIR)
# make dist      the archives and wheels of a release, in dist/
# make bench     time everything beside its peers

PREFIX ?= /usr/local
LIBDIR ?= lib
CARGO ?= cargo
PYTHON ?= python3
CFLAGS ?= -O3
SHELL := bash

ABI_VERSION := $(shell sed -n 's/^const ABI_VERSION.*"\(.*\)";/\1/p' build.rs)
ifeq ($(shell uname),Darwin)
SHARED := liblipv.dylib
LOADED := liblipv.$(ABI_VERSION).dylib
else
SHARED := liblipv.so
LOADED := liblipv.so.$(ABI_VERSION)
endif
TARGET_DIR := $(abspath $(or $(CARGO_TARGET_DIR),target))
VENV ?= build/venv
LINK := -Iinclude -Lbuild -llipv -lm -Wl,-rpath,"$(CURDIR)/build"
CMAKE_DIR ?= build/cmake
SIDE_BY_SIDE := --no-print-directory --jobs=3 --output-sync=target HIDE_JOBS=1
# Cargo and the tests would look for that make's job server, and warn that they cannot reach it.
ifdef HIDE_JOBS
unexport MAKEFLAGS MFLAGS HIDE_JOBS
endif

.PHONY: library run header install lint bench bench-c bench-python gpu-binaries pictures clean
.PHONY: test test-all test-tools test-binaries test-rust test-quick test-debug
.PHONY: test-python test-packages test-oldest-torch

library: build/$(SHARED)

build/$(SHARED): Cargo.toml Cargo.lock build.rs $(shell find src -name '*.rs')
	$(CARGO) build --release --locked
	@mkdir -p build
	@install -m 755 "$(TARGET_DIR)/release/$(SHARED)" build/$(LOADED)
	@ln -sf $(LOADED) $@

build/%: examples/%.c build/$(SHARED)
	$(CC) $(CFLAGS) $< -o $@ $(LINK)

run: build/variance
	@build/variance $(ARGS)

header:
	LIPV_HEADER=include/lipv.h $(CARGO) check --locked --features header

install:
	cmake -S . -B $(CMAKE_DIR) -DLIPV_CARGO="$$(command -v $(CARGO))" -DLIPV_TARGET_DIR="$(TARGET_DIR)" \
		-DCMAKE_INSTALL_LIBDIR:STRING="$(LIBDIR)"
	cmake --build $(CMAKE_DIR)
	DESTDIR="$(DESTDIR)" cmake --install $(CMAKE_DIR) --prefix "$(PREFIX)"

$(VENV)/bin/uv:
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/pip install --quiet uv

# A virtual environment with one of the dependency groups of pyproject.toml.
.PRECIOUS: $(VENV)/.%
$(VENV)/.%: pyproject.toml | $(VENV)/bin/uv
	$(VENV)/bin/uv pip install --quiet --python $(VENV) --group $*
	@touch $@

python/lipv/$(SHARED): build/$(SHARED)
	install -m 755 $< $@

WITH_PTXAS := PATH="$$PATH:$$(echo $(abspath $(VENV))/lib/*/site-packages/nvidia/cu13/bin)"
# A file of tests is quick unless it imports PyTorch, builds packages, or needs the tools of the docs
# or of other languages.
TORCH_TESTS := $(shell grep -lE '^(import|from) (lipv\.)?(torch|diffusers|openai)' tests/python/test_*.py)
PACKAGE_TESTS := $(patsubst %,tests/python/test_%.py,docs from_source languages)
QUICK_TESTS := $(filter-out $(TORCH_TESTS) $(PACKAGE_TESTS) %/test_dist.py,$(wildcard tests/python/test_*.py))

test:
	@$(MAKE) $(SIDE_BY_SIDE) test-binaries $(VENV)/.test
	@$(MAKE) $(SIDE_BY_SIDE) test-rust test-quick

# The kernels compile on one core, so what the tests need compiles meanwhile on the others.
test-binaries:
	$(CARGO) test --release --locked --workspace --no-run

test-rust: $(VENV)/.test
	$(WITH_PTXAS) $(CARGO) test --release --locked --workspace

test-quick: python/lipv/$(SHARED) $(VENV)/.test
	$(VENV)/bin/pytest $(QUICK_TESTS)

# The dev profile checks assertions, overflows and the preconditions of unsafe functions.
test-debug: $(VENV)/.test
	$(WITH_PTXAS) $(CARGO) test --locked --test abi

# Beside other jobs, PyTorch's idle threads would spin on the cores that those need.
test-python test-packages test-oldest-torch: export OMP_WAIT_POLICY = passive
test-python: python/lipv/$(SHARED) $(VENV)/.all
	$(VENV)/bin/pytest $(TORCH_TESTS)

test-packages: python/lipv/$(SHARED) $(VENV)/.all
	$(VENV)/bin/pytest $(filter-out $(TORCH_TESTS),$(PACKAGE_TESTS))

# The oldest that pyproject.toml allows, in an environment of its own.
test-oldest-torch: python/lipv/$(SHARED) | $(VENV)/bin/uv
	$(VENV)/bin/uv venv --quiet --seed --allow-existing --python $(VENV) build/oldest-venv
	$(VENV)/bin/uv pip install --quiet --python build/oldest-venv --group oldest-torch
	build/oldest-venv/bin/pytest tests/python/test_torch*.py

include examples/cifar10/cifar10.mk
include packaging/cross.mk

# Everything that test-all installs or compiles before any test can start.
test-tools:
	@$(MAKE) $(SIDE_BY_SIDE) test-binaries $(VENV)/.all $(VENV)/.dist $(CROSS)/bin/cargo

# The longest come first.
test-all: test-tools test
	@$(MAKE) $(SIDE_BY_SIDE) test-python test-arm test-windows test-oldest-torch test-debug test-packages test-dist

lint: $(VENV)/.all
	$(CARGO) fmt --all --check
	@mkdir -p build
	LIPV_HEADER=build/lipv.h $(CARGO) clippy --workspace --all-targets --all-features --locked -- -D warnings
	@diff include/lipv.h build/lipv.h || { echo 'The header is stale: run `make header`.'; false; }
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/ruff check
	$(VENV)/bin/mypy

# The peers get every advantage. They are only compiled this way: linking with -ffast-math would
# switch the whole process to flushing denormals.
PEER_FLAGS ?= -O3 -march=native -mprefer-vector-width=512 -ffast-math
build/peers.o: benches/peers.c benches/peers.h
	@mkdir -p build
	$(CC) $(PEER_FLAGS) -Iinclude -c $< -o $@

build/bench-%: benches/%.c benches/timing.h benches/host.h build/peers.o build/$(SHARED)
	$(CC) $(CFLAGS) -fopenmp $< build/peers.o -o $@ $(LINK) -lsleef

bench:
	$(MAKE) bench-c
	$(MAKE) bench-python

bench-c: build/bench-variance build/bench-step build/bench-simple build/bench-batch
	set -o pipefail; build/bench-variance | tee build/variance.txt
	set -o pipefail; build/bench-step | tee build/step.txt
	build/bench-simple
	build/bench-batch

bench-python: python/lipv/$(SHARED) $(VENV)/.bench
	set -o pipefail; PYTHONPATH=python $(VENV)/bin/python benches/python.py | tee build/python.txt

# After `make bench`, whose output the chart shows.
pictures: build/train $(VENV)/.bench
	build/train 10000 build/train.txt
	$(VENV)/bin/python benches/pictures.py

# What tests/gpu.sh needs, so that the machine with the GPU needs no Rust.
gpu-binaries: build/$(SHARED) python/lipv/$(SHARED)
	install -s $$($(CARGO) test --release --locked --test abi --no-run --message-format=json | sed -n 's/.*"executable":"\([^"]*\)".*/\1/p') build/abi-tests

clean:
	rm -rf build dist python/lipv/$(SHARED)
	$(CARGO) clean
