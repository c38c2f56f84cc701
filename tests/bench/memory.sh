#!/usr/bin/env bash
# usage: tests/bench/memory.sh DATA FOLDER [large]
#
# Compares planned_peak_bytes with the measured peak resident memory of the fullest rank, on CPUs. Each run starts,
# trains and saves in FOLDER, and then loads, trains and saves again. Fails if a plan is off by over 10%, or if larger
# shards do not lower the peak. DATA should have GPT-2's ids. It needs 8 GiB of memory and 4 GB of disk.
#
# With `large` it does the same for 760 million parameters on two ranks, in 16 GiB of memory and 19 GB of disk.
set -euo pipefail
(($# >= 2)) || { sed -n '2,8s/^# \{0,1\}//p' "$0" >&2 && exit 2; }
weft=${WEFT_PROGRAM:-$(dirname "${BASH_SOURCE[0]}")/../../build/bin/weft}
data=$1
work=$(mktemp -d "$2/memory-XXXX")
trap 'rm -rf "$work"' EXIT
status=0

last() { sed -n "s/.*\"$1\": *\([0-9]*\).*/\1/p" "$work/run/metrics.jsonl" | tail -1; }

# measure RANKS FLAGS...: prints a row for each of the two launches, and leaves the higher peak in `highest`.
measure() {
  local ranks=$1 update planned peak
  shift
  highest=0
  for update in 1 2; do
    mpirun --allow-run-as-root --oversubscribe --bind-to none -np "$ranks" "$weft" train "$data" --device cpu \
      --threads 1 --tokens-per-sample 8 --batch-size 1 --lr 1e-4 --disable-validation --save-dir "$work/run" \
      --max-update "$update" "$@" >"$work/log"
    [[ $update == 1 ]] || grep -q 'resuming from' "$work/log"
    planned=$(last planned_peak_bytes) peak=$(last peak_bytes)
    printf '%5d %6d %8d %9d %+6d  %s\n' "$ranks" "$update" $((planned / 1000000)) $((peak / 1000000)) \
      $((1000 * (planned - peak) / peak)) "$*"
    ((10 * planned >= 9 * peak && 10 * planned <= 11 * peak)) || status=1
    ((peak < highest)) || highest=$peak
  done
  rm -rf "$work/run"
}

echo 'ranks launch  planned  measured  error  flags (MB, and tenths of a per cent)'
if [[ ${3:-} == large ]]; then
  measure 2 --arch transformer_lm_gpt3_large --max-target-positions 2048
  exit "$status"
fi

small=(--arch transformer_lm_gpt3_small --decoder-layers 6 --decoder-embed-dim 512 --decoder-attention-heads 8)
previous=$((1 << 62))
for shard_size in 1 2 4; do
  measure "$shard_size" --arch transformer_lm_gpt3_small --shard-size "$shard_size"
  ((highest < previous)) || status=1
  previous=$highest
done
measure 1 "${small[@]}" --fp16 --tokens-per-sample 512 --checkpoint-activations
measure 2 "${small[@]}" --bf16 --tokens-per-sample 256 --no-reshard-after-forward
measure 3 "${small[@]}" --reproducible --shard-size 1,2 --unit-size matrix
exit "$status"
