#!/usr/bin/env bash
# usage: ssh.sh [-OPTION...] HOST COMMAND...
#
# Stands in for ssh between test hosts. Like ssh, it hands the command to a shell, starts in the home folder, passes on
# no environment, and gives 255 for a host that it cannot reach. It hears nothing more from one that vanishes.
set -euo pipefail
hosts=$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/hosts.sh
while [[ $1 == -* ]]; do
  [[ $1 != -o ]] || shift
  shift
done
host=$1
shift
cd "${HOME:-/}"
if ! "$hosts" reaches "$host" 2>/dev/null; then
  echo "ssh: connect to host $host: No route to host" >&2
  exit 255
fi
status=0
"$hosts" on "$host" env -i PATH=/usr/bin:/bin HOME="$PWD" TMPDIR="$("$hosts" folder)/local/tmp" \
  WEFT_CLUSTER="${WEFT_CLUSTER:-weft}" sh -c "$*" || status=$?
((status == 0)) || "$hosts" on "$host" true 2>/dev/null || exec sleep 1d
exit "$status"
