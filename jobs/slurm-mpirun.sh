#!/bin/bash
# usage: sbatch [-N NODES --ntasks-per-node GPUS --gpus-per-node GPUS -t TIME ...] slurm-mpirun.sh DECK [FLAGS...]
#
# Like slurm-srun.sh, for sites whose srun cannot start MPI. It needs weft-mpirun, which is built and installed beside weft.
#
#SBATCH --job-name=weft
#SBATCH --nodes=2
#SBATCH --time=4:00:00
# Whole nodes, with all their memory: Weft shares out a node's cores among its ranks.
#SBATCH --exclusive
#SBATCH --mem=0
# B: sends the warning to this shell, since Slurm does not see the ranks that Open MPI starts on the first node.
#SBATCH --signal=B:USR1@180
# Allow a new start, and let it add to the same log.
#SBATCH --requeue
#SBATCH --open-mode=append
# The job outlives a lost node, so that training can start again on the rest.
#SBATCH --no-kill
set -u
weft=$(PATH=$PATH:$PWD/build/bin type -P "${WEFT_PROGRAM:-weft}") ||
  { echo "${WEFT_PROGRAM:-weft} is not there. Put it on PATH, or set WEFT_PROGRAM." >&2 && exit 2; }
bin=$(dirname "$(readlink -f "$weft")")
# One task of an array has the id of the whole array.
job=${SLURM_ARRAY_JOB_ID:+${SLURM_ARRAY_JOB_ID}_}${SLURM_ARRAY_TASK_ID:-$SLURM_JOB_ID}
# sbatch runs a copy of this script, so its parts are looked for where weft-mpirun has its own.
for part in {"$bin","$bin/../share/weft/jobs","$(dirname "$0")"}/parts/restart.sh ''; do [[ ! -e $part ]] || break; done
[[ -n $part ]] || { echo "jobs/parts is not there. Copy it to $bin/parts, or install Weft." >&2 && exit 2; }
# shellcheck source=jobs/parts/restart.sh
source "$part"

# The log passes through tee, which outlives an output that is closed or full. grep keeps the lines that tell of a save,
# or of a launch that got nowhere.
scratch=$(mktemp -d) || exit 1
idle_line='this launch finished no update'
trap 'rm -rf "$scratch"' EXIT
trap : PIPE
exec 3> >(
  trap '' USR1 TERM INT HUP
  { tee -p /dev/fd/5 5>&1 >&4 | grep -a --line-buffered -e "$idle_line" -e "$saved_line" >"$scratch/marks"; } 4>&1
)
watcher=$!

# mpirun takes the hosts and their ranks from Slurm. With no count of tasks it would start a rank for each core.
[[ -n ${SLURM_NTASKS:-}${SLURM_NTASKS_PER_NODE:-} ]] || export SLURM_TASKS_PER_NODE="1(x${SLURM_JOB_NUM_NODES:-1})"
WEFT_PROGRAM=$weft WEFT_REQUEUE_FILE=$scratch/requeue "$bin/weft-mpirun" "$@" >&3 &
launcher=$!
exec 3>&-
ended=
trap 'kill -USR1 "$launcher"' USR1 HUP
trap 'ended=yes; requeue_at_limit "$job" "$scratch/marks"' TERM # scancel, preemption or the time limit
while kill -0 "$launcher" 2>/dev/null; do wait "$launcher"; done
wait "$launcher"
status=$?
timeout 2 tail -s 0.02 --pid="$watcher" -f /dev/null # its last lines

if [[ $status == 75 && -z $ended ]] && grep -qa "$idle_line" "$scratch/marks"; then
  echo "The job is not requeued, since it finished no update. Give a --time well above the lead of --signal." >&2
elif [[ $status == 75 && -z $ended ]]; then
  scontrol requeue "$job" || echo "The job could not be requeued. Submit it again to carry on." >&2
elif [[ -e $scratch/requeue && -z $ended ]]; then
  excluded=$(<"$scratch/requeue")
  requeue_elsewhere "$job"
fi
exit "$status"
