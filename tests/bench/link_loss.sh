#!/usr/bin/env bash
# usage: link_loss.sh DATA [FLAGS...]
#
# What the modes for slow links cost in loss. Trains a small model for 1,500 updates as two replicas on this machine,
# once for each FLAGS (one quoted string each), and prints the validation loss and the bytes sent in an update after the
# synchronous start. Both are also given against the first run's. DATA comes from `weft prep --bpe bytes`.
set -euo pipefail
weft=${WEFT_PROGRAM:-$(dirname "$0")/../../build/bin/weft}
data=${1:?usage: link_loss.sh DATA [FLAGS...]}
shift
(($#)) || set -- "--wire-format fp32" "--wire-format int8" "--wire-format int8 --local-updates 32" "--local-updates 100"
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT

run=0
for flags; do
  read -ra more <<<"$flags"
  metrics=$folder/$((++run)).jsonl
  mpirun --allow-run-as-root --oversubscribe --bind-to none --mca mpi_yield_when_idle 1 -np 2 "$weft" train "$data" \
    --shard-size 1 --device cpu --threads 1 --arch gpt2 --decoder-layers 2 --decoder-embed-dim 96 \
    --decoder-attention-heads 3 --max-target-positions 64 --dropout 0 --attention-dropout 0 --tokens-per-sample 64 \
    --batch-size 8 --adam-betas '(0.9,0.98)' --lr 0.005 --lr-scheduler polynomial_decay --warmup-updates 50 \
    --clip-norm 1 --max-update 1500 --validate-interval 1000000 --no-save --save-dir "$folder" \
    --metrics-file "$metrics" "${more[@]}" >"$folder/log" 2>&1 </dev/null || { cat "$folder/log" && exit 1; }
  # The bytes of the last sum between replicas, over the updates since the one before.
  awk -v flags="$flags" '
    function field(name) { match($0, "\"" name "\":[^,}]*"); return substr($0, RSTART + length(name) + 3) + 0 }
    FNR == 1 { bytes = 0; silent = 0 }
    /"kind":"update"/ {
      sent = field("replica_bytes"); number = field("num_updates")
      if (sent == 0) { silent = 1; next }
      bytes = silent ? sent / (number - previous) : sent
      previous = number
    }
    /"kind":"valid"/ { loss = field("loss") }
    /"kind":"end"/ && !first_loss { first_loss = loss; first_bytes = bytes }
    END { printf "loss %.4f (%+.2f%%), %8d bytes an update (%5.1fx fewer): %s\n",
            loss, 100 * (loss / first_loss - 1), bytes, first_bytes / bytes, flags }' "$folder/1.jsonl" "$metrics"
done
