#!/bin/bash
# usage: pbs.sh [QSUB-OPTIONS... --] DECK [FLAGS...]
#   PBS Pro   pbs.sh -l select=2:ncpus=32:ngpus=4:mpiprocs=4 -l walltime=4:00:00 -- gpt2.deck data
#   Torque    pbs.sh -l nodes=2:ppn=4:gpus=4 -l walltime=4:00:00 -- gpt2.deck data
#
# Run this script itself, not qsub, and keep it in a folder that the nodes have. It submits a job that runs
# `weft train --input DECK FLAGS...`, saves $WEFT_SAVE_SECONDS (180) before the time is up, and submits the next until
# training is done. `qsig -s URG JOB` does so at once. A command such as `check` may stand in place of DECK. The program
# is $WEFT_PROGRAM, or the weft on PATH or in ./build/bin, with weft-mpirun beside it. That starts again after a failure.
#
#PBS -N weft
# One log for output and errors.
#PBS -j oe
# The job gets the modules and variables of the shell that submits it.
#PBS -V
set -u
self=$(readlink -f "$0")
job=${PBS_JOBID:-}

say() { echo "pbs.sh: $1" >&2; }
refuse() { say "$1" && exit 2; }

# What each job of a chain hands to the next: this script's path, the umask, qsub's options as pairs of a letter and a
# value, the variables of -v as NAME=VALUE, the submitter's own choice of threads and GPUs, and Weft's words.
script=$self mask=$(umask) options=() variables=() own_threads='' own_gpus=unset words=()

# qsub keeps only the last -v, and lets -V override it. So the variables travel with the rest.
read_variables() {
  local list=$1 name value
  local form="^ *([A-Za-z_][A-Za-z0-9_]*)(=(\"([^\"]*)\"|'([^']*)'|((\\\\,|[^,])*)))?(,(.*))?\$"
  while [[ -n $list ]]; do
    [[ $list =~ $form ]] || refuse "-v takes NAME or NAME=VALUE, with commas between, but has '$list'."
    name=${BASH_REMATCH[1]} value=${BASH_REMATCH[4]}${BASH_REMATCH[5]}${BASH_REMATCH[6]//\\,/,} list=${BASH_REMATCH[9]}
    [[ -n ${BASH_REMATCH[2]} ]] || value=$(printenv "$name") || refuse "-v names $name, which is not exported."
    case $name in
      OMP_NUM_THREADS) own_threads=$value ;;
      CUDA_VISIBLE_DEVICES) own_gpus=$value ;;
      *) variables+=("$name=$value") ;;
    esac
  done
}

read_arguments() {
  local letter
  [[ ${1:---help} != --help ]] || { sed -n '2,9s/^# \{0,1\}//p' "$self" >&2 && exit 2; }
  [[ -n ${PBS_NODEFILE:-} ]] || own_threads=${OMP_NUM_THREADS:-} own_gpus=${CUDA_VISIBLE_DEVICES-unset}
  while getopts :a:A:b:c:C:d:D:e:fF:hj:J:k:K:l:L:m:M:nN:o:p:P:q:r:R:S:t:T:u:v:Vw:W:z letter; do
    case $letter in
      v) read_variables "$OPTARG" ;;
      [?:]) refuse "-$OPTARG is no option of a batch job, or lacks its value. Weft's flags go after -- and the deck." ;;
      *) options+=("$letter" "${OPTARG:-}") ;;
    esac
  done
  ((OPTIND == 1)) || [[ ${*:OPTIND-1:1} == -- && $# -ge $OPTIND ]] || refuse "put -- and the deck after qsub's options."
  words=("${@:OPTIND}")
}

# Runs one of PBS's commands. Many sites take them only from the hosts where users log in.
ask_pbs() {
  timeout 60 "$@" 2>"$scratch/refusal" && return
  [[ -n ${PBS_O_HOST:-} ]] && timeout 60 ssh -o BatchMode=yes "$PBS_O_HOST" bash 2>>"$scratch/refusal" \
    <<<"{ $(export -p); } 2>/dev/null; cd ${PWD@Q} && ${*@Q} </dev/null" && return
  cat "$scratch/refusal" >&2
  return 1
}

# A job's record with its long lines joined, and one attribute of such a record.
record_of() { ask_pbs qstat -f "$1" | sed -z 's/\n\t//g'; }
attribute() { sed -n "s/^ *$1 = //p" <<<"$2"; }

# Prints the value of -W without what holds only for the first job. A comma may also continue a value.
lasting_attributes() {
  local part parts name='' kept=''
  IFS=, read -ra parts <<<"$1"
  for part in "${parts[@]}"; do
    [[ $part != *=* ]] || name=${part%%=*}
    [[ ${name// /} =~ ^(depend|block|max_run_subjobs)$ ]] || kept+=,$part
  done
  printf %s "${kept#,}"
}

# Submits the first job, or inside a job the next, and prints its id. The arguments are further options.
submit() {
  local i letter value qsub arguments=("$@") is_array='' runner=()
  qsub=$(type -P qsub) || { say "there is no qsub on PATH." && return 2; }
  for ((i = 0; i < ${#options[@]}; i += 2)); do [[ ${options[i]} != J ]] || is_array=yes; done
  for ((i = 0; i < ${#options[@]}; i += 2)); do
    letter=${options[i]} value=${options[i + 1]}
    # PBS would write each job's log over the one before.
    if [[ $letter == [oe] && $value != */ && $value != /dev/* && ! -d ${value#*:} ]]; then
      [[ -z $is_array || $value == *^array_index^* ]] || value+=.^array_index^
      [[ -z ${PBS_NODEFILE:-} ]] || value=${value//^array_index^/${PBS_ARRAY_INDEX:-}}.after${job%%[.[]*}
    fi
    if [[ -n ${PBS_NODEFILE:-} ]]; then
      [[ $letter != [ahJtz] ]] || continue # a start time, a hold, an array, and silence about the id
      [[ $letter != W ]] || { value=$(lasting_attributes "$value") && [[ -n $value ]]; } || continue
    fi
    arguments+=("-$letter")
    [[ $letter == [fhnVz] ]] || arguments+=("$value")
  done
  [[ $script == *[,@]* ]] || arguments=(-S "$script" "${arguments[@]}") # -S cannot take those two
  # Pro and Torque both mangle commas and quotes, so all this travels encoded.
  value=$(declare -p script mask options variables own_threads own_gpus words | base64 -w0 | tr '=' '_')
  [[ -z ${PBS_NODEFILE:-} ]] || runner=(ask_pbs)
  # -V must not pass off this shell's GPUs as the next job's.
  "${runner[@]}" env -u CUDA_VISIBLE_DEVICES -u PBS_GPUFILE -u TMPDIR -u WEFT_PBS_JOB PATH="$submitters_path" \
    "$qsub" -v "WEFT_PBS_JOB=$value" "${arguments[@]}" "$script"
}

# Submits the next job, and makes the jobs that wait for this one wait for that. A job can wait only for a whole array,
# so there the next job is added.
carry_on() {
  local awaited=${job/\[*\]/[]} before waiting hold=() next new waiter old depend tries lock=$HOME/.weft-pbs.lock
  before=$(attribute depend "$(record_of "$awaited")")
  waiting=$(tr , '\n' <<<"$before" | sed -nE 's/^before(ok|notok|any)://p' | tr : '\n' | sed 's/@.*//' | sort -u)
  [[ -z $waiting ]] || hold=(-h) # it must not end before they know of it
  if ! next=$(submit "${hold[@]}"); then
    say "the next job could not be submitted, here or by \`ssh ${PBS_O_HOST:-}\`. Run the same command again to carry on."
    return
  fi
  next=${next##*$'\n'} # a login may print more
  echo "$next is the next job."
  [[ -z $ended ]] || { ask_pbs qdel "$next"; return; }
  [[ -n $waiting ]] || return

  # OpenPBS still judges them by this job's exit code: after 75 it would delete those that wait for success.
  if [[ $before == *beforeok:* ]]; then
    status=0
    [[ $before != *beforenotok:* ]] || say "PBS cannot keep the jobs that wait with afternotok beside those with afterok."
  fi
  old=${awaited%%.*} new=$next
  [[ $awaited == "$job" ]] || old=${old%[]}'\[\]' new=$awaited:$next
  # The parts of an array run out of time together, and each rewrites the same list.
  for ((tries = 150; tries > 0; --tries)); do mkdir "$lock" 2>/dev/null && break; sleep 0.2; done
  while read -r waiter; do
    depend=$(attribute depend "$(record_of "$waiter" 2>/dev/null)" | sed -E "s/:$old\.[^:,]*/:$new/g")
    [[ -n $depend ]] || ! grep -qE 'Unknown Job|has finished' "$scratch/refusal" || continue # it was deleted
    ask_pbs qalter -W "depend=$depend" "$waiter" </dev/null && continue
    say "job $waiter could not be made to wait for $next. Submit it again."
    status=75
  done <<<"$waiting"
  rmdir "$lock" 2>/dev/null
  [[ -z $ended ]] || { ask_pbs qdel "$next"; return; }
  ask_pbs qrls "$next" || say "the next job is held. Run \`qrls $next\`."
}

# Runs Weft until it ends or the time is nearly up, and sets `status`.
run_weft() {
  local limit walltime margin=${WEFT_SAVE_SECONDS:-180} launcher watcher
  # PBS gives no warning, so the job keeps its own clock. Torque tells it the limit, and Pro has to be asked.
  limit=${PBS_WALLTIME:-$(attribute Resource_List.walltime "$record" | awk -F: 'NF { print $1 * 3600 + $2 * 60 + $3 }')}
  [[ -n $limit ]] || say "this job has no known walltime, so it stops only on a signal or --stop-time-hours."
  walltime=$limit
  [[ -z $limit ]] || limit=$(((limit > 2 * margin ? limit - margin : limit / 2) - SECONDS)) limit=$((limit > 1 ? limit : 1))

  # The log passes through tee, which outlives an output that is closed or full. grep keeps the lines that tell of a
  # save, or of a launch that got nowhere.
  exec 3> >(
    trap '' USR1 TERM INT HUP
    { tee -p /dev/fd/5 5>&1 >&4 | grep -a --line-buffered -e "$idle_line" -e "$saved_line" >"$scratch/marks"; } 4>&1
  )
  watcher=$!

  # PBS signals every process in the job's session, and after TERM mpirun leaves the ranks no time to save. So it gets a
  # session of its own. A guard ends that session when this script closes the pipe to it, or is killed.
  setsid env "${variables[@]}" WEFT_PROGRAM="$weft" WEFT_REQUEUE_FILE="$scratch/requeue" \
    timeout --foreground --preserve-status -s USR1 "${limit:-0}" "$bin/weft-mpirun" "${placement[@]}" "${words[@]}" >&3 &
  launcher=$!
  exec 3>&-
  # shellcheck disable=SC2016  # expanded by the guard
  exec 6> >(exec setsid bash -c 'cat; kill -KILL $(pgrep -s "$0")' "$launcher" &>/dev/null)
  trap 'kill -ALRM "$launcher"' URG USR1 HUP    # from qsig: the clock runs out now
  trap 'ended=yes; kill -ALRM "$launcher"' TERM # from qdel, or at the walltime
  while kill -0 "$launcher" 2>/dev/null; do
    wait "$launcher"
    # A rank may hang, and KILL soon follows. Only a job that has saved gets a next one, so that the chain has an end.
    if [[ -n $ended && -n $walltime ]] && ((SECONDS >= walltime - 5)) && grep -qa "$saved_line" "$scratch/marks"; then
      walltime=''
      ended='' carry_on
    fi
  done
  wait "$launcher"
  status=$?
  trap '' URG USR1 HUP
  trap 'ended=yes' TERM
  timeout 2 tail -s 0.02 --pid="$watcher" -f /dev/null # its last lines
  exec 6>&-
}

run_job() {
  scratch=$(mktemp -d) || exit 1
  trap 'rm -rf "$scratch"' EXIT
  trap : PIPE
  trap 'say "this job was stopped before Weft began, so no next job is submitted."; exit 75' URG USR1 HUP TERM
  hosts=() placement=() ended=''
  idle_line='this launch finished no update' saved_line='| INFO | weft | saved .* (update '
  # Without its record, a job of PBS Pro knows neither its GPUs nor its walltime. Torque tells it both.
  for pause in 1 4 15 none; do
    record=$(record_of "$job")
    [[ -z $record${PBS_WALLTIME:-} ]] || break
    [[ $pause != none ]] || refuse "\`qstat -f $job\` gives no answer, so this job cannot know its GPUs. Submit it again."
    sleep "$pause"
  done
  read_chunks
  unset OMP_NUM_THREADS
  place_ranks
  run_weft
  if [[ $status == 75 && -z $ended ]] && grep -qa "$idle_line" "$scratch/marks"; then
    say "no next job is submitted, since this one finished no update. Give a longer walltime."
  elif [[ ($status == 75 || -e $scratch/requeue) && -z $ended ]]; then
    carry_on
  fi
  exit "$status"
}

submitters_path=$PATH
if (($# == 0)) && [[ -n ${WEFT_PBS_JOB:-} ]]; then
  eval "$(tr '_' '=' <<<"$WEFT_PBS_JOB" | base64 -d)"
  # PBS starts a login shell, which reads the job's command from its input. It gets every signal too, and when it dies
  # PBS kills the job. So -S makes this script that shell, to start a real one with traps.
  if [[ $self == "$script" && -z ${WEFT_PBS_LOGIN:-} ]] && command=$(cat) && [[ -n $command ]]; then
    WEFT_PBS_LOGIN=yes exec -l bash <<<"trap : USR1 HUP TERM; $command"
  fi
  unset WEFT_PBS_JOB WEFT_PBS_LOGIN
  cd "${PBS_O_WORKDIR:-.}" || exit 2
  umask "$mask"
  submitters_path=${PBS_O_PATH:-$PATH}
  PATH=$submitters_path:$PATH # the login has reset it
else
  read_arguments "$@"
fi
if [[ -n ${PBS_NODEFILE:-} && $job == *\[*\]* ]]; then # a part of an array, which carries on as a plain job
  index=${job#*\[} index=${index%%\]*}
  variables+=("PBS_ARRAY_INDEX=$index") words=("${words[@]//^array_index^/$index}")
fi
for variable in "${variables[@]}"; do
  [[ ! $variable =~ ^[[:upper:]] ]] || export "${variable?}" # the others could be this script's own
done
[[ ${WEFT_SAVE_SECONDS:-0} =~ ^(0|[1-9][0-9]*)$ ]] || refuse "WEFT_SAVE_SECONDS must be a whole number of seconds."
[[ ${WEFT_RESTARTS:-0} =~ ^[0-9]{1,9}$ ]] || refuse "WEFT_RESTARTS must be a whole number. 0 is never, and the default is 3."
weft=$(PATH=$PATH:$PWD/build/bin type -P "${WEFT_PROGRAM:-weft}") ||
  refuse "${WEFT_PROGRAM:-weft} is not there. Put it on PATH, or set WEFT_PROGRAM."
bin=$(dirname "$(readlink -f "$weft")")
for part in {"${script%/*}","$bin/../share/weft/jobs"}/parts/pbs-placement.sh ''; do [[ ! -e $part ]] || break; done
[[ -n $part ]] || refuse "jobs/parts is not there. Keep it beside this script, or put the built or installed weft on PATH."
# shellcheck source=jobs/parts/pbs-placement.sh
source "$part"
if [[ -n ${PBS_NODEFILE:-} ]]; then run_job; else submit; fi
