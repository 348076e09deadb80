#!/bin/busybox sh
# PID 1 of a guest: enters a throwaway copy of the shared root, with the checkout in its usual place, and runs /job.
/bin/busybox --install -s /bin
for pass in 1 2; do # kernels differ in which depends on which
	for module in /modules/*; do insmod "$module" 2>/dev/null; done
done

writable_copy() {
	mkdir -p "/lower/$1" "/upper/$1/files" "/upper/$1/work" "$2"
	mount -t 9p -o ro,trans=virtio,version=9p2000.L,cache=loose,msize=512000 "$1" "/lower/$1"
	mount -t overlay -o "lowerdir=/lower/$1,upperdir=/upper/$1/files,workdir=/upper/$1/work" none "$2"
}
mkdir /upper
mount -t tmpfs none /upper
writable_copy root /root
writable_copy checkout "/root$(cat /checkout.path)"
mkdir -p /root/proc /root/sys /root/dev /root/tmp
mount -t proc none /root/proc
mount -t sysfs none /root/sys
mount -t devtmpfs none /root/dev
mount -t tracefs none /root/sys/kernel/tracing
mkdir -p /root/dev/shm
ip link set lo up
cp /job /root/job
# stty waits for the status to leave the serial port.
exec switch_root /root /bin/sh -c 'sh /job; echo "guest status $?"; stty -echo; echo o >/proc/sysrq-trigger; while :; do :; done'
