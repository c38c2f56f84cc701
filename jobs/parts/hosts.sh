# shellcheck shell=bash disable=SC2034,SC2154  # it shares variables with the script that reads it
# For mpirun.sh: its list of hosts, and what they say of themselves.

this_host=$(uname -n) # a batch job may inherit another host's $HOSTNAME
is_this_host() { [[ $1 == localhost || ${1%%.*} == "${this_host%%.*}" ]]; }
hosts=()
declare -A ranks=() gpus=() setups=()
add_host() {
  [[ $1 =~ ^[[:alnum:]][[:alnum:]._-]*$ ]] || refuse "'$1' is not a host's name."
  [[ $2 =~ ^([1-9][0-9]{0,4})?$ ]] || refuse "'$2' is not a number of ranks for $1."
  [[ -n ${ranks[$1]:-} ]] || hosts+=("$1")
  ranks[$1]=$((${ranks[$1]:-0} + ${2:-0}))
}

read_hostfile() {
  local LC_ALL=C number=0 line count='([1-9][0-9]{0,4})'
  local form="^([[:alnum:]][[:alnum:]._-]*)((\s*:\s*|\s+|\s+slots\s*=\s*)$count)?(\s+max[-_]slots\s*=\s*$count)?$"
  while read -r line; do
    number=$((number + 1))
    [[ -n $line ]] || continue
    [[ $line != *$'\1'* ]] || refuse "$1 has NUL bytes, as UTF-16 does. Save it as UTF-8."
    [[ $line != *[^[:print:][:space:]]* ]] ||
      refuse "$1, line $number: ${line@Q} has a character that is not plain ASCII. Type it again."
    [[ $line =~ $form ]] ||
      refuse "$1, line $number: ${line@Q} is not a host's name, or one and its ranks, as in 'node-a slots=4'."
    add_host "${BASH_REMATCH[1]}" "${BASH_REMATCH[4]:-${BASH_REMATCH[6]:-1}}" # as Open MPI reads max_slots
  done < <(LC_ALL=C sed 's/.*\x00.*/\x01/; s/^\xEF\xBB\xBF//; s/\r$//; s/\r/\n/g; $a\ ' <"$1" | LC_ALL=C sed 's/#.*//')
}

# SECONDS HOST: runs the commands of standard input there.
shell_on() {
  local shell
  read -ra shell <<<"$agent"
  [[ ${shell[0]##*/} != *ssh* ]] || shell+=(-o BatchMode=yes) # rsh and pbs_tmrsh have no such option
  shell+=("$2" bash)
  ! is_this_host "$2" || shell=(bash)
  timeout --foreground "$1" "${shell[@]}"
}

# SECONDS HOST COMMAND...: runs it there, as a rank would be.
by_ssh() {
  local command=("${@:3}")
  shell_on "$1" "$2" <<<"cd ${PWD@Q} && LD_LIBRARY_PATH=$(printf %q "${LD_LIBRARY_PATH:-}") ${command[*]@Q} </dev/null"
}

# A broken login or a missing file would make mpirun hang or ramble, so all hosts are asked first, and at once.
# Each answers with its version of Weft, its cores, and the GPUs that CUDA_VISIBLE_DEVICES leaves it there. This settles
# the `ranks` of each, and whether any is `crowded`.
ask_hosts() {
  local i host status version first_version cores found commas question asking=()
  question="cd ${PWD@Q} || exit 3
export LD_LIBRARY_PATH=$(printf %q "${LD_LIBRARY_PATH:-}")
version=\$(${weft@Q} --version </dev/null) || exit 4
gpus=\$(nvidia-smi -L 2>/dev/null | grep -c ^GPU)
listed=\$(tr , '\n' <<<\"\${CUDA_VISIBLE_DEVICES-}\" | sed '/^ *[0-9GM]/!Q' | wc -l)
[[ -z \${CUDA_VISIBLE_DEVICES+set} ]] || gpus=\$((listed < gpus ? listed : gpus))
echo \"weft-host|\$version|\$(OMP_NUM_THREADS= nproc)|\$gpus\""
  for host in "${hosts[@]}"; do
    shell_on 60 "$host" <<<"$question" >"$scratch/$host.out" 2>"$scratch/$host.err" &
    asking+=($!)
  done
  crowded=''
  for i in "${!hosts[@]}"; do
    host=${hosts[i]} status=0
    wait "${asking[i]}" || status=$?
    case $status in
      0) ;;
      3) refuse "$host has no folder $PWD. Start in one that all hosts have." ;;
      4) refuse "$weft does not run on $host. Put it and its libraries at the same paths there. $(<"$scratch/$host.err")" ;;
      *) refuse "\`ssh $host\` must work with no password or question: try ssh-copy-id $host. $(<"$scratch/$host.err")" ;;
    esac
    IFS='|' read -r _ version cores found < <(grep '^weft-host|' "$scratch/$host.out") ||
      refuse "$host did not answer. See whether \`ssh $host bash\` gives a shell."
    [[ $version == "${first_version:=$version}" ]] ||
      refuse "$host has $version, but ${hosts[0]} has $first_version. Put the same build on all hosts."
    [[ -z ${gpus[$host]:-} ]] || { commas=${gpus[$host]//[^,]/} && found=$((${#commas} + 1)); }
    ranks[$host]=$((${ranks[$host]} ? ${ranks[$host]} : found ? found : 1))
    ((${ranks[$host]} <= cores)) || crowded=yes
  done
}
