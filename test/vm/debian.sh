# shellcheck shell=bash disable=SC2034
# What the scripts in this folder share: Debian file trees, and qemu.

checkout=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
cache=${XDG_CACHE_HOME:-$HOME/.cache}/xdplimit
PATH=$PATH:/usr/sbin:/sbin

die() {
	echo "$(basename "$0"): $*" >&2
	exit 1
}

as_root() {
	if ((EUID == 0)); then "$@"; else sudo --preserve-env=http_proxy "$@"; fi
}

# bootstrap OPTION... prints a tar archive of a Debian tree: of $suite, or else Debian 12. mmdebstrap keeps its own apt state,
# so this works on Ubuntu too and leaves the machine's apt alone, but for borrowing how it connects.
bootstrap() {
	local connection
	mapfile -t connection < <(apt-config dump --no-empty --format='--aptopt=%f "%v"%n' \
		Acquire::http Acquire::https Acquire::Check-Date Acquire::Check-Valid-Until)
	as_root mmdebstrap --quiet --mode=root --aptopt='Acquire::Retries "3"' "${connection[@]}" "$@" "${suite:-bookworm}"
}

# boot ARCH SECONDS QEMU_OPTION... runs a guest with its console on standard output. The CPU is
# emulated, because KVM is missing or hangs on many machines that are VMs themselves. The NICs come in
# pairs, each pair on a hub that leads nowhere else. A fifth has host offloads that the guest cannot
# turn off, which takes a tap device, and so qemu gets an empty network namespace.
#
# There is one CPU unless VM_CPUS says more. Adding a device makes an x86 kernel patch its own code,
# and qemu 7 can go on running the old code on another CPU, which panics with "Oops: int3".
boot() {
	local arch=$1 seconds=$2 qemu nic
	shift 2
	case $arch in
	amd64) qemu=(qemu-system-x86_64 -machine q35 -cpu 'Nehalem,+rdrand') ;;
	arm64) qemu=(qemu-system-aarch64 -machine virt -cpu neoverse-n1) ;;
	esac
	for nic in 0 1 2 3; do
		qemu+=(-netdev "hubport,id=nic$nic,hubid=$((nic / 2))")
		qemu+=(-device "virtio-net-pci,netdev=nic$nic,mac=02:00:00:00:01:0$nic,romfile=")
	done
	qemu+=(-netdev 'tap,id=nic4,script=no,downscript=no,vnet_hdr=on')
	qemu+=(-device 'virtio-net-pci,netdev=nic4,mac=02:00:00:00:01:04,romfile=,ctrl_guest_offloads=off')
	as_root unshare --net timeout --foreground "$seconds" "${qemu[@]}" -accel tcg,thread=multi -smp "${VM_CPUS:-1}" -m 3G \
		-nodefaults -display none -serial stdio "$@" </dev/null 2> >(grep -v 'is not connected to host network' >&2)
}

# kernel_options ARCH prints what every guest's command line has.
kernel_options() {
	local -A console=([amd64]=ttyS0 [arm64]=ttyAMA0)
	echo "console=${console[$1]} quiet panic=-1 mitigations=off net.ifnames=0 no_timer_check tsc=reliable"
}
