#!/usr/bin/env bash
# usage: tests/soak.sh kills [SEED] | faults [SEED] | flips | recovery | steady | sanitizers | threads | apart
#
# The checks that take too long for tests/run.sh, which must have been run first.
#   kills        kills a rank at 1,000 seeded moments, restarting on a random layout each time, and compares the final
#                weights with an unbroken run's
#   faults       makes each file-system call of saving and resuming fail in turn, kills the job at the calls, and checks
#                that no work is lost. The seed chooses the errors; with WEFT_SWEEP=every each call gets all ten.
#   flips        flips 600 bits of the ranks' state, one in each run, and checks that each is caught
#   recovery     gives one run on three test hosts a killed rank, a stopped rank, a cut link, a flipped bit and a vanished
#                host, under each job script. It prints how long each took to get over, and needs root.
#   steady       trains for 2,000 updates with saves and validation, and fails if a rank's memory or open files grow
#   sanitizers   builds and runs the tests under AddressSanitizer and UndefinedBehaviorSanitizer
#   threads      builds the program under ThreadSanitizer, and runs the tests that reach its threads
#   apart        compiles each source by itself, which shows that it includes all that it needs
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
# shellcheck source=tests/clang.sh
source tests/clang.sh

case ${1:-} in
  kills)
    WEFT_SOAK_SEED=${2:-1} ctest --preset release --build-config Soak --verbose --tests-regex thousand_kills
    ;;
  faults)
    WEFT_SWEEP=${WEFT_SWEEP:-covering} WEFT_SWEEP_SEED=${2:-1} \
      ctest --preset release --verbose --tests-regex 'Sweep\.LosesNoWork' |
      awk '{ print; fflush() } /^[0-9]+: .* fired$/ { calls += $(NF - 5); fired += $(NF - 1) }
        END { print "In all: " calls " calls, and " fired " injections that fired." }'
    ;;
  flips)
    WEFT_SOAK_FLIPS=200 ctest --preset release --tests-regex flips_test
    ;;
  recovery)
    WEFT_SOAK_RECOVERY=all CI=true ctest --preset release --verbose --tests-regex FaultsLeaveTheUnbrokenRunsHash
    ;;
  steady)
    WEFT_SOAK_UPDATES=2000 ctest --preset release --verbose --tests-regex 'Soak\.'
    ;;
  sanitizers)
    build_with_clang sanitizers
    ctest --preset sanitizers --parallel $(($(nproc) + 2))
    ;;
  threads)
    build_with_clang threads train_test
    # Without LLVM's Archer, which Debian keeps off the loader's path, OpenMP's barriers look like races.
    OMP_TOOL_LIBRARIES=$("$clang_cxx" -print-file-name=libarcher.so) ctest --preset threads
    ;;
  apart)
    cmake --preset debug
    cmake --build --preset debug --parallel "$(nproc)"
    ;;
  *)
    sed -n '2,/^set/s/^# \{0,1\}//p' "$0" >&2
    exit 2
    ;;
esac
