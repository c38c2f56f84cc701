#!/bin/bash
# Stands in for OpenPBS 23.06 with its stock settings, on the test hosts s (the server), a and b. Link to it from
# FOLDER/bin under the name of each command. `pbs_mom JOB`, on host a, runs a queued job to its end, and `qselect` lists
# the jobs that are ready. A job's chunks go to a and b in turn.
#
# It keeps its state in FOLDER/pbs, where a test may put:
#   flatuid      nodes may submit and alter jobs too
#   nodes        other nodes than a and b, with a first: a b c
#   ngpus        the GPUs that PBS counts on each node
#   hook.HOST    the CUDA_VISIBLE_DEVICES that a site's hook gives a job's processes there
set -eu
folder=$(dirname "$(dirname "$0")")
pbs=$folder/pbs
command=${0##*/}
hosts=$(dirname "$(readlink -f "$0")")/hosts.sh
nodes=$(cat "$pbs/nodes" 2>/dev/null || echo a b)

fail() { echo "$command: $1" >&2 && exit 1; }
only_from_server() { [[ $(uname -n) == s || -e $pbs/flatuid ]] || fail "$1"; }
need_job() { [[ -d $pbs/$1 && ! -e $pbs/$1/end ]] || fail "Unknown Job Id $1"; }
get() { cat "$pbs/$1/$2" 2>/dev/null || :; }

# Sets what a job waits for. The jobs that it waited for before are not told, and still decide its fate.
depend() {
  local entry id
  echo "$2" >"$pbs/$1/after"
  for entry in ${2//,/ }; do
    while read -r id; do
      [[ -d $pbs/$id && ! -e $pbs/$id/end ]] || { echo deleted >"$pbs/$1/end" && return; }
      echo "${entry%%:*} $1" >>"$pbs/$id/before"
    done < <(tr : '\n' <<<"${entry#*:}" | sed 's/@.*//')
  done
}

finish() {
  local type waiter
  echo "$2" >"$pbs/$1/end"
  while read -r type waiter; do
    if [[ $type:$2 == afterok:[!0]* || $type:$2 == afternotok:0 ]]; then
      echo deleted >"$pbs/$waiter/end"
    else
      sed -i -E "s/:${1/\[\]/\\[\\]}(@s)?//; s/after[a-z]+(,|\$)//g; s/,\$//" "$pbs/$waiter/after"
    fi
  done < <(get "$1" before)
}

qsub() {
  local letter list='' range='' after='' new name entry id index
  only_from_server "Bad UID for job execution"
  [[ -d ${TMPDIR:-/tmp} ]] || fail "could not create tmp file in $TMPDIR"
  new=$(mktemp -d "$pbs/new.XXXXXX")
  printf '<%s>' "$@" >"$new/arguments"
  while getopts a:e:hJ:l:N:o:q:S:v:W:z letter; do
    case $letter in
      v) list=$OPTARG ;; # the last wins
      J) range=$OPTARG ;;
      l) echo "${OPTARG#*=}" >"$new/${OPTARG%%=*}" ;;
      W) after=$(grep -oE 'after[a-z]+:[^,]*' <<<"$OPTARG" | paste -sd,) ;;
      \?) exit 2 ;;
      *) echo "${OPTARG:-}" >"$new/-$letter" ;;
    esac
  done
  cp "${!OPTIND}" "$new/script.SC"
  {
    for entry in ${list//,/ }; do printf '%s\0' "$entry"; done
    ! grep -qx '#PBS -V' "$new/script.SC" || env -0 # and it overrides -v
    printf '%s\0' "PBS_O_PATH=$PATH" "PBS_O_WORKDIR=$PWD" "PBS_O_HOST=$(uname -n)"
  } >"$new/variables"
  pwd >"$new/workdir"
  id=$(echo >>"$pbs/count" && wc -l <"$pbs/count")
  name=$id${range:+[]}.s
  [[ -z $range ]] || for index in $(seq "${range%-*}" "${range#*-}"); do cp -r "$new" "$pbs/${id}[$index].s"; done
  mv "$new" "$pbs/$name"
  depend "$name" "$after"
  [[ -e $pbs/$name/-z ]] || echo "$name"
}

# A line for each chunk: its host, ncpus, ngpus, mpiprocs and threads.
chunks_of() {
  get "$1" select | tr + '\n' | awk -F: -v nodes="$nodes" 'BEGIN { count = split(nodes, node, " ") } {
    split("", asked); asked["ncpus"] = asked["mpiprocs"] = 1
    for (i = 2; i <= NF; ++i) { split($i, pair, "="); asked[pair[1]] = pair[2] }
    for (i = 0; i < $1; ++i)
      print node[n++ % count + 1], asked["ncpus"], asked["ngpus"] + 0, asked["mpiprocs"],
        ("ompthreads" in asked ? asked["ompthreads"] : asked["ncpus"]) }'
}

qstat() {
  local waits
  need_job "$2"
  waits=$({ get "$2" after; get "$2" before | sed 's/^after/before/; s/ /:/; s/$/@s/'; } | grep . | paste -sd,)
  echo "Job Id: $2"
  {
    echo "resources_used.walltime = 00:00:00"
    [[ -z $waits ]] || echo "depend = $waits"
    echo "exec_host = $(chunks_of "$2" | awk '{ print $1 "/0*" $2 }' | paste -sd+)"
    echo "exec_vnode = $(chunks_of "$2" | awk '{ print "(" $1 ":ncpus=" $2 ($3 ? ":ngpus=" $3 : "") ")" }' | paste -sd+)"
    echo "Resource_List.select = $(get "$2" select)"
    echo "Resource_List.walltime = $(get "$2" walltime)"
  } | sed -E 's/^/    /; s/.{50}/&\n\t/g' # long lines are folded anywhere
}

# Fills `variables` with all that a process of the job gets on a host.
variables_on() {
  local threads
  threads=$(chunks_of "$2" | awk -v host="$1" '$1 == host { print $5; exit }')
  mapfile -d '' variables <"$pbs/$2/variables"
  variables+=("HOME=$folder/home" "PBS_JOBID=$2" "PBS_NODEFILE=$pbs/$2/nodes" PBS_ENVIRONMENT=PBS_BATCH
    "OMP_NUM_THREADS=$threads" "NCPUS=$threads" "TMPDIR=$(get "$2" tmpdir)")
  [[ ! $2 =~ \[([0-9]+)\] ]] || variables+=("PBS_ARRAY_INDEX=${BASH_REMATCH[1]}")
  [[ ! -e $pbs/hook.$1 ]] || variables+=("CUDA_VISIBLE_DEVICES=$(<"$pbs/hook.$1")")
}

# JOB SIGNAL HOSTS: signals every process of the job's sessions there.
signal() {
  local session
  for session in $(get "$1" sessions | sed -n "s/^[$3] //p"); do pkill "-$2" -s "$session" || :; done
}

pbs_mom() {
  local job=$pbs/$1 shell tmpdir log status=0 array=${1/\[*\]/[]} index='' part
  need_job "$1"
  chunks_of "$1" | awk '{ for (i = 0; i < $4; ++i) print $1 }' >"$job/nodes"
  tmpdir=$("$hosts" folder)/local/pbs.${1//[][]/_}
  echo "$tmpdir" >"$job/tmpdir"
  for part in $nodes; do "$hosts" on "$part" mkdir "$tmpdir"; done
  variables_on a "$1"
  shell=$(get "$1" -S)
  # A login shell leads the session, and reads the script's name from its input.
  # shellcheck disable=SC2016
  (cd "$folder/home" && umask 077 && exec setsid env -i --default-signal "${variables[@]}" \
    /bin/bash -c 'echo "a $$" >>"$1"; exec -l "$0"' "${shell:-/bin/bash}" "$job/sessions") \
    <<<"$(printf %q "$job/script.SC")" >>"$job/log" 2>&1 &
  timeout "$(get "$1" walltime | awk -F: '{ print $1 * 3600 + $2 * 60 + $3 + 2 }')" tail -s 0.05 --pid=$! -f /dev/null ||
    { signal "$1" TERM a && sleep 10 && signal "$1" KILL a; }
  wait $! || status=$?
  signal "$1" KILL "${nodes// /}"
  for part in $nodes; do "$hosts" on "$part" rm -rf "$tmpdir" || :; done # it may have vanished

  [[ ! $1 =~ \[([0-9]+)\] ]] || index=${BASH_REMATCH[1]}
  log=$(get "$1" -o) log=${log:-weft.o${1%%[.[]*}${index:+.$index}}
  (cd "$(get "$1" workdir)" && cp "$job/log" "${log//^array_index^/$index}")
  cat "$job/log"
  finish "$1" "$status"
  if [[ -n $index ]]; then
    for part in "$pbs/${1%%[*}["?*"].s"; do [[ -e $part/end ]] || exit "$status"; done
    finish "$array" "$(cat "$pbs/${1%%[*}["?*"].s/end" | sort -r | head -n 1)"
  fi
  exit "$status"
}

case $command in
  qsub | qstat | pbs_mom) "$command" "$@" ;;
  qalter) only_from_server "Unauthorized Request" && need_job "$3" && depend "$3" "${2#depend=}" ;;
  qrls) only_from_server "Unauthorized Request" && rm "$pbs/$1/-h" ;;
  qsig) signal "$3" "$2" a ;;
  qdel) if [[ -e $pbs/$1/sessions ]]; then signal "$1" TERM a; else finish "$1" deleted; fi ;;
  qselect)
    for job in "$pbs"/*.s; do
      [[ -e $job/end || -e $job/-h || $job == *'[].s' || -n $(get "${job##*/}" after) ]] || echo "${job##*/}"
    done
    ;;
  pbsnodes)
    if grep -qs excl "$pbs/$PBS_JOBID/place"; then echo "     state = job-exclusive"; else echo "     state = free"; fi
    [[ ! -e $pbs/ngpus ]] || echo "     resources_available.ngpus = $(<"$pbs/ngpus")"
    ;;
  pbs_tmrsh) # its output goes to the job's log, not to the caller
    [[ $1 != -* ]] || fail "usage: pbs_tmrsh host command"
    variables_on "$1" "$PBS_JOBID"
    "$hosts" on "$1" env -i "${variables[@]}" "${@:2}" >>"$pbs/$PBS_JOBID/log" 2>&1
    ;;
  pbs_attach) echo "$(uname -n) $(($(ps -o sid= -p "$4")))" >>"$pbs/$2/sessions" ;;
esac
