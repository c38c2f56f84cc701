#!/usr/bin/env bash
# A real Slurm on the test hosts, of which a is also the controller. It ends with them, at `hosts.sh down`.
#
#   slurm.sh up          start munged, the controller and the nodes
#   slurm.sh COMMAND...  run a command on host a: slurm.sh srun --mpi=pmix -N2 weft check
set -euo pipefail
PATH=$PATH:/usr/sbin
hosts=$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/hosts.sh
state=$("$hosts" folder)/slurm
export SLURM_CONF=$state/slurm.conf
[[ ${1:-} == up ]] || exec "$hosts" on a "$@"

mapfile -t nodes <"${state%/*}/hosts"
mkdir "$state" "$state/controller" "${nodes[@]/#/$state/}"
(umask 077 && head -c 128 /dev/urandom >"$state/munge.key")
# A requeued job waits for cred_expire. The nodes claim 8 CPUs each, whatever the machine has.
cat >"$SLURM_CONF" <<END
ClusterName=weft
SlurmctldHost=a
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket=$state/munge.socket,cred_expire=10
StateSaveLocation=$state/controller
SlurmdSpoolDir=$state/%n
TmpFS=$state/%n
SlurmctldPidFile=$state/controller.pid
SlurmdPidFile=$state/%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=1,batch_sched_delay=0
MessageTimeout=60
MailProg=/bin/true
ReturnToService=2
KillWait=10
$(printf 'NodeName=%s CPUs=8\n' "${nodes[@]}")
PartitionName=all Nodes=ALL Default=YES State=UP
END
# No control group is used; naming a version only skips the search for one.
echo CgroupPlugin=cgroup/v1 >"$state/cgroup.conf"

# start HOST DAEMON ARGUMENT...
start() {
  "$hosts" on "$1" setsid -f "${@:2}" </dev/null >"$state/$2-$1.log" 2>&1
}

await() {
  until "$@"; do
    ((SECONDS < 90)) || { tail "$state"/*.log >&2 && exit 1; }
    sleep 0.1
  done
}

all_are_idle() {
  [[ $("$hosts" on a timeout 10 sinfo --noheader --states=idle --format=%D 2>/dev/null) == "${#nodes[@]}" ]]
}

start a munged --foreground --key-file="$state/munge.key" --socket="$state/munge.socket" \
  --pid-file="$state/munge.pid" --seed-file="$state/munge.seed"
await test -S "$state/munge.socket"
start a slurmctld -D -c
await grep -qs 'Running as primary' "$state/slurmctld-a.log"
for node in "${nodes[@]}"; do start "$node" slurmd -D -N "$node"; done
await all_are_idle
