#!/usr/bin/env bash
# A real Linux NFS server with two clients, in a virtual machine that has no network card. Needs Debian on x86-64,
# qemu-system-x86 and cpio.
#
#   nfs.sh fetch               download Debian's kernel and NFS server into the cache, once. Nothing is installed.
#   nfs.sh check               say what is lacking, and fail, unless `run` can work
#   nfs.sh run FOLDER SCRIPT   run a bash script in the machine, print its output, and exit with its status
#
# The script starts in /mnt/out, which is FOLDER. /mnt/a and /mnt/b are mounts of the server with separate caches, as on
# two hosts, and /mnt/server is what the server holds. The system's programs and libraries are there, read-only. Put
# all else that the script needs in FOLDER. The processor is emulated, so keep models tiny. The machine is stopped after
# WEFT_NFS_SECONDS (900).
set -euo pipefail

here=$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")
kit=${XDG_CACHE_HOME:-$HOME/.cache}/weft/nfs-$(cat "$here/nfs.sh" "$here/nfs_init.sh" | cksum | cut -d' ' -f1)

fail() {
  echo "nfs.sh: $1" >&2
  exit 2
}

check_tools() {
  [[ $(uname -m) == x86_64 ]] || fail "the machine runs this system's programs, which must be for x86-64."
  type qemu-system-x86_64 cpio &>/dev/null || fail "install qemu-system-x86 and cpio."
}

download() {
  local kernel
  kernel=$(apt-cache depends linux-image-amd64 | awk '/Depends/ && !seen++ { print $2 }') &&
    apt-get -qq -o APT::Sandbox::User="$(id -un)" download "$kernel" busybox-static nfs-common nfs-kernel-server \
      libevent-core-2.1-7 libkeyutils1 libnfsidmap1 libtirpc3 libwrap0
}

# Makes the kernel and the initial file system, which holds the server's programs and the modules in loading order.
fetch() {
  local package module count=10
  check_tools
  [[ ! -e $kit ]] || return 0
  mkdir -p "${kit%/*}"
  scratch=$(mktemp -d "$kit.XXXXXX")
  trap 'rm -rf "$scratch"' EXIT
  cd "$scratch"
  download || { apt-get update -qq && download; }
  for package in *.deb; do dpkg --extract "$package" all; done

  mkdir -p kit root/{bin,modules,nfs,proc,host}
  cp all/boot/vmlinuz-* kit/kernel
  cp all/bin/busybox root/bin
  cp -a all/usr/sbin/{exportfs,rpc.mountd,rpc.nfsd} all/{,usr/}lib/x86_64-linux-gnu/*.so.* root/nfs
  for module in virtio_ring virtio virtio_pci_legacy_dev virtio_pci_modern_dev virtio_pci netfs fscache 9pnet \
    9pnet_virtio 9p sunrpc grace lockd nfs_acl auth_rpcgss nfsd dns_resolver nfs nfsv4; do
    cp "$(find all/lib/modules -name "$module.ko")" "root/modules/$((count++))-$module.ko"
  done
  install -m 755 "$here/nfs_init.sh" root/init
  (cd root && find . | cpio --quiet --create --format newc) >kit/initrd
  mv --no-target-directory kit "$kit"
}

check() {
  check_tools
  [[ -e $kit ]] || fail "run \`tests/cluster/nfs.sh fetch\` first."
}

run() {
  check
  cp "$2" "$1/.script"
  cd "$1"
  rm -f .status .output
  timeout --foreground "${WEFT_NFS_SECONDS:-900}" qemu-system-x86_64 -accel tcg -cpu max -m 1024 -nic none -nographic \
    -no-reboot -kernel "$kit/kernel" -initrd "$kit/initrd" -append 'console=ttyS0 quiet panic=-1 mitigations=off' \
    -virtfs local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap \
    -virtfs local,path=.,mount_tag=out,security_model=none </dev/null &>.console || true
  [[ ! -e .output ]] || cat .output
  [[ -s .status ]] || fail "the machine stopped before the script had ended. Its console:"$'\n'"$(tail -n 30 .console)"
  exit "$(<.status)"
}

case ${1:-}:$# in
  fetch:1 | check:1 | run:3) "$@" ;;
  *)
    sed -n '2,12s/^# \{0,1\}//p' "$0" >&2
    exit 2
    ;;
esac
