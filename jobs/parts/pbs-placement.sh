# shellcheck shell=bash disable=SC2034,SC2154  # it shares variables with the script that reads it
# For pbs.sh: the cores and GPUs that PBS has given the job, and each rank's share of them.

# Sums up by host what PBS Pro gave this job. These three attributes list its chunks in the same order.
declare -A cores=() gpus=() threads=()
read_chunks() {
  local chunk chunks=() asked places given host copies i part
  IFS=+ read -ra asked <<<"$(attribute Resource_List.select "$record")"
  IFS=+ read -ra places <<<"$(attribute exec_host "$record")"
  read -ra given <<<"$(attribute exec_vnode "$record" | sed 's/)+(/ /g')"
  for chunk in "${asked[@]}"; do
    [[ $chunk =~ ^[0-9]+ ]] && copies=${BASH_REMATCH[0]} || copies=1
    for ((i = 0; i < copies; ++i)); do chunks+=("$chunk"); done
  done
  for i in "${!given[@]}"; do
    host=${places[i]%%[./]*}
    [[ ! ${chunks[i]:-} =~ ompthreads=([0-9]+) ]] || threads[$host]=${BASH_REMATCH[1]}
    while read -r part; do
      [[ $part != ncpus=* ]] || cores[$host]=$((${cores[$host]:-0} + ${part#*=}))
      [[ $part != ngpus=* ]] || gpus[$host]=$((${gpus[$host]:-0} + ${part#*=}))
    done < <(grep -oE '\bn[cg]pus=[0-9]+' <<<"${given[i]}")
  done
}

# Prints the GPUs that PBS shows to this job on a host. It tells only the processes that it starts itself, and sends
# their output to the job's log. So one of them leaves a file there, which ssh reads.
look_at_gpus() {
  local file=$scratch/$1.seen this_host ssh
  read -ra ssh <<<"${PRTE_MCA_plm_ssh_agent:-${OMPI_MCA_plm_rsh_agent:-${HYDRA_LAUNCHER_EXEC:-ssh}}}" # as weft-mpirun does
  [[ ${ssh[0]##*/} != *ssh* ]] || ssh+=(-o BatchMode=yes)
  # shellcheck disable=SC2016  # expanded on that host
  local look='echo "listed ${CUDA_VISIBLE_DEVICES-unset}"; nvidia-smi -L 2>/dev/null; true'
  this_host=$(uname -n)
  [[ ${1%%.*} != "${this_host%%.*}" && $1 != "${hosts[0]}" ]] || { sh -c "$look" && return; }
  timeout 60 pbs_tmrsh "$1" /bin/sh -c "mkdir -p ${scratch@Q} && { $look; } >${file@Q}" </dev/null &>/dev/null
  timeout 60 "${ssh[@]}" "$1" bash <<<"unset CUDA_VISIBLE_DEVICES; cat ${file@Q} 2>/dev/null || { $look; }
    rm -f ${file@Q}; rmdir ${scratch@Q} 2>/dev/null; true"
}

# Prints this job's CUDA_VISIBLE_DEVICES for a host, or `unset` if all GPUs there are its own.
gpus_on() {
  local name=${1%%.*} seen=$scratch/$1.gpus listed present ids node
  local granted=${gpus[$name]:-0}
  listed=$(sed -n 's/^listed //p' "$seen") present=$(grep -c '^GPU ' "$seen")
  ids=$(sed -n 's/^GPU .*(UUID: \(.*\))$/\1/p' "$seen" | paste -sd,)
  if [[ -s ${PBS_GPUFILE:-} ]]; then # Torque
    sed -nE "s/^$name(\..*)?-gpu([0-9]+)\$/\2/p" "$PBS_GPUFILE" | paste -sd,
  elif [[ $present == "$granted" && -n $ids && $listed =~ ^(unset|[0-9,]+)$ && $own_gpus == unset ]]; then
    echo "$ids" # a control group may hide the others, and then numbers mean other GPUs outside it
  elif [[ $listed != unset || $present == 0 ]]; then
    echo "$listed"
  elif ((present <= granted)) || { node=$(ask_pbs pbsnodes "$name") &&
    [[ ! $node =~ gpus\ =\ [1-9] || ($node == *job-exclusive* && -n ${cores[$name]:-}) ]]; }; then
    echo "$own_gpus" # no other job can have been given any of them
  elif ((granted == 0)); then
    say "this job asked for no GPUs on $1, so it leaves those to other jobs. Ask with ngpus=N to use them."
  else
    refuse "PBS gave this job $granted of the $present GPUs on $1, but does not say which, so another job may be using \
any of them. Ask for ngpus=$present, or for whole nodes with -l place=excl."
  fi
}

# Prints the threads of each rank on a host. PBS's own OMP_NUM_THREADS is by default the cores of a whole chunk.
threads_on() {
  local name=${1%%.*} share
  share=${cores[$name]:-${NCPUS:-}}
  [[ -z $share ]] || share=$((share / $(grep -cxF "$1" "$PBS_NODEFILE")))
  echo "${own_threads:-${threads[$name]:-${share/#0/1}}}"
}

# Fills `placement` with weft-mpirun's options. ssh gives a rank nothing of the job, so each is set up before it starts.
place_ranks() {
  local host list count setup attach asking=() join=''
  mapfile -t hosts < <(awk '!seen[$0]++' "$PBS_NODEFILE")
  for host in "${hosts[@]}"; do
    look_at_gpus "$host" >"$scratch/$host.gpus" 2>"$scratch/$host.err" &
    asking+=($!)
  done
  ((${#asking[@]} == 0)) || wait "${asking[@]}"
  # A rank joins the job, to be counted, confined and ended with it. PBS takes whole sessions, so the rank first leaves
  # mpirun's. The setsid program would fork for that, and mpirun's signals would miss the child.
  # shellcheck disable=SC2016  # Perl
  local perl='setpgid(0, getpgrp(getppid)); setsid; system(shift, "-j", shift, "-p", $$); exec { $ARGV[0] } @ARGV'
  attach=$(type -P pbs_attach) && command -v perl >/dev/null &&
    join="; PERL_BADLANG=0 exec perl -MPOSIX -e ${perl@Q} ${attach@Q} ${job@Q} \"\$@\""
  placement=(--hostfile "$PBS_NODEFILE")
  for host in "${hosts[@]}"; do
    if ! grep -q '^listed ' "$scratch/$host.gpus"; then
      # An MPI with PBS's tm interface needs no ssh, and PBS sets up the ranks that it starts.
      [[ $({ ompi_info --parsable; prte_info; } 2>/dev/null) =~ mca:plm:tm:|plm:\ tm\  ]] ||
        refuse "\`ssh $host\` must work from ${hosts[0]} with no password or question. $(<"$scratch/$host.err")"
      placement=() count=$(threads_on "${hosts[0]}")
      [[ -z $count ]] || export OMP_NUM_THREADS=$count
      export WEFT_GRANTED_GPUS=${gpus[${hosts[0]%%.*}]:-0}
      return
    fi
    list=$(gpus_on "$host") || exit
    count=$(threads_on "$host")
    setup="umask $mask; export PBS_JOBID=${job@Q} ${variables[*]@Q}${count:+ OMP_NUM_THREADS=${count@Q}}"
    setup+=" WEFT_GRANTED_GPUS=${gpus[${host%%.*}]:-0}" # so that it does not train on CPUs instead
    [[ $list == unset ]] || setup+=" CUDA_VISIBLE_DEVICES=${list@Q}"
    placement+=(--setup "$host=$setup$join")
  done
}
