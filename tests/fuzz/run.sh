#!/usr/bin/env bash
# usage: tests/fuzz/run.sh [--seconds N] [--jobs N] [NAME...] [-LIBFUZZER_FLAG...]
#
# Builds the fuzzers with clang under AddressSanitizer and UndefinedBehaviorSanitizer, and runs each for N seconds of
# processor time (600), one on each core or --jobs at a time. A NAME is that of a tests/fuzz/NAME_fuzzer.cpp; parquet
# needs Arrow, as INSTALL says. build-sanitizers/fuzz/NAME keeps the log, the inputs for the next run, and any input
# that was a finding.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."
# shellcheck source=tests/clang.sh
source tests/clang.sh

seconds=600
at_once=$(nproc)
names=()
flags=()
while (($# > 0)); do
  case $1 in
    --seconds) seconds=$2 && shift ;;
    --jobs) at_once=$2 && shift ;;
    --help) sed -n '2,7s/^# \{0,1\}//p' "$0" && exit ;;
    -*) flags+=("$1") ;;
    *) names+=("$1") ;;
  esac
  shift
done

if ((${#names[@]} > 0)); then
  build_with_clang sanitizers "${names[@]/%/_fuzzer}"
else
  build_with_clang sanitizers fuzzers
  mapfile -t names < <(basename -s _fuzzer.cpp tests/fuzz/*_fuzzer.cpp)
fi

# Of a process and its children, such as the Python that renders chat templates. It fails once the process has ended.
processor_seconds() {
  [[ -e /proc/$1 ]] || return
  { cat "/proc/$1/stat" && pgrep -P "$1" | xargs -I{} cat /proc/{}/stat; } 2>/dev/null |
    awk -v hertz="$(getconf CLK_TCK)" '{ sub(/.*\) /, ""); ticks += $12 + $13 + $14 + $15 } END { print int(ticks / hertz) }' || true
}

fuzz() {
  local name=$1 folder=$PWD/build-sanitizers/fuzz/$1 program=build-sanitizers/tests/bin/$1_fuzzer used=0 now pid
  if [[ ! -x $program ]]; then
    echo "$name: NOT RUN, since it was not built"
    return 1
  fi
  # No input has more than 32 KiB, so none may make Weft ask for 64 MiB, but for the window of a zstd file.
  local megabytes=64
  [[ $name != text ]] || megabytes=160
  mkdir -p "$folder/inputs"
  trap 'jobs -p | xargs -r kill -KILL' EXIT
  "$program" "--seeds=$folder/inputs" "-artifact_prefix=$folder/" -max_len=32768 -len_control=0 -rss_limit_mb=4096 \
    "-malloc_limit_mb=$megabytes" -timeout=60 -print_final_stats=1 "${flags[@]}" "$folder/inputs" >"$folder/log" 2>&1 &
  pid=$!
  while ((used < seconds)) && sleep 1 && now=$(processor_seconds "$pid"); do
    used=$((now > used ? now : used))
  done
  ((used < seconds)) || kill -USR2 "$pid"
  if ! wait "$pid"; then
    echo "$name: A FINDING after $used s. See $folder/log"
    return 1
  fi
  echo "$name: no finding in $used s and $(sed -n 's/^stat::number_of_executed_units: *//p' "$folder/log") inputs"
}

[[ ! -w /dev/shm ]] || export TMPDIR=${TMPDIR:-/dev/shm}
export UBSAN_OPTIONS=print_stacktrace=1
trap 'jobs -p | xargs -r kill' EXIT
status=0
running=0
for name in "${names[@]}"; do
  ((running < at_once)) || { wait -n || status=1; }
  fuzz "$name" &
  running=$((running < at_once ? running + 1 : running))
done
for ((; running > 0; --running)); do wait -n || status=1; done
exit "$status"
