#!/bin/bash
# usage: sbatch [-N NODES --ntasks-per-node GPUS --gpus-per-node GPUS -t TIME ...] slurm-srun.sh DECK [FLAGS...]
#
# Runs `weft train --input DECK FLAGS...`, saves before the time is up, and requeues itself until training is done.
# After a rank or a node has failed, training starts again, up to $WEFT_RESTARTS (3) times with no progress between.
# A command such as `check` may stand in place of DECK. The program is $WEFT_PROGRAM, or the weft on PATH or in
# ./build/bin. If `srun --mpi=list` lacks pmix (for Open MPI) or pmi2 (for MPICH), use slurm-mpirun.sh.
#
#SBATCH --job-name=weft
#SBATCH --nodes=2
#SBATCH --time=4:00:00
# Whole nodes, with all their memory: Weft shares out a node's cores among its ranks.
#SBATCH --exclusive
#SBATCH --mem=0
# USR1 makes the ranks save and exit with 75. Raise the 180 seconds if a save takes longer. B: sends it by way of this
# shell, which hears it between two launches too.
#SBATCH --signal=B:USR1@180
# Allow a new start, and let it add to the same log.
#SBATCH --requeue
#SBATCH --open-mode=append
# The job outlives a lost node, so that training can start again on the rest.
#SBATCH --no-kill
set -u
[[ ${1:-} =~ ^(train|check|prep|eval|generate|export|plan)$ ]] || set -- train --input "$@"
PATH=$PATH:$PWD/build/bin
weft=${WEFT_PROGRAM:-weft}
# One task of an array has the id of the whole array.
job=${SLURM_ARRAY_JOB_ID:+${SLURM_ARRAY_JOB_ID}_}${SLURM_ARRAY_TASK_ID:-$SLURM_JOB_ID}

# The MPICH family speaks PMI-2, unless the site has built it for another plugin, such as cray_shasta.
plugin=pmix
[[ ! $("$weft" --version 2>&1) =~ ' with '(MPICH|Intel) ]] || plugin=${SLURM_MPI_TYPE:-pmi2}
flags=(
  --mpi="$plugin"    # how the ranks find each other
  --kill-on-bad-exit # or one dead rank leaves the rest waiting
)
# srun does not inherit --cpus-per-task. Without one, it might bind each rank to a single core.
[[ -z ${SLURM_CPUS_PER_TASK:-} ]] || flags+=(--cpus-per-task="$SLURM_CPUS_PER_TASK")
# --gpus-per-task would forbid each rank the others' GPUs, which NCCL must open. Weft gives each rank its own, and binds
# it to the cores near that.
gpus=${SLURM_GPUS_ON_NODE:-}${SLURM_JOB_GPUS:-}${SLURM_GPUS_PER_TASK:-}
[[ -z $gpus ]] || flags+=(--gpu-bind=none)
[[ -z $gpus && -n ${SLURM_CPUS_PER_TASK:-} ]] || flags+=(--cpu-bind=none)

# sbatch runs a copy of this script, so the part that starts again is looked for beside the program.
state='' step='' incident_line='^weft-incident: ' saved_line=''
for part in {"$(dirname "$(readlink -f "$(type -P "$weft")")")/../share/weft/jobs","$(dirname "$0")"}/parts/restart.sh; do
  # shellcheck source=jobs/parts/restart.sh
  [[ -n $state || ! -e $part ]] || source "$part"
done
[[ -n $state ]] || echo "A failure will end this job, since ../share/weft/jobs/parts is not beside $weft's folder." >&2
export SLURM_EXPORT_ENV=ALL # after sbatch --export=NONE the ranks would not get WEFT_LAUNCH

scratch=$(mktemp -d) || exit 1
trap 'rm -rf "$scratch"' EXIT
trap : PIPE
asked='' ended=''
# TERM comes from scancel, preemption or the time limit. The ranks get it too, and this shell must outlive their save.
trap 'ended=yes; [[ -z $state ]] || requeue_at_limit "$job" "$scratch/saves" "$scratch/output"' TERM
trap 'asked=yes ask_at=$SECONDS' USR1 HUP

# FILE: the log passes through tee, which outlives an output that is closed or full.
keep() { trap '' USR1 TERM INT HUP && exec tee -p "$scratch/$1"; }

# SRUN-ARGUMENTS...: runs srun to its end, and sets `status`.
launch() {
  local srun copies copy healthy_at=$SECONDS
  : >"$scratch/errors"
  exec 3> >(keep output) && copies=($!)
  exec 4> >(keep errors >&2 3>&-) && copies+=($!)
  WEFT_LAUNCH=$state srun "$@" >&3 2>&4 &
  srun=$!
  exec 3>&- 4>&-
  # srun waits for ever for a lost node, and gives the ranks KillWait to notice a dead one. They get 3 s to speak.
  while kill -0 "$srun" 2>/dev/null; do
    grep -qaP "$incident_line"'|^srun: error: \S+: tasks? \S+: (?!Exited|Terminated)' "$scratch/errors" ||
      healthy_at=$SECONDS
    ((SECONDS - healthy_at < 4)) || kill -KILL "$srun"
    if [[ -n $asked ]] && ((SECONDS >= ask_at)); then
      ask_at=$((SECONDS + 15)) # again, since ranks that are just starting do not hear it
      timeout 10 scancel --signal=USR1 "$job"
    fi
    sleep 0.3
  done 2>/dev/null
  wait "$srun" 2>/dev/null
  status=$?
  for copy in "${copies[@]}"; do timeout 2 tail -s 0.02 --pid="$copy" -f /dev/null; done # their last lines
  cat "$scratch/errors" "$scratch/output" >"$scratch/log"
}

launch "${flags[@]}" "$weft" "$@"
while [[ $1 == train && -n $state && -z $ended ]] && has_failed "$status" "$scratch/log"; do
  take_hosts_of_slurm
  after_failure by_srun "$status" "$scratch/log" --launch-may-requeue ${asked:+--launch-time-is-up} "${@:2}"
  [[ $step == start-again && -z $ended ]] || break
  [[ -z $asked ]] || { status=75 && break; } # the signal came between two launches
  grep -a -m1 "$saved_line" "$scratch/output" >>"$scratch/saves"
  commas=${next_hosts//[^,]/}
  launch "${flags[@]}" --nodelist="$next_hosts" --nodes=$((${#commas} + 1)) \
    --ntasks=$((${next_ranks//,/+})) "$weft" "$@"
done

if [[ $status == 75 && -z $ended ]] && grep -qa 'this launch finished no update' "$scratch/log"; then
  echo "The job is not requeued, since it finished no update. Give a --time well above the lead of --signal." >&2
elif [[ $status == 75 && -z $ended ]]; then
  scontrol requeue "$job" || echo "The job could not be requeued. Submit it again to carry on." >&2
elif [[ $step == requeue && -z $ended ]]; then
  requeue_elsewhere "$job"
fi
exit "$status"
