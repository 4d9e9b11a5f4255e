#!/bin/sh
# Usage: launch.sh RUN_DIR TOOLS_DIR
# Holds open a box with its own network (loopback only), mounts and pids, and the scripted model in it.
# Inside, RUN_DIR is /home/rig, RUN_DIR/home is /home/dev and TOOLS_DIR is /home/tools. The host's homes are hidden.
# Ending this process ends everything in the box. Needs root.
set -eu
if [ "$1" != --inside ]; then
    exec env -i PATH=/usr/sbin:/usr/bin:/sbin:/bin unshare -n -m -p -f --mount-proc --kill-child "$0" --inside "$1" "$2"
fi
run=$2 tools=$3
ip link set lo up
cp "$(dirname "$0")/model.py" "$run/model.py"
mount -t tmpfs tmpfs /mnt
mkdir /mnt/rig /mnt/dev /mnt/tools
mount --bind "$run" /mnt/rig
mount --bind "$run/home" /mnt/dev
mount --rbind -o ro "$tools" /mnt/tools
cd /
for dir in /root /tmp /var/tmp /run /dev/shm /etc/claude-code /etc/codex; do
    [ ! -d "$dir" ] || mount -t tmpfs tmpfs "$dir"
done
mount --rbind /mnt /home
umount -l /mnt
chmod 755 /home
# A shell stays as pid 1, to reap the processes that agents detach.
exec sh -c 'python3 /home/rig/model.py /home/rig & wait'
