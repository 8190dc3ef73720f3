package probe

import (
	"encoding/binary"
	"os"
	"path/filepath"
	"runtime"
	"unsafe"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// nic holds the facts by which drivers accept or refuse native XDP.
type nic struct {
	name, driver string
	mtu          int
	channels     channels
	lro, gro     bool
	native       bool // the driver has native XDP
	jumbo        bool // and takes frames that span several buffers
	hostOffloads bool // virtio: the host merges or checksums packets, and the guest cannot stop it
	bond         *netlink.Bond
	members      []nic
}

// channels is the kernel's struct ethtool_channels.
type channels struct {
	_                            uint32
	maxRX, maxTX, _, maxCombined uint32
	rx, tx, _, combined          uint32
}

// inspect gathers what it can. A fact that a driver does not report stays zero.
func inspect(link netlink.Link) nic {
	n := nic{name: link.Attrs().Name, driver: link.Type(), mtu: link.Attrs().MTU}
	n.askEthtool()
	n.native, n.jumbo = xdpSupport(link, n.driver)
	if bond, ok := link.(*netlink.Bond); ok {
		n.bond = bond
		links, _ := Links()
		for _, member := range links {
			if member.Attrs().MasterIndex == bond.Index {
				n.members = append(n.members, inspect(member))
			}
		}
	}
	return n
}

func (n *nic) askEthtool() {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return
	}
	defer unix.Close(socket)
	if info, err := unix.IoctlGetEthtoolDrvinfo(socket, n.name); err == nil {
		n.driver = unix.ByteSliceToString(info.Driver[:])
		n.hostOffloads = n.driver == "virtio_net" && fixedHostOffloads(virtioFeatures(unix.ByteSliceToString(info.Bus_info[:])))
	}
	type value struct{ _, data uint32 }
	const flagLRO = 1 << 15
	n.channels = ethtool[channels](socket, n.name, unix.ETHTOOL_GCHANNELS)
	n.lro = ethtool[value](socket, n.name, unix.ETHTOOL_GFLAGS).data&flagLRO != 0
	n.gro = ethtool[value](socket, n.name, unix.ETHTOOL_GGRO).data != 0
}

// ethtool makes a query whose answer, a T, starts with the command's number.
func ethtool[T any](socket int, name string, command uint32) T {
	answer := new(T)
	*(*uint32)(unsafe.Pointer(answer)) = command
	request := struct {
		name [unix.IFNAMSIZ]byte
		data unsafe.Pointer
		_    [16]byte
	}{data: unsafe.Pointer(answer)}
	copy(request.name[:], name)
	_, _, _ = unix.Syscall(unix.SYS_IOCTL, uintptr(socket), unix.SIOCETHTOOL, uintptr(unsafe.Pointer(&request)))
	runtime.KeepAlive(answer)
	return *answer
}

// xdpSupport asks the kernel, which can tell from 6.3 on, and otherwise goes by 6.1's drivers.
func xdpSupport(link netlink.Link, driver string) (native, jumbo bool) {
	const basic, scatterGather = 1 << 0, 1 << 5 // enum netdev_xdp_act
	if features, ok := xdpFeatures(link.Attrs().Index); ok {
		return features&basic != 0, features&scatterGather != 0
	}
	jumbo, native = driversOfFloor[driver]
	return native, jumbo
}

func xdpFeatures(ifindex int) (uint64, bool) {
	const getDevice, attrIfindex, attrFeatures = 1, 1, 3 // linux/netdev.h
	family, err := netlink.GenlFamilyGet("netdev")
	if err != nil {
		return 0, false
	}
	request := nl.NewNetlinkRequest(int(family.ID), 0)
	request.AddRawData([]byte{getDevice, 1, 0, 0})
	request.AddRawData(nl.NewRtAttr(attrIfindex, nl.Uint32Attr(uint32(ifindex))).Serialize())
	replies, err := request.Execute(unix.NETLINK_GENERIC, 0)
	if err != nil || len(replies) == 0 {
		return 0, false
	}
	attrs, err := nl.ParseRouteAttrAsMap(replies[0][nl.SizeofGenlmsg:])
	if err != nil || len(attrs[attrFeatures].Value) != 8 {
		return 0, false
	}
	return binary.NativeEndian.Uint64(attrs[attrFeatures].Value), true
}

// virtioFeatures returns the negotiated features, a digit for each bit. It
// goes by the bus, because after nsenter /sys/class/net still shows the
// interfaces of the namespace that was left.
func virtioFeatures(busAddress string) string {
	paths, _ := filepath.Glob("/sys/bus/*/devices/" + busAddress + "/virtio*/features")
	if len(paths) == 0 {
		return ""
	}
	features, _ := os.ReadFile(paths[0])
	return string(features)
}

func fixedHostOffloads(features string) bool {
	const checksum, control, tso4, tso6, ecn, ufo = 1, 2, 7, 8, 9, 10 // VIRTIO_NET_F_*
	has := func(bit int) bool { return bit < len(features) && features[bit] == '1' }
	return !has(control) && (has(checksum) || has(tso4) || has(tso6) || has(ecn) || has(ufo))
}
