#!/usr/bin/env bash
# usage: mpirun.sh [--host NAME[:RANKS],...] [--hostfile FILE] [--gpus NAME=LIST]... DECK [FLAGS...]
#
# Runs `weft train --input DECK FLAGS...` under Open MPI or MPICH. A command such as `check` may stand in place of DECK.
#   --host a:8,b:2   A host without a count gets a rank for each GPU, or one rank that uses all its cores.
#                    The default is the batch job's hosts, or else this one.
#   --hostfile FILE  Lines of `NAME slots=RANKS` or `NAME:RANKS`, or a NAME for each rank.
#   --gpus b=0,2     The GPUs to use on that host.
# The program is $WEFT_PROGRAM, or the weft that is beside this script, on PATH, or built or installed with it.
# USR1, TERM, HUP or Ctrl-C makes it save and exit with 75. A second Ctrl-C ends it at once.
# After a rank or a host has failed, training starts again, up to $WEFT_RESTARTS (3) times with no progress between.
set -euo pipefail

refuse() {
  echo "${0##*/}: $1" >&2
  exit 2
}

# The rest of this script is in jobs/parts: beside it, or for a copy in share/weft beside the program's folder.
here=$(dirname "$(readlink -f "$0")")
weft=$(PATH=$here:$PATH:$here/../build/bin:$here/../../../bin type -P "${WEFT_PROGRAM:-weft}") || :
for parts in "$here/parts" {"$here","$(dirname "$(readlink -f "$weft")")"}/../share/weft/jobs/parts ''; do
  [[ ! -e $parts/watch.sh ]] || break
done
[[ -n $parts ]] || refuse "jobs/parts is not there. Keep it beside this script, or put the built or installed weft on PATH."
# shellcheck source=jobs/parts/hosts.sh
source "$parts/hosts.sh"
# shellcheck source=jobs/parts/watch.sh
source "$parts/watch.sh"
# shellcheck source=jobs/parts/restart.sh
source "$parts/restart.sh"

while [[ ${1:-} == -* ]]; do
  case $1:${2:+given} in
    --host:given)
      IFS=, read -ra list <<<"$2"
      for entry in "${list[@]}"; do
        IFS=: read -r host count <<<"$entry"
        add_host "$host" "$count"
      done
      ;;
    --hostfile:given)
      [[ -r $2 && ! -d $2 ]] || refuse "--hostfile $2 cannot be read."
      read_hostfile "$2"
      ((${#hosts[@]})) || refuse "--hostfile $2 names no host."
      ;;
    --gpus:given)
      [[ $2 =~ ^([[:alnum:]._-]+)=([[:alnum:]-]+(,[[:alnum:]-]+)*)$ ]] || refuse "--gpus takes NAME=LIST, as in b=0,2."
      gpus[${BASH_REMATCH[1]}]=${BASH_REMATCH[2]}
      ;;
    --setup:given) setups[${2%%=*}]=${2#*=} ;; # for pbs.sh: NAME=COMMANDS, which bash runs there before each rank
    --help:* | -h:*) sed -n '2,11s/^# \{0,1\}//p' "$0" && exit ;;
    *) refuse "$1 is not known, or lacks its value. Weft's flags go after the deck. See --help." ;;
  esac
  shift 2
done
(($#)) || refuse "give a deck. See --help."
[[ $1 =~ ^(train|check|prep|eval|generate|interactive|export|plan)$ ]] || set -- train --input "$@"
for word; do [[ $word != : ]] || refuse "mpirun takes a lone ':' for its own. Write it as --FLAG=:"; done
[[ ${#hosts[@]} -gt 0 || -n ${SLURM_JOB_ID:-}${PBS_JOBID:-} ]] || add_host "$this_host" ""
for host in "${!gpus[@]}"; do [[ -n ${ranks[$host]:-} ]] || refuse "--gpus names $host, which --host does not."; done

[[ -n $weft ]] || refuse "${WEFT_PROGRAM:-weft} is not there. Build it, put it on PATH, or set WEFT_PROGRAM."
weft=$(realpath -s "$weft")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
trap 'echo "${0##*/}: this launch finished no update."; exit 75' USR1 HUP # nothing to save yet

# The launcher must be of the program's MPI. Hydra is that of MPICH and Intel MPI. Where Debian has both families,
# plain `mpirun` is Open MPI's.
built=$("$weft" --version 2>/dev/null </dev/null) || : # each host is asked again below, and says why it cannot
case $built in
  *' with Open MPI '*) wanted='Open MPI' ;;
  *' with MPICH '* | *' with Intel MPI '*) wanted=MPICH ;;
  *) wanted= ;;
esac
mpirun=
for name in mpirun mpiexec mpirun.openmpi mpirun.mpich; do
  path=$(type -P "$name") || continue # its full path tells mpirun where its daemon is on the other hosts
  family='Open MPI'
  [[ ! $("$path" --version 2>&1 </dev/null) =~ HYDRA|Intel ]] || family=MPICH
  [[ $family != "${wanted:-$family}" ]] || { mpirun=$path && break; }
done
[[ -n $mpirun ]] ||
  refuse "there is no mpirun${wanted:+ of $wanted} on PATH. Load or install the MPI that $weft was built with."

requeue_file=${WEFT_REQUEUE_FILE:-}
unset WEFT_REQUEUE_FILE

# ssh passes on no variables. Hydra would pass on all, this host's CUDA_VISIBLE_DEVICES too.
mapfile -t names < <(export WEFT_LAUNCH='' && compgen -e |
  grep -xE 'LD_LIBRARY_PATH|CUDA_DEVICE_ORDER|(OMP|NCCL|UCX|FI|WEFT|MPICH|MPIR_CVAR|I_MPI)_.*')
shared=()
if [[ $family == MPICH ]]; then
  agent=${HYDRA_LAUNCHER_EXEC:-ssh}
  flags=(-genvlist "$(IFS=, && echo "${names[*]}")")
  [[ -z ${ranks[localhost]:-} ]] || flags+=(-localhost "$this_host") # the name by which the other hosts call back
  # srun would take the hosts in an order of its own, and so give one host the ranks and GPUs meant for another.
  [[ ${#hosts[@]} == 0 || -z ${SLURM_JOB_ID:-} ]] || flags+=(-launcher ssh)
  export SLURM_CPU_BIND=none # all ranks of a node descend from one task of srun
  end_at_once=KILL           # Hydra only passes TERM on. Its proxies kill their ranks when it has gone.
else
  agent=${PRTE_MCA_plm_ssh_agent:-${OMPI_MCA_plm_rsh_agent:-ssh}} # in Open MPI 5, and in 4
  [[ $agent == ssh ]] || export PRTE_MCA_plm_ssh_agent=$agent OMPI_MCA_plm_rsh_agent=$agent
  flags=(
    --bind-to none                # Weft shares out a host's cores; mpirun would give a rank just one
    --allow-run-as-root           # as in most containers
    --mca plm_rsh_no_tree_spawn 1 # log in only from this host, as is tried below
  )
  for name in "${names[@]}"; do shared+=(-x "$name"); done
  end_at_once=TERM
fi

ask_hosts
[[ -z $crowded || $family == MPICH ]] || flags+=(--mca mpi_yield_when_idle 1) # a waiting rank must not spin on another's core
[[ ! -t 0 ]] || exec </dev/null

# WORDS...: fills `command` with mpirun's line for the hosts of the next launch.
compose() {
  local host own slots='' programs=() using=("${hosts[@]}")
  [[ -z $next_hosts || ${#hosts[@]} == 0 ]] || IFS=, read -ra using <<<"$next_hosts"
  for host in "${using[@]}"; do
    own=()
    # Open MPI 5 would give the first host's `-x CUDA_VISIBLE_DEVICES=...` to the hosts that have no list.
    [[ -z ${gpus[$host]:-} ]] || own=(/bin/sh -c "CUDA_VISIBLE_DEVICES=${gpus[$host]} exec \"\$@\"" sh)
    [[ -z ${setups[$host]:-} ]] || own+=(bash -c "${setups[$host]}; exec \"\$@\"" bash)
    # Hydra ends the job when rank 0 is 64 kB behind with its input. So a rank 0 that it forks here reads ours directly.
    if [[ $family == MPICH && $1 == generate && -z $slots && -z ${PBS_JOBID:-} ]] && is_this_host "$host"; then
      exec 9<&0 </dev/null
      # shellcheck disable=SC2016  # expanded by the rank
      own+=(/bin/sh -c '[ "$PMI_RANK" != 0 ] || exec <&9; exec "$@"' sh)
    fi
    slots+=,$host:${ranks[$host]}
    programs+=(: -np "${ranks[$host]}")
    [[ $family == MPICH ]] || programs+=(--host "$host:${ranks[$host]}")
    programs+=("${shared[@]}" "${own[@]}" "$weft" "$@")
  done
  if ((${#hosts[@]} == 0)); then # mpirun takes the batch job's hosts, or after a failure some of them
    programs=(:)
    if [[ -n $next_hosts ]]; then
      slots=,$(paste -d: <(tr , '\n' <<<"$next_hosts") <(tr , '\n' <<<"$next_ranks") | paste -sd,)
      programs+=(-np $((${next_ranks//,/+})))
      [[ $family == MPICH ]] || programs+=(--host "${slots:1}")
    fi
    programs+=("${shared[@]}" "$weft" "$@")
  fi
  # The -genvlist of MPICH 4.3 passes over the last variable of the environment.
  command=("WEFT_LAUNCH=$state" WEFT_UNUSED=1 "$mpirun" "${flags[@]}")
  [[ $family != MPICH || -z $slots ]] || command+=(-hosts "${slots:1}") # filled with the programs, in order
  command+=("${programs[@]:1}")
}

# WORDS...: returns whether to start again. A batch script that can requeue names a file in $WEFT_REQUEUE_FILE, which
# is then made, with the hosts to exclude.
starts_again() {
  local host runner=by_ssh
  [[ $1 == train && $status != 0 && $status != 75 && -z $cancelled && (-z $asked || -n $requeue_file) ]] || return
  log_of_launch >"$scratch/log"
  has_failed "$status" "$scratch/log" || return
  job_hosts='' job_ranks=''
  for host in "${hosts[@]}"; do job_hosts+=${job_hosts:+,}$host job_ranks+=${job_ranks:+,}${ranks[$host]}; done
  [[ -n $job_hosts || -z ${SLURM_JOB_ID:-} ]] || { runner=by_srun && take_hosts_of_slurm; }
  after_failure "$runner" "$status" "$scratch/log" ${requeue_file:+--launch-may-requeue} \
    ${asked:+--launch-time-is-up} "${@:2}"
  [[ $step != requeue ]] || echo "$excluded" >"$requeue_file"
  [[ $step == start-again ]] || return
  [[ -z $asked ]] || { status=75 && return 1; } # the signal came between two launches
}

spool_output "$1"
job='' asked='' cancelled=''
trap ask_to_stop USR1 HUP
trap 'cancelled=yes; ask_to_stop' TERM
trap 'cancelled=yes; ask_to_stop; trap "kill -$end_at_once \$job 2>/dev/null || :" INT' INT
while :; do
  compose "$@"
  run_launcher "${command[@]}"
  # After a signal, the Hydra of MPICH 4.0 gives 0 for ranks that died. Weft sees to the codes of those that did not.
  if [[ $family == MPICH && -n $asked && $status == 0 ]] &&
    ! { [[ $1 == train ]] && grep -qa 'done at update' "/proc/$$/fd/$output"; }; then
    echo "${0##*/}: the job ended after a signal, and did not finish." >&2 || :
    status=1
  fi
  starts_again "$@" || leave "$status"
done
