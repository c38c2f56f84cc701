#!/usr/bin/env bash
# usage: tests/run.sh [--yes] [CTEST-ARGUMENTS...]
#
# Installs what is missing, builds Weft and runs its tests. Where the CUDA toolkit is installed, it then runs the CUDA
# back end on the emulator. --yes installs packages without asking.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
# shellcheck source=jobs/packages.sh
source jobs/packages.sh

consent=ask
if [[ ${1:-} == --yes || ${1:-} == -y ]]; then
  consent=yes
  shift
fi

# A selection of tests may match none of one preset's.
(($# == 0)) || set -- --no-tests=ignore "$@"

# build_and_test PRESET TESTS-AT-ONCE CTEST-ARGUMENT...
build_and_test() {
  local preset=$1 at_once=$2
  shift 2
  configure_preset "$consent" "$preset" -DWEFT_TESTS=ON -DCMAKE_REQUIRE_FIND_PACKAGE_GTest=ON \
    "${build_packages[@]}" "${test_packages[@]}"
  cmake --build --preset "$preset" --parallel "$(nproc)"
  ctest --preset "$preset" --parallel "$at_once" "$@"
}

# Most tests of clusters wait, so they get places of their own.
build_and_test release $(($(nproc) + 2)) "$@"
# This test is built exactly when the toolkit was found.
if [[ -e build/tests/bin/cuda_ops_test ]]; then
  build_and_test emulated $(($(nproc) + 1)) "$@"
else
  echo "The emulator's tests are left out: they need the CUDA toolkit's headers."
fi
