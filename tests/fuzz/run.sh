#!/usr/bin/env bash
# usage: tests/fuzz/run.sh [--seconds N] [NAME...] [-LIBFUZZER_FLAG...]
#
# Builds the fuzzers with clang under AddressSanitizer and UndefinedBehaviorSanitizer, and runs each for N seconds of
# processor time (600). The names are bpe, checkpoint, data_bin, deck, dictionary, safetensors and token_file.
# build-sanitizers/fuzz/NAME keeps the log, the inputs for the next run, and any input that was a finding.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."
# shellcheck source=tests/clang.sh
source tests/clang.sh

seconds=600
names=()
flags=()
while (($# > 0)); do
  case $1 in
    --seconds) seconds=$2 && shift ;;
    --help) sed -n '2,6s/^# \{0,1\}//p' "$0" && exit ;;
    -*) flags+=("$1") ;;
    *) names+=("$1") ;;
  esac
  shift
done
((${#names[@]} > 0)) || mapfile -t names < <(basename -s _fuzzer.cpp tests/fuzz/*_fuzzer.cpp)

build_with_clang sanitizers "${names[@]/%/_fuzzer}"

[[ ! -w /dev/shm ]] || export TMPDIR=${TMPDIR:-/dev/shm}
export UBSAN_OPTIONS=print_stacktrace=1
trap 'jobs -p | xargs -r kill -KILL' EXIT
status=0
for name in "${names[@]}"; do
  folder=$PWD/build-sanitizers/fuzz/$name
  mkdir -p "$folder/inputs"
  # No input has more than 16 KiB, so none may make Weft ask for 64 MiB.
  "build-sanitizers/tests/bin/${name}_fuzzer" "--seeds=$folder/inputs" "-artifact_prefix=$folder/" -max_len=16384 \
    -len_control=50 -malloc_limit_mb=64 -timeout=60 -print_final_stats=1 "${flags[@]}" "$folder/inputs" 2>"$folder/log" &
  pid=$!
  used=0
  while ((used < seconds)) && now=$(ps -o times= -p "$pid"); do
    used=$((now))
    sleep 1
  done
  ((used < seconds)) || kill -USR2 "$pid"
  if wait "$pid"; then
    echo "$name: no finding in $used s and $(sed -n 's/^stat::number_of_executed_units: *//p' "$folder/log") inputs"
  else
    echo "$name: A FINDING after $used s. See $folder/log"
    status=1
  fi
done
exit "$status"
