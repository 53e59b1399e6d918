#!/bin/bash
# The first process of the guest in guest.py, which ends the kernel once it has read the last line.
set -euo pipefail
export PATH=/usr/sbin:/usr/bin:/sbin:/bin
trap 'echo "guest: the command exited with $?"; exec sleep infinity' EXIT

mount -t proc proc /proc
mountpoint -q /dev || mount -t devtmpfs dev /dev
command=$(cat "$GUEST_COMMAND")
modprobe --dirname "$GUEST_KERNEL" overlay

mount -t ext4 /dev/ubda /mnt
cd /mnt
mkdir -p upper work root tmp srv
chmod 1777 tmp
mount -t overlay -o lowerdir=/,upperdir=upper,workdir=work overlay root
# Engines need a real file system, and so do the tests of what reaches a disk.
mount --bind tmp root/tmp
mount --bind srv root/srv
mkdir -p root/lib/modules
mount --bind "$GUEST_KERNEL/lib/modules" root/lib/modules
mount -t proc proc root/proc
mount -t sysfs sys root/sys
mount -t cgroup2 cgroup2 root/sys/fs/cgroup
mount -t tmpfs -o mode=755 run root/run
mount -t devtmpfs dev root/dev
mkdir -p root/dev/pts root/dev/shm root/run/lock
mount -t devpts devpts root/dev/pts
mount -t tmpfs shm root/dev/shm
cd root
pivot_root . mnt
cd /

ln -sfn /proc/self/fd /dev/fd
ln -sfn fd/0 /dev/stdin
ln -sfn fd/1 /dev/stdout
ln -sfn fd/2 /dev/stderr
# As under systemd, nothing runs in the root group, where an engine would find no limit on swap.
echo +cpu +io +memory +pids >/sys/fs/cgroup/cgroup.subtree_control
mkdir /sys/fs/cgroup/init
echo $$ >/sys/fs/cgroup/init/cgroup.procs
hostname guest
ip link set lo up
echo 1 >/proc/sys/kernel/yama/ptrace_scope
sh -c "$command" </dev/null 2>&1 | cat  # so that nothing takes the console for a terminal
