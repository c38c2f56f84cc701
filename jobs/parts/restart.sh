# shellcheck shell=bash disable=SC2034,SC2154  # it shares variables with the script that reads it
# Starting again after a failure, for mpirun.sh and the Slurm scripts. `weft after-failure` takes the decisions. The
# script has $weft, and gives each launch WEFT_LAUNCH=$state.

this_script=$(uname -n).$$.$(date +%s%N)
state=$this_script
job_hosts='' job_ranks=''   # all of the job's, between commas
next_hosts='' next_ranks='' # those of a launch that follows a failure
excluded=''                 # from the next job
# What a rank of this script says as it ends the job. No other text has the script's word.
incident_line="weft-incident: .*\"launch\":\"$this_script"
saved_line='| INFO | weft | saved .* (update '

take_hosts_of_slurm() {
  export SLURM_OVERLAP=1 # the step that has failed keeps its cores for as long as a lost node is not given up
  job_hosts=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | paste -sd,) job_ranks=$SLURM_TASKS_PER_NODE
}

# SECONDS HOST COMMAND...: runs it there.
by_srun() {
  timeout -s KILL "$1" srun --mpi=none --nodes=1 --ntasks=1 --ntasks-per-node=1 --nodelist="$2" "${@:3}"
}

# RUNNER: kills what the launch has left on each host. Those that answer can be used again.
clear_hosts() {
  local host seconds
  for host in ${job_hosts//,/ }; do
    seconds=20
    [[ -z $next_hosts || ,$next_hosts, == *,$host,* ]] || seconds=5 # it may have been lost before
    "$1" "$seconds" "$host" "$weft" end-leftovers "$this_script" "$host" </dev/null &
  done
  wait
} 2>/dev/null

# STATUS LOG: whether the launch was one of training that has failed. A first launch must have got as far as MPI.
has_failed() {
  [[ $1 != 0 && $1 != 75 ]] || return
  [[ $state != "$this_script" ]] || { [[ $1 != 2 ]] && grep -qa "this is the job script's launch" "$2"; }
}

# RUNNER STATUS LOG FLAGS...: sets `step` to start-again, requeue or nothing. FLAGS are the launch's, and any that
# `weft after-failure` adds to them.
after_failure() {
  local answer lines
  answer=$({ clear_hosts "$1" && cat "$3"; } |
    timeout 120 "$weft" after-failure --launch-state "$state" --launch-exit-code "$2" --launch-script-seconds "$SECONDS" \
      ${job_hosts:+--launch-hosts "$job_hosts" --launch-ranks "$job_ranks"} "${@:4}") || :
  mapfile -t lines <<<"$answer"
  step=${lines[0]}
  [[ $step != requeue ]] || excluded=${lines[1]:-}
  [[ $step != start-again ]] || next_hosts=${lines[1]} next_ranks=${lines[2]} state=${lines[3]}
}

# JOB LOG...: for TERM. Slurm sends that at the time limit too, if a rank hangs or the warning was missed. KILL soon
# follows, so this cannot wait for the ranks. Only a job that has saved is requeued, so that the chain has an end.
requeue_at_limit() {
  trap '' TERM
  [[ $(squeue --noheader --job="$1" --format=%r) == TimeLimit ]] || return 0
  if grep -qas "$saved_line" "${@:2}" && scontrol requeue "$1"; then
    echo "The job has reached its time limit, and is requeued to go on from its last checkpoint."
  else
    echo "The job has reached its time limit, and is not requeued. Submit it again to carry on."
  fi
}

# JOB: requeues it after a failure, and keeps it off the $excluded hosts unless it could then never start.
requeue_elsewhere() {
  local running nodes partition before all
  # Slurm would requeue a job that has just been cancelled, too.
  IFS='|' read -r running partition before < <(squeue --noheader --job="$1" --format='%T|%P|%x')
  [[ $running == RUNNING ]] || return
  trap '' TERM # the requeue sends it to all that this script runs, and only a job that waits can be given exclusions
  scontrol requeue "$1" || { echo "The job could not be requeued. Submit it again to carry on." >&2 && return; }
  [[ -n $excluded ]] || return
  all=$(scontrol show hostnames "${before:+$before,}$excluded")
  nodes=$(sinfo --noheader --Node --partition="$partition" --format=%N | sort -u | grep -cvxF "$all")
  if ((nodes < SLURM_JOB_NUM_NODES)); then
    echo "The next job may get $excluded again, since partition $partition has too few other nodes." >&2
  elif scontrol update JobId="$1" ExcNodeList="$(paste -sd, <<<"$all")"; then
    echo "The next job excludes $excluded." >&2
  fi
}
