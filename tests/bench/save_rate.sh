#!/usr/bin/env bash
# usage: tests/bench/save_rate.sh DATA FOLDER
#
# Saves GPT-2 124M's checkpoint (1.5 GB, if DATA has GPT-2's ids) from two ranks into FOLDER while they go on training,
# and writes as many bytes there with dd and a sync. For each of five rounds it prints how long each took, how long
# training waited for the copy, and how much the save's use of the same cores added to the updates beside it.
set -euo pipefail
(($# == 2)) || { sed -n '2,6s/^# \{0,1\}//p' "$0" >&2 && exit 2; }
weft=${WEFT_PROGRAM:-$(dirname "${BASH_SOURCE[0]}")/../../build/bin/weft}
work=$(mktemp -d "$2/save-rate-XXXX")
trap 'rm -rf "$work"' EXIT

echo 'seconds of: plain write, save with its reading back, wait, slower updates; wait over plain write'
for _ in 1 2 3 4 5; do
  read -r saving waited < <(mpirun --allow-run-as-root -np 2 "$weft" train "$1" --arch gpt2 --tokens-per-sample 8 \
    --batch-size 1 --lr 1e-4 --max-update 19 --save-interval-updates 10 --no-last-checkpoints --disable-validation \
    --device cpu --save-dir "$work/run" | sed -n 's|.* saved .*, \([0-9.]*\) s at .*waited \([0-9.]*\) s.*|\1 \2|p')
  wait $!
  # Updates 11 to 19 have the save beside them, and 2 to 10 do not.
  slower=$(sed -n 's/.*"kind":"update".*"seconds":\([0-9.e-]*\).*/\1/p' "$work/run/metrics.jsonl" |
    awk 'NR > 1 { sum += NR > 10 ? $1 : -$1 } END { print sum }')
  bytes=$(wc -c <"$work/run/checkpoint_1_10.h5")
  rm -r "$work/run" && sync
  start=$(date +%s%N)
  dd if=/dev/zero of="$work/plain" bs=8M count="$bytes" iflag=count_bytes conv=fsync status=none
  awk -v plain="$(($(date +%s%N) - start))" -v saving="$saving" -v waited="$waited" -v slower="$slower" \
    'BEGIN { printf "%6.2f %6.2f %6.2f %6.2f %5.1f%%\n", plain / 1e9, saving, waited, slower, 1e11 * waited / plain }'
  rm "$work/plain" && sync
done
