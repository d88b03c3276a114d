#!/busybox sh
# shellcheck shell=dash
# The first process of the guest that guest.sh boots. If a step fails, the kernel panics and QEMU exits.
set -eu
/busybox mkdir -p /bin /host /changes /new
/busybox --install -s /bin
export PATH=/bin
# From here on, the kernel logs its warnings.
dmesg -n 5

while read -r module; do insmod "/$module"; done </modules

# The host's files, under a layer that takes the writes.
mount -t 9p -o ro,trans=virtio,version=9p2000.L,cache=loose,msize=512000 host /host
mount -t tmpfs changes /changes
mkdir /changes/upper /changes/work
mount -t overlay -o lowerdir=/host,upperdir=/changes/upper,workdir=/changes/work root /new
mount -t proc proc /new/proc
mount -t sysfs sys /new/sys
mount -t devtmpfs dev /new/dev
mkdir /new/dev/shm /new/dev/pts
mount -t tmpfs shm /new/dev/shm
mount -t devpts pts /new/dev/pts
mount -t tmpfs run /new/run
ln -s /proc/self/fd /new/dev/fd
# The verbs provider reads all of this file as it loads, which takes seconds under emulation.
mount --bind /new/dev/null /new/proc/kallsyms
cp /busybox /command /start.sh /new/run
hostname localhost

exec switch_root /new /run/start.sh
