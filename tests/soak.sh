#!/usr/bin/env bash
# usage: tests/soak.sh kills [SEED] | sanitizers
#
# The checks that take too long for tests/run.sh, which must have been run first.
#   kills        kills a rank at 100 seeded moments, restarting on a random layout each time, and compares the final
#                weights with an unbroken run's
#   sanitizers   builds and runs the tests under AddressSanitizer and UndefinedBehaviorSanitizer
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

case ${1:-} in
  kills)
    WEFT_SOAK_KILLS=100 WEFT_SOAK_SEED=${2:-1} ctest --preset release --verbose --tests-regex KillsAtAnyMoment
    ;;
  sanitizers)
    cmake --preset sanitizers -DWEFT_CUDA=OFF
    cmake --build --preset sanitizers --parallel "$(nproc)"
    ctest --preset sanitizers --parallel "$(nproc)"
    ;;
  *)
    sed -n '2,7s/^# \{0,1\}//p' "$0" >&2
    exit 2
    ;;
esac
