#!/bin/bash
# A throwaway Debian VM with real systemd and cgroup v2, under software emulation.
#   vm.sh build DIR        as root; makes DIR/{root.img,vmlinuz,initrd.img}
#   vm.sh run DIR SHARE    boots it, runs SHARE/run.sh as root, powers off, and
#                          exits with that script's status (125: it never finished).
#                          If the script reboots the guest, it is run again
# SHARE is /mnt/share in the guest (9p). The guest has no network; disk writes are dropped.
# Needs Debian's mmdebstrap, qemu-system-x86 and e2fsprogs, and `apt-get update` done.
set -euo pipefail
cmd=${1:?build or run}; dir=$(realpath -m "${2:?DIR}")

case $cmd in
build)
  suite=$(. /etc/os-release; echo "$VERSION_CODENAME")
  mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' "Codename: $suite" | sort -u | sed -n 1p)
  [ -n "$mirror" ] || { echo "no Debian mirror in apt's settings; run apt-get update" >&2; exit 1; }
  mkdir -p "$dir"; root=$(mktemp -d "$dir/rootfs.XXXXXX"); chmod 755 "$root"
  # A private mount namespace keeps the chroot's mounts off the host.
  unshare -m mmdebstrap --mode=root --variant=apt \
    --include="systemd-sysv,udev,dbus,libpam-systemd,linux-image-amd64,python3,python3-venv,procps" \
    --dpkgopt=force-unsafe-io \
    --essential-hook='mkdir -p "$1/etc/initramfs-tools/conf.d"; printf "MODULES=list\nCOMPRESS=gzip\nRESUME=none\n" > "$1/etc/initramfs-tools/conf.d/vm"' \
    --essential-hook='mkdir -p "$1/usr/share/initramfs-tools/modules.d"; printf "virtio_pci\nvirtio_blk\next4\ncrc32c_generic\n" > "$1/usr/share/initramfs-tools/modules.d/vm"' \
    "$suite" "$root" "$mirror"
  mkdir -p "$root/mnt/share"; echo testvm > "$root/etc/hostname"
  cat > "$root/etc/systemd/system/vmtest.service" <<'UNIT'
[Unit]
After=basic.target dbus.service systemd-user-sessions.service
SuccessAction=poweroff-force
FailureAction=poweroff-force
[Service]
Type=oneshot
ExecStartPre=/bin/mount -t 9p -o trans=virtio,version=9p2000.L,msize=524288 share /mnt/share
ExecStart=/bin/sh -c 'bash /mnt/share/run.sh; echo $$? > /mnt/share/rc; sync'
StandardOutput=tty
StandardError=tty
TTYPath=/dev/ttyS0
UNIT
  ln -s ../vmtest.service "$root/etc/systemd/system/multi-user.target.wants/"
  ln -s /dev/null "$root/etc/systemd/system/serial-getty@ttyS0.service"
  cp "$root"/boot/vmlinuz-* "$dir/vmlinuz"; cp "$root"/boot/initrd.img-* "$dir/initrd.img"
  rm -f "$dir/root.img"; mke2fs -q -t ext4 -d "$root" "$dir/root.img" 3G
  rm -rf --one-file-system "$root"
  ;;
run)
  share=$(realpath "${3:?SHARE}"); rm -f "$share/rc"
  # An Intel CPU model: with the default (AMD) one the guest sees no sibling threads.
  timeout "${VM_TIMEOUT:-600}" qemu-system-x86_64 -accel tcg -m 2048 -smp 8,cores=4,threads=2 \
    -cpu Nehalem -nic none -display none -monitor none -serial stdio \
    -kernel "$dir/vmlinuz" -initrd "$dir/initrd.img" \
    -append 'root=/dev/vda rw console=ttyS0 quiet panic=-1 no_timer_check mitigations=off systemd.show_status=0' \
    -drive "file=$dir/root.img,format=raw,if=virtio,snapshot=on" \
    -virtfs "local,path=$share,mount_tag=share,security_model=none" </dev/null || true
  exit "$(cat "$share/rc" 2>/dev/null || echo 125)"
  ;;
*) echo "usage: vm.sh build DIR | run DIR SHARE" >&2; exit 2 ;;
esac
