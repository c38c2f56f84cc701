#!/bin/busybox sh
# shellcheck shell=dash
# The first process of the virtual machine that nfs.sh starts. It mounts the folders, starts the server and runs the
# script. If it fails, the kernel stops the machine.
set -e
/bin/busybox --install -s /bin
mount -t proc proc /proc
for module in /modules/*; do insmod "$module"; done
ip link set lo up
hostname localhost

mount -t 9p -o trans=virtio,ro,cache=loose,msize=512000 host /host
mount -t proc proc /host/proc
mount -t sysfs sysfs /host/sys
mount -t devtmpfs devtmpfs /host/dev
ln -s /proc/self/fd /host/dev/fd
mkdir /host/dev/shm
for folder in dev/shm run var/lib var/tmp mnt; do mount -t tmpfs tmpfs "/host/$folder"; done
mkdir -p /host/mnt/out /host/mnt/server /host/mnt/a /host/mnt/b /host/var/lib/nfs/v4recovery
mount -t 9p -o trans=virtio,msize=512000 out /host/mnt/out

cp -a /nfs /host/run
touch /host/var/lib/nfs/etab /host/var/lib/nfs/rmtab
mount -t tmpfs tmpfs /host/mnt/server
mount -t nfsd nfsd /host/proc/fs/nfsd
# No delegations: the two mounts are one client to the server, which would not recall them.
echo 0 >/proc/sys/fs/leases-enable
export LD_LIBRARY_PATH=/run/nfs
chroot /host /run/nfs/exportfs -i -o rw,no_root_squash,fsid=0,insecure,no_subtree_check 127.0.0.1:/mnt/server
chroot /host /run/nfs/rpc.mountd -N 2 -N 3
chroot /host /run/nfs/rpc.nfsd -N 3 --grace-time 10 --lease-time 10 4
for client in a b; do
  mount -t nfs4 -o vers=4.2,addr=127.0.0.1,clientaddr=127.0.0.1,nosharecache 127.0.0.1:/ "/host/mnt/$client"
done

status=0
chroot /host /usr/bin/env -i -C /mnt/out PATH=/usr/sbin:/usr/bin:/sbin:/bin HOME=/run TMPDIR=/var/tmp \
  bash .script >/host/mnt/out/.output 2>&1 || status=$?
echo "$status" >/host/mnt/out/.status
poweroff -f
