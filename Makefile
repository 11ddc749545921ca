# make run     build, then print some variances (ARGS="beta_t alpha_bar_t alpha_bar_prev v...")
# make test    run every test that this machine has the tools for
# make install (PREFIX, DESTDIR, LIBDIR)
# make bench   time everything beside its peers

PREFIX ?= /usr/local
LIBDIR ?= lib
CARGO ?= cargo
PYTHON ?= python3
CFLAGS ?= -O3
SHELL := bash
.SHELLFLAGS := -o pipefail -c

VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
SOVERSION := $(shell sed -n 's/.*-soname,liblipv.so.\([0-9.]*\).*/\1/p' build.rs)
RELEASE := $(or $(CARGO_TARGET_DIR),target)/release
EXPORTS = $(shell sed -n 's/^[a-z].*[ *]\(lipv_[a-z0-9_]*\)(.*)*/\1/p' include/lipv.h)
VENV ?= build/venv
LINK := -Iinclude -Lbuild -llipv -lm -Wl,-rpath,'$$ORIGIN'

.PHONY: library run header install test lint bench bench-c bench-python test-arm test-oldest-torch gpu-binaries pictures clean

library: build/liblipv.so build/liblipv.a

$(RELEASE)/liblipv.so: Cargo.toml Cargo.lock build.rs $(shell find src -name '*.rs')
	$(CARGO) build --release --locked
	@touch $@

build/liblipv.so: $(RELEASE)/liblipv.so
	@mkdir -p build
	@install -m 755 $< $@.$(SOVERSION)
	@ln -sf liblipv.so.$(SOVERSION) $@

build/%: examples/%.c build/liblipv.so
	$(CC) $(CFLAGS) $< -o $@ $(LINK)

run: build/variance
	@build/variance $(ARGS)

header:
	@touch build.rs
	LIPV_HEADER=include/lipv.h $(CARGO) check --locked

ROOT = $(DESTDIR)$(PREFIX)
# The way from the libraries back up to the prefix, so that the installed tree can be moved.
UP = $(shell echo '$(LIBDIR)' | sed 's|[^/][^/]*|..|g')
FILL = sed -e 's|@VERSION@|$(VERSION)|g; s|@SOVERSION@|$(SOVERSION)|g; s|@UP@|$(UP)|g'

# Cargo's archive exports all of Rust's runtime, which would clash with another Rust library's.
build/liblipv.a: $(RELEASE)/liblipv.so
	@mkdir -p build
	$(LD) -r --gc-sections $(EXPORTS:%=-u %) $(RELEASE)/liblipv.a -o build/lipv.o
	objcopy --strip-debug -R .llvmbc -R .llvmcmd -R .group --wildcard --keep-global-symbol='lipv_*' build/lipv.o
	$(AR) rcs $@ build/lipv.o

install: build/liblipv.a
	@case '$(LIBDIR)' in /*) echo 'LIBDIR must be relative to PREFIX, such as lib64' >&2; exit 1;; esac
	install -d "$(ROOT)/include" "$(ROOT)/$(LIBDIR)/pkgconfig" "$(ROOT)/$(LIBDIR)/cmake/lipv"
	install -m 644 include/lipv.h include/lipv.f90 "$(ROOT)/include"
	install -m 644 build/liblipv.a "$(ROOT)/$(LIBDIR)"
	install -m 755 $(RELEASE)/liblipv.so "$(ROOT)/$(LIBDIR)/liblipv.so.$(VERSION)"
	ln -sf liblipv.so.$(VERSION) "$(ROOT)/$(LIBDIR)/liblipv.so.$(SOVERSION)"
	ln -sf liblipv.so.$(SOVERSION) "$(ROOT)/$(LIBDIR)/liblipv.so"
	$(FILL) packaging/lipv.pc.in > "$(ROOT)/$(LIBDIR)/pkgconfig/lipv.pc"
	$(FILL) packaging/lipvConfig.cmake.in > "$(ROOT)/$(LIBDIR)/cmake/lipv/lipvConfig.cmake"
	$(FILL) packaging/lipvConfigVersion.cmake.in > "$(ROOT)/$(LIBDIR)/cmake/lipv/lipvConfigVersion.cmake"

# A virtual environment with one of the dependency groups of pyproject.toml.
$(VENV)/.%: pyproject.toml
	test -x $(VENV)/bin/pip || $(PYTHON) -m venv $(VENV)
	$(VENV)/bin/pip install --quiet 'pip>=25.1'
	$(VENV)/bin/pip install --quiet --group $*
	@touch $@

python/lipv/liblipv.so: $(RELEASE)/liblipv.so
	install -m 755 $< $@

test: build/liblipv.so python/lipv/liblipv.so $(VENV)/.test
	PATH="$$PATH:$$(echo $(abspath $(VENV))/lib/*/site-packages/nvidia/cuda_nvcc/bin)" $(CARGO) test --release --locked --workspace
	$(VENV)/bin/pytest

# The oldest that pyproject.toml allows, in an environment of its own.
test-oldest-torch: python/lipv/liblipv.so
	$(MAKE) VENV=build/oldest-venv build/oldest-venv/.oldest-torch
	build/oldest-venv/bin/pytest tests/python/test_torch*.py

# Needs Rust's standard library for the target, gcc and g++ for it, and qemu-user. The fork
# tests are left out, because qemu itself aborts when a forked child starts a thread. So is the cap on
# address space, which qemu ignores.
test-arm: export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER = aarch64-linux-gnu-gcc
test-arm: export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER = qemu-aarch64
test-arm: export QEMU_LD_PREFIX ?= /usr/aarch64-linux-gnu
test-arm: export QEMU_CPU ?= neoverse-n1
test-arm:
	LIPV_TEST_RUNNER=qemu-aarch64 $(CARGO) test --release --locked --target aarch64-unknown-linux-gnu \
		-- --skip host::fork --skip host::address_space

lint: $(VENV)/.test
	$(CARGO) fmt --all --check
	$(CARGO) clippy --workspace --all-targets --locked -- -D warnings
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/ruff check
	$(VENV)/bin/mypy

# The peers get every advantage. They are only compiled this way: linking with -ffast-math would
# switch the whole process to flushing denormals.
PEER_FLAGS ?= -O3 -march=native -mprefer-vector-width=512 -ffast-math
build/peers.o: benches/peers.c benches/peers.h
	@mkdir -p build
	$(CC) $(PEER_FLAGS) -Iinclude -c $< -o $@

build/bench-%: benches/%.c benches/timing.h benches/host.h build/peers.o build/liblipv.so
	$(CC) $(CFLAGS) -fopenmp $< build/peers.o -o $@ $(LINK) -lsleef

bench:
	$(MAKE) bench-c
	$(MAKE) bench-python

bench-c: build/bench-variance build/bench-step build/bench-batch
	build/bench-variance | tee build/variance.txt
	build/bench-step | tee build/step.txt
	build/bench-batch

bench-python: python/lipv/liblipv.so $(VENV)/.bench
	PYTHONPATH=python $(VENV)/bin/python benches/python.py | tee build/python.txt

# After `make bench`, whose output the chart shows.
pictures: build/train $(VENV)/.bench
	build/train 10000 build/train.txt
	$(VENV)/bin/python docs/pictures.py

# What tests/gpu.sh needs, so that the machine with the GPU needs no Rust.
gpu-binaries: build/liblipv.so python/lipv/liblipv.so
	install -s $$($(CARGO) test --release --locked --test abi --no-run 2>&1 | sed -n 's/.*Executable.*(\(.*\))/\1/p') build/abi-tests

clean:
	rm -rf build python/lipv/liblipv.so
	$(CARGO) clean
