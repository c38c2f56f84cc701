# shellcheck shell=bash disable=SC2034,SC2154  # it shares variables with the script that reads it
# For mpirun.sh: runs mpirun, copies its output, and ends it if it hangs.

# mpirun kills the job when its output is closed, and hangs when that is blocked. So it writes to files with no name,
# which other processes follow.
spool() { # WRITER READER...: variables that get a descriptor each
  local file name descriptor
  file=$(mktemp)
  exec {descriptor}>>"$file"
  printf -v "$1" %s "$descriptor"
  for name in "${@:2}"; do
    exec {descriptor}<"$file"
    printf -v "$name" %s "$descriptor"
  done
  rm "$file"
}

# PROCESS: copies its input until that has ended. After a failed write, as on a full disk, it tries again.
follow() {
  trap '' USR1 TERM INT HUP
  while ! tail -c +1 -f -s 0.1 --pid="$1" && kill -0 "$1"; do sleep 1; done
} 2>/dev/null

# COMMAND: from now on this script's errors, and the log of `train`, go by way of such files.
spool_output() {
  local errors_to_copy='' output_to_copy=''
  errors='' output=1 log_stream=''
  spool errors errors_to_copy
  if [[ $1 == train ]]; then # what other commands print is their result
    if [[ /dev/fd/1 -ef /dev/fd/2 ]]; then output=$errors; else spool output output_to_copy; fi
    log_stream=/proc/$$/fd/1 # where Weft looks for a terminal, to draw its progress bar
  fi
  (trap '' USR1 TERM INT HUP && exec tail -s 0.1 --pid=$$ -f /dev/null) &>/dev/null &
  writing=$! # it lives for as long as more may be written
  disown "$writing"
  follow "$writing" <&"$errors_to_copy" >&2 &
  followers=($!)
  if [[ -n $output_to_copy ]]; then
    follow "$writing" <&"$output_to_copy" &
    followers+=($!)
  fi
  exec 2>&"$errors"
}

# DESCRIPTOR
size_of() { stat -L -c %s "/proc/$$/fd/$1"; }

# What the last launch of `train` has printed, its errors first.
log_of_launch() {
  tail -c "+$((errors_before + 1))" "/proc/$$/fd/$errors"
  [[ $output == "$errors" ]] || tail -c "+$((output_before + 1))" "/proc/$$/fd/$output"
}

# Notes when the job has failed. Open MPI 4 sometimes loses its notice of an abort, so the watchdog's counts too.
# Lines of Weft's log may quote the user's text, and do not count.
watch_errors() {
  local failure=$incident_line'|MPI_ABORT was invoked|application called MPI_Abort|link is down, so .* ends the job\.$'
  failure+='|has lost communication with a remote daemon'
  trap '' USR1 TERM INT HUP
  tail -c "+$((errors_before + 1))" -f -s 0.1 --pid="$job" "/proc/$$/fd/$errors" |
    { LC_ALL=C grep -qaP "^(?!.*\| (INFO|WARNING) \| ).*($failure)" && touch "$scratch/failed.$job"; }
} >/dev/null 2>&1

# Asks the ranks to save, and again later, since those that are just starting do not hear it.
ask_to_stop() {
  asked=yes ask_again_at=$((SECONDS + 15))
  [[ -z $job ]] || kill -USR1 "$job" 2>/dev/null || :
}

# COMMAND...: runs mpirun to its end, and sets `status`.
run_launcher() {
  local id ids program=${weft##*/} healthy_at=$SECONDS children='' ranks_seen_at='' ranks_here=()
  errors_before=$(size_of "$errors")
  [[ $output == 1 ]] || output_before=$(size_of "$output")
  # After TERM or INT, Open MPI leaves the ranks one second to save. So mpirun gets a process group of its own, and USR1.
  set -m
  env ${log_stream:+"WEFT_LOG_STREAM=$log_stream"} "$@" 1>&"$output" &
  job=$!
  set +m
  watch_errors &

  # When a host is cut off, mpirun waits for it for ever. It gets 8 s from a failure, and 60 s from its last rank here.
  # Ranks are remembered by id, since a wrapper's name changes when it execs. Hydra's are the children of its proxy.
  status=0
  while ((status == 0)) && kill -0 "$job" 2>/dev/null; do
    [[ -e $scratch/failed.$job ]] || healthy_at=$SECONDS
    if ids=$(pgrep -d, -P "$job" 2>/dev/null); then children=$ids; fi
    for id in $(pgrep -P "$job${children:+,$children}" -x "${program:0:15}" 2>/dev/null); do ranks_here[id]=seen; done
    for id in "${!ranks_here[@]}"; do
      if kill -0 "$id" 2>/dev/null; then ranks_seen_at=$SECONDS; fi
    done
    if ((SECONDS - healthy_at > 8 || SECONDS - ${ranks_seen_at:-$SECONDS} > 60)); then
      echo "${0##*/}: the job is over but mpirun hung, so it was ended. A host may be down or cut off." >&2 || :
      disown "$job" && kill -KILL -- "-$job"
      status=1
    fi
    [[ -z $asked ]] || ((SECONDS < ask_again_at)) || ask_to_stop
    sleep 0.5 || :
  done
  ((status != 0)) || wait "$job" || status=$?
  job=
  for id in ${children//,/ }; do kill "$id" 2>/dev/null || :; done # an ssh to a lost host outlives mpirun
}

# The last lines get five seconds. A reader that is slower still gets them after this script has gone.
leave() {
  local follower tries=100
  kill -KILL "$writing" 2>/dev/null || :
  for follower in "${followers[@]}"; do
    while ((tries-- > 0)) && kill -0 "$follower" 2>/dev/null; do sleep 0.05 || :; done
  done
  exit "$1"
}
