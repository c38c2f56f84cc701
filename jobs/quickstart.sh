#!/usr/bin/env bash
# usage: jobs/quickstart.sh [--yes] [TEXT]
#
# Trains a small model of the bytes of TEXT, and prints a sample. Without TEXT it learns Weft's own files. It uses up to
# four GPUs, or else four ranks on the CPUs. In a checkout it first installs what is missing and builds Weft, without
# CUDA if this machine has no GPU. --yes installs packages without asking.
set -euo pipefail
# The checkout, or PREFIX/share/weft.
root=$(dirname "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")")

refuse() {
  echo "quickstart: $1" >&2
  exit 2
}

consent=ask
text=
for argument in "$@"; do
  case $argument in
    --yes | -y) consent=yes ;;
    --help | -h) sed -n '2,6s/^# \{0,1\}//p' "$0" && exit ;;
    -*) refuse "$argument is not known. See --help." ;;
    *) [[ -z $text ]] || refuse "give only one TEXT." && text=$argument ;;
  esac
done
if [[ -n $text ]]; then
  [[ -f $text && -r $text ]] || refuse "$text is not a file that can be read."
  (($(wc -c <"$text") >= 1000)) || refuse "$text is too short to learn from. Give 1,000 bytes or more."
fi

if [[ -e $root/CMakeLists.txt ]]; then
  # shellcheck source=jobs/packages.sh
  source "$root/jobs/packages.sh"
  (
    cd "$root"
    configure_preset "$consent" release -DWEFT_CUDA_NEEDS_GPU=ON "${build_packages[@]}"
    cmake --build --preset release --target weft --parallel "$(nproc)"
  )
  weft=$root/build/bin/weft runs=$root/quickstart own_files=(README.md INSTALL docs app kernels lib)
else
  weft=$(realpath "$root/../../bin/weft") runs=$PWD/quickstart own_files=(README.md INSTALL docs input jobs)
fi
command -v mpirun >/dev/null || refuse "there is no mpirun on PATH. Load the MPI that Weft was built with."

work=$(mkdir -p "$runs" && mktemp -d "$runs/run-XXXX") || refuse "$runs cannot be written. Use a folder of your own."
if [[ -z $text ]]; then
  text=$work/weft.txt
  (cd "$root" && find "${own_files[@]}" -type f ! -name '*.png' -print0 | LC_ALL=C sort -z | xargs -0 cat) >"$text"
fi
# The last twentieth, or at most 50 kB, is held out.
held_out=$(($(wc -c <"$text") / 20))
((held_out <= 50000)) || held_out=50000
head -c "-$held_out" <"$text" >"$work/train.txt"
tail -c "$held_out" <"$text" >"$work/valid.txt"
cd "$work"
"$weft" prep --bpe bytes --documents files --trainpref train.txt --validpref valid.txt --destdir data

launch=(mpirun)
if [[ $("$weft" --version) == *' with Open MPI '* ]]; then
  launch+=(--allow-run-as-root --oversubscribe --bind-to none --mca mpi_yield_when_idle 1)
elif command -v mpirun.mpich >/dev/null; then # where Debian has both, plain mpirun is Open MPI's
  launch[0]=mpirun.mpich
fi

# train RANKS DEVICE FLAG...: four ranks are two replicas of two shards, as on a cluster of two nodes.
train() {
  "${launch[@]}" -np "$1" "$weft" train data --input "$root/input/quickstart.deck" --device "$2" \
    --shard-size "$(($1 > 1 ? 2 : 1))" "${@:3}" </dev/null
}

# One update shows what the driver, the libraries and CUDA_VISIBLE_DEVICES allow.
ranks=4 device=cpu
for gpus in 1 2 4; do
  train "$gpus" cuda --max-update 1 --warmup-updates 0 --disable-validation --no-save --save-dir "gpu-trial/$gpus" \
    &>gpu-trial.log || break
  ranks=$gpus device=cuda
done
# On a slow machine the time limit stops it, with exit code 75 and a checkpoint.
train "$ranks" "$device" --validate-interval 1000 --save-interval 1000 --stop-time-hours 0.03 || (($? == 75))

printf '\nA sample, which continues the first word of the text:\n\n'
LC_ALL=C awk '/[A-Za-z]/ { match($0, /[A-Za-z]+/); print substr($0, RSTART, RLENGTH); found = 1; exit }
  END { if (!found) print "" }' train.txt |
  "$weft" generate --path checkpoints/checkpoint_last.h5 --device "$device" --sampling --temperature 0.7 \
    --min-len 400 --max-len-b 400 2>generate.log || { cat generate.log >&2 && exit 1; }
if [[ $device == cpu ]]; then
  why=$(sed -n '/^weft: /{s/^weft: \(--device cuda: \)\?//; s/ To train without GPUs.*//; p; q}' gpu-trial.log)
  printf '\nIt trained on the CPUs: %s\n' "${why:-the GPUs failed. See gpu-trial.log.}"
fi
printf '\nThe data, the checkpoints and the metrics are in %s\n' "$work"
