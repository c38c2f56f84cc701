#!/usr/bin/env bash
# Test hosts on one machine, each with its own network, name, /dev/shm and local disk. Needs root and iproute2.
#
#   hosts.sh up [HOST...]          make them (a and b by default), joined by a switch
#   hosts.sh down                  end every process on them, and remove them
#   hosts.sh on HOST COMMAND...    run a command there
#   hosts.sh rate RATE|off [HOST]  limit what every host sends, or one host's link both ways: 1gbit, 100mbit
#   hosts.sh bytes HOST            print the bytes that it has received and sent
#   hosts.sh cut|mend HOST         drop all its packets in silence, or stop doing so
#   hosts.sh vanish HOST           cut its link, then kill all its processes
#   hosts.sh reaches HOST          succeed if it is up, and neither its link nor this host's is cut
#   hosts.sh pids HOST             print the ids of its processes
#   hosts.sh folder                print the state folder. Its local/ is a different folder on each host.
#
# WEFT_CLUSTER (default: weft) names the cluster, so that several can exist at once. The switch has a namespace of its
# own and the hosts have no default route, so no packet can leave them. If WEFT_CLUSTER_OWNER is a process id, the
# cluster goes down when that process ends, however it does.
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin

fail() {
  echo "hosts.sh: $1" >&2
  exit 2
}

cluster=${WEFT_CLUSTER:-weft}
[[ $cluster =~ ^[A-Za-z0-9][A-Za-z0-9_-]{0,31}$ ]] || fail "WEFT_CLUSTER must be at most 32 letters, digits, - and _."
state=/run/weft-hosts/$cluster
switch=$cluster.switch

# A namespace is recorded only once it has been made, so `down` never touches another's.
add_namespace() {
  ip netns add "$1"
  echo "$1" >>"$state/namespaces"
}

add_host() {
  local host=$1 address=$2 space=$cluster.$1
  echo "$address $host" >>"$state/etc-hosts"
  mkdir -p "$state/disks/$host/tmp"
  add_namespace "$space"
  ip -n "$switch" link add "to-$host" type veth peer name eth0 netns "$space"
  ip -n "$switch" link set "to-$host" addrgenmode none master bridge0 up
  ip -n "$space" link set eth0 addrgenmode none
  ip -n "$space" address add "$address/24" dev eth0
  ip -n "$space" link set eth0 up
  ip -n "$space" link set lo up
  # A sleeping process holds the host's name and mounts.
  # shellcheck disable=SC2016  # expanded on the host
  setsid -f ip netns exec "$space" unshare --uts sh -ec '
    cd /
    hostname "$2"
    mount --bind "$1/etc-hosts" /etc/hosts
    mount --bind "$1/disks/$2" "$1/local"
    mount -t tmpfs -o size=2g shm /dev/shm
    echo $$ >"$1/$2.pid"
    exec sleep 1d' sh "$state" "$host" </dev/null >"$state/$host.log" 2>&1
  for _ in {1..600}; do
    [[ -s $state/$host.pid || -s $state/$host.log ]] && break
    sleep 0.05
  done
  [[ -s $state/$host.pid ]] || fail "host $host did not start: $(<"$state/$host.log")"
}

up() {
  local host number=0 subnet
  (($#)) || set -- a b
  for host; do [[ $host =~ ^[a-z][a-z0-9]{0,11}$ ]] || fail "a host's name is at most 12 small letters and digits."; done
  ((EUID == 0)) || fail "only root can make test hosts."
  command -v ip >/dev/null || fail "there is no ip command. Install iproute2."
  mkdir -p "${state%/*}"
  mkdir "$state" 2>/dev/null || fail "cluster $cluster exists. Take it down, or set WEFT_CLUSTER to another name."
  trap down EXIT
  mkdir "$state/local"
  printf '%s\n' "$@" >"$state/hosts"
  echo "127.0.0.1 localhost" >"$state/etc-hosts"
  add_namespace "$switch"
  ip -n "$switch" link add bridge0 type bridge
  ip -n "$switch" link set bridge0 addrgenmode none up
  subnet=10.77.$(($(cksum <<<"$cluster" | cut -d' ' -f1) % 256))
  for host; do add_host "$host" "$subnet.$((++number))"; done
  trap - EXIT
  [[ -z ${WEFT_CLUSTER_OWNER:-} ]] || setsid -f "$BASH" "$0" follow-owner </dev/null &>/dev/null
}

# Again and again, since a process may fork meanwhile.
kill_all_in() {
  local ids
  for _ in {1..100}; do
    mapfile -t ids < <(ip netns pids "$1" 2>/dev/null)
    ((${#ids[@]})) || return 0
    kill -KILL "${ids[@]}" 2>/dev/null || :
    sleep 0.05
  done
}

down() {
  local space
  if [[ -e $state/namespaces ]]; then
    while read -r space; do
      kill_all_in "$space"
      ip netns delete "$space" || :
    done <"$state/namespaces"
  fi
  rm -rf "$state"
}

on() {
  local host=$1 holder
  shift
  holder=$(<"$state/$host.pid")
  [[ /proc/$holder/ns/net -ef /run/netns/$cluster.$host ]] || fail "host $host has vanished."
  TMPDIR=$state/local/tmp exec nsenter --target "$holder" --net --uts --mount --wdns="$PWD" "$@"
}

limit() {
  if [[ $3 == off ]]; then
    tc -n "$1" qdisc delete dev "$2" root 2>/dev/null || :
  else
    tc -n "$1" qdisc replace dev "$2" root tbf rate "$3" burst 256kb latency 50ms
  fi
}

rate() {
  local host
  if (($# == 2)); then
    limit "$cluster.$2" eth0 "$1"
    limit "$switch" "to-$2" "$1"
    return
  fi
  while read -r host; do
    limit "$cluster.$host" eth0 "$1"
    limit "$switch" "to-$host" off
  done <"$state/hosts"
}

need_host() {
  grep -qxFse "$1" "$state/hosts" || fail "cluster $cluster has no host '$1'."
}

# Taking the port off the bridge leaves the host its carrier, so it gets no error to react to.
cut_link() {
  ip -n "$switch" link set "to-$1" nomaster
  touch "$state/$1.cut"
}

action=${1:-}
shift || :
case $action in
  on | bytes | cut | mend | vanish | reaches | pids) need_host "${1:-}" ;;
  rate)
    [[ $# -ge 1 && -d $state ]] || fail "rate needs a RATE, and a cluster that is up."
    (($# == 1)) || need_host "$2"
    ;;
esac
case $action in
  up) up "$@" ;;
  down) down ;;
  follow-owner)
    exec {mine}<"$state/hosts" # gone from the folder once this cluster is down, even if another takes its name
    while [[ $state/hosts -ef /dev/fd/$mine ]]; do
      if kill -0 "$WEFT_CLUSTER_OWNER"; then sleep 1; else down; fi
    done
    ;;
  on) on "$@" ;;
  rate) rate "$@" ;;
  bytes) ip -n "$cluster.$1" -s link show eth0 | awk '/RX:/ { getline; got = $1 } /TX:/ { getline; print got, $1 }' ;;
  cut) cut_link "$1" ;;
  mend) ip -n "$switch" link set "to-$1" master bridge0 && rm -f "$state/$1.cut" ;;
  reaches) [[ $1 == "$(uname -n)" || (! -e $state/$1.cut && ! -e $state/$(uname -n).cut) ]] && on "$1" true ;;
  vanish) cut_link "$1" && kill_all_in "$cluster.$1" ;;
  pids) ip netns pids "$cluster.$1" | grep -vxF "$(<"$state/$1.pid")" || : ;;
  folder) echo "$state" ;;
  *) sed -n '2,17s/^# \{0,1\}//p' "$0" >&2 && exit 2 ;;
esac
