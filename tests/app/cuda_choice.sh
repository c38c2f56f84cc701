#!/usr/bin/env bash
# usage: cuda_choice.sh CMAKE SETTING...
#
# The quickstart's build leaves CUDA out only where there is no GPU, and only until the preset is configured again.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
configure=("$@" --preset release -DWEFT_KERNELS_ONLY=ON -DWEFT_TESTS=OFF)
unset CUDAARCHS

# expect TEXT FOLDER NVIDIA-SMI [SETTING]
expect() {
  printf '#!/bin/sh\n%s\n' "$3" >"$work/nvidia-smi"
  chmod +x "$work/nvidia-smi"
  PATH=$work:$PATH "${configure[@]}" -B "$work/$2" "${@:4}" | tee "$work/log"
  grep -qF "$1" "$work/log"
}

quickstart=-DWEFT_CUDA_NEEDS_GPU=ON
no_gpu='echo "No devices were found by driver 550.5"; exit 6'
expect "CPUs only, since this machine has no GPU" login "$no_gpu" "$quickstart"
expect "CUDA back end: toolkit" login "$no_gpu"
expect "CUDA back end: toolkit" login "$no_gpu" "$quickstart"
expect "architectures 80;90" node 'printf "8.0\n8.0\n9.0\n"' "$quickstart"
