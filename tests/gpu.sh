#!/usr/bin/env bash
# Runs every check that needs a GPU, then the GPU benchmarks. Name some parts to run only those.
#
# It needs what `make gpu-binaries` builds, perhaps on another machine: build/liblipv.so*,
# build/abi-tests and python/lipv/liblipv.so. This machine needs the CUDA toolkit, and a Python
# with pytest, PyTorch, diffusers and JAX.
set -uo pipefail
cd "$(dirname "$0")/.."
export PYTHONPATH=python${PYTHONPATH:+:$PYTHONPATH} LD_LIBRARY_PATH=build${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}

with_nvcc() {
    local program=build/gpu-${1%%/*}
    nvcc -O2 -Iinclude "$1" -o "$program" -Lbuild -llipv && "$program"
}

# A filter that matched no test would pass too.
some_pass() {
    "$@" | tee build/gpu-report.txt && grep -q 'test result: ok. [1-9]' build/gpu-report.txt
}

# TF32 would round the test networks' convolutions to 10 bits.
with_pytest() {
    NVIDIA_TF32_OVERRIDE=0 LIPV_TEST_DEVICE=cuda python3 -m pytest -q --tb=short "$@"
}

run_part() {
    case $1 in
        abi) some_pass build/abi-tests --ignored cuda::gpu ;;
        memcheck | racecheck | synccheck)
            LIPV_CUDA_CASES=60 some_pass compute-sanitizer --tool "$1" --error-exitcode 1 \
                build/abi-tests --quiet --ignored cuda::gpu::results cuda::gpu::an_unusable
            ;;
        example) with_nvcc examples/cuda.c ;;
        python) with_pytest tests/python/{gpu_torch,test_torch*,test_diffusers*,test_openai*}.py ;;
        expandable) PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True with_pytest tests/python/{gpu_torch,test_torch,test_torch_autograd}.py ;;
        malloc-async) PYTORCH_CUDA_ALLOC_CONF=backend:cudaMallocAsync with_pytest tests/python/{gpu_torch,test_torch,test_torch_autograd}.py ;;
        bench-c) with_nvcc benches/cuda.c ;;
        bench-python) python3 benches/python.py cuda ;;
        *) echo "there is no part called $1" >&2 && false ;;
    esac
}

failed=
for part in ${@:-abi example python expandable malloc-async memcheck racecheck synccheck bench-c bench-python}; do
    echo "== $part"
    run_part "$part" || failed+=" $part"
done
echo "${failed:+FAILED:}${failed:-all passed}"
[ -z "$failed" ]
