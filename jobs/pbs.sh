#!/bin/bash
# usage: pbs.sh [QSUB-OPTIONS... --] DECK [FLAGS...]
#   PBS Pro   pbs.sh -l select=2:ncpus=32:ngpus=4:mpiprocs=4 -l walltime=4:00:00 -- gpt2.deck data
#   Torque    pbs.sh -l nodes=2:ppn=4:gpus=4 -l walltime=4:00:00 -- gpt2.deck data
#
# Run this script itself, not qsub. It submits a job that runs `weft train --input DECK FLAGS...`, saves
# $WEFT_SAVE_SECONDS (180) before the time is up, and submits the next until training is done. A command such as `check`
# may stand in place of DECK. The program is $WEFT_PROGRAM, or the weft on PATH or in ./build/bin, with weft-mpirun
# beside it.
#
#PBS -N weft
# One log for output and errors.
#PBS -j oe
# The job gets the modules and variables of the shell that submits it.
#PBS -V
set -u
script=$(readlink -f "$0")

# Pro and Torque pass arguments in different ways, and both mangle commas and quotes. So they travel encoded.
(($#)) || [[ -z ${WEFT_PBS_WORDS:-} ]] || {
  mapfile -d '' words < <(tr '_' '=' <<<"$WEFT_PBS_WORDS" | base64 -d)
  set -- "${words[@]}"
}
[[ ${1:---help} != --help ]] || { sed -n '2,9s/^# \{0,1\}//p' "$script" >&2 && exit 2; }
encoded=$(printf '%s\0' "$@" | base64 -w0 | tr '=' '_')
options=()
if [[ $1 == -* ]]; then
  while (($#)) && [[ $1 != -- ]]; do options+=("$1") && shift; done
  (($# > 1)) || { echo "pbs.sh: put -- and the deck after qsub's options." >&2 && exit 2; }
  shift
fi
submit() { qsub "${options[@]}" -v "WEFT_PBS_WORDS=$encoded" "$script"; }

[[ -z ${PBS_NODEFILE:-} ]] || cd "${PBS_O_WORKDIR:-.}" || exit 2
weft=$(PATH=$PATH:$PWD/build/bin type -P "${WEFT_PROGRAM:-weft}") ||
  { echo "pbs.sh: ${WEFT_PROGRAM:-weft} is not there. Put it on PATH, or set WEFT_PROGRAM." >&2 && exit 2; }
[[ -n ${PBS_NODEFILE:-} ]] || { submit; exit; }

# An Open MPI without PBS's tm interface would put every rank on the first host.
[[ $(ompi_info --parsable 2>/dev/null) == *mca:plm:tm:* ]] || set -- --hostfile "$PBS_NODEFILE" "$@"
# Pro sets this to the cores of the whole chunk, which its ranks must share.
[[ ${OMP_NUM_THREADS:-} != "${NCPUS:-}" ]] || unset OMP_NUM_THREADS

# The log passes through tee, which outlives an output that is closed or full. grep keeps the line that tells of a
# launch that got nowhere.
idle=$(mktemp) || exit 1
trap 'rm -f "$idle"' EXIT
trap : PIPE
exec 3> >(
  trap '' USR1 TERM INT HUP
  { tee -p /dev/fd/5 5>&1 >&4 | grep -a 'this launch finished no update' >"$idle"; } 4>&1
)
watcher=$!

# PBS gives no warning, so the job keeps its own clock. Torque tells it the limit, and Pro has to be asked.
limit=${PBS_WALLTIME:-$(qstat -f "${PBS_JOBID:-}" 2>/dev/null |
  awk -F'[=:]' '/Resource_List.walltime/ { print $2 * 3600 + $3 * 60 + $4 }')}
[[ -n $limit ]] || echo "pbs.sh: this job has no walltime, so it stops only on a signal or --stop-time-hours." >&2
limit=${limit:-0} margin=${WEFT_SAVE_SECONDS:-180}
WEFT_PROGRAM=$weft timeout --foreground --preserve-status -s USR1 $((limit > 2 * margin ? limit - margin : limit / 2)) \
  "$(dirname "$(readlink -f "$weft")")/weft-mpirun" "$@" >&3 &
launcher=$!
exec 3>&-
ended=
trap 'kill -ALRM "$launcher"' USR1 HUP # from qsig: the clock runs out now
trap 'ended=yes; kill -ALRM "$launcher"' TERM # from qdel
while kill -0 "$launcher" 2>/dev/null; do wait "$launcher"; done
wait "$launcher"
status=$?
timeout 2 tail -s 0.02 --pid="$watcher" -f /dev/null # its last lines

if [[ $status == 75 && -z $ended && -s $idle ]]; then
  echo "pbs.sh: no next job is submitted, since this one finished no update. Give a longer walltime." >&2
elif [[ $status == 75 && -z $ended ]]; then
  submit || echo "pbs.sh: the next job could not be submitted. Run the same command again to carry on." >&2
fi
exit "$status"
