#!/usr/bin/env bash
# usage: tests/bench/save_rate.sh DATA FOLDER
#
# Saves GPT-2 124M's checkpoint (1.5 GB, if DATA has GPT-2's ids) from two ranks into FOLDER, and writes as many bytes
# there with dd and a sync. Prints both rates, for each of five rounds.
set -euo pipefail
(($# == 2)) || { sed -n '2,5s/^# \{0,1\}//p' "$0" >&2 && exit 2; }
weft=${WEFT_PROGRAM:-$(dirname "${BASH_SOURCE[0]}")/../../build/bin/weft}
work=$(mktemp -d "$2/save-rate-XXXX")
trap 'rm -rf "$work"' EXIT

for _ in 1 2 3 4 5; do
  saved=$(mpirun --allow-run-as-root -np 2 "$weft" train "$1" --arch gpt2 --tokens-per-sample 8 --batch-size 1 \
    --max-update 1 --disable-validation --device cpu --save-dir "$work" | sed -n 's|.* saved .* at \([0-9]*\) MB/s.*|\1|p')
  bytes=$(wc -c <"$work/checkpoint_last.h5")
  rm "$work/checkpoint_last.h5" && sync
  start=$(date +%s%N)
  dd if=/dev/zero of="$work/plain" bs=8M count="$bytes" iflag=count_bytes conv=fsync status=none
  plain=$((bytes * 1000 / ($(date +%s%N) - start)))
  rm "$work/plain" && sync
  echo "$bytes bytes: checkpoint $saved MB/s, plain write $plain MB/s, $((100 * saved / plain))%"
done
