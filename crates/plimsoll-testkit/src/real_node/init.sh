#!/bin/busybox sh
# Process 1 of the guest: brings up the network, a root shell on port 23, containerd and the kubelet.
/bin/busybox --install -s /bin
export PATH=/usr/local/bin:/usr/bin:/usr/sbin:/bin KUBECONFIG=/etc/kubeconfig
mount -t proc proc /proc
mount -t sysfs sys /sys
mount -t devtmpfs dev /dev
mount -t tmpfs run /run
mount -t cgroup2 cgroup /sys/fs/cgroup
mount --make-rshared /
for module in virtio_ring virtio virtio_pci_modern_dev virtio_pci_legacy_dev virtio_pci \
    failover net_failover virtio_net overlay veth; do
    insmod "$(find /lib/modules -name $module.ko)"
done
hostname "$(cat /etc/hostname)"
ip link set lo up
ip addr add 10.0.2.15/24 dev eth0
ip link set eth0 up
ip route add default via 10.0.2.2
nc -ll -p 23 -e /bin/sh &
containerd >/var/log/containerd.log 2>&1 &
until ctr -n k8s.io images import /image.tar; do sleep 1; done
exec kubelet --config /etc/kubelet.json --kubeconfig /etc/kubeconfig --node-ip 10.0.2.15
