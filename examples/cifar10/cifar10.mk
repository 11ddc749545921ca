# make cifar10 runs the example in this folder, and writes build/cifar10.png (ARGS="steps multistep|small|large").

# A prefix that has ONNX Runtime and libpng. Unless you name your own, it comes from conda-forge.
ONNX_PREFIX ?= $(abspath build/onnxruntime)
$(abspath build/onnxruntime)/lib/libonnxruntime.so:
	micromamba create -q -y -p $(ONNX_PREFIX) -c conda-forge 'onnxruntime-cpp[version=">=1.24",build=*cpu]' libpng

build/cifar10.onnx: examples/cifar10/export.py | $(VENV)/.export
	$(VENV)/bin/python $< $@

build/cifar10: examples/cifar10/main.c $(wildcard examples/cifar10/*.h) build/$(SHARED) $(ONNX_PREFIX)/lib/libonnxruntime.so
	$(CC) $(CFLAGS) $< -o $@ $(LINK) -L$(ONNX_PREFIX)/lib -lonnxruntime -lpng -Wl,-rpath,$(ONNX_PREFIX)/lib \
		$(addprefix -I$(ONNX_PREFIX)/include,/ /onnxruntime /onnxruntime/core/session)

.PHONY: cifar10
cifar10: build/cifar10 build/cifar10.onnx
	$^ build/cifar10.png $(ARGS)
