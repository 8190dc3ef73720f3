package probe

import (
	"encoding/binary"
	"os"
	"path/filepath"

	"github.com/cilium/ebpf"
	"github.com/safchain/ethtool"
	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// nic holds the facts by which drivers accept or refuse native XDP.
type nic struct {
	name, driver string
	mtu          int
	channels     ethtool.Channels
	lro, gro     bool
	hardwareGRO  bool
	stripsTags   bool // it takes VLAN tags off before XDP sees them
	native       bool // the driver has native XDP
	jumbo        bool // and takes frames that span several buffers
	hostOffloads bool // virtio: the host merges or checksums packets, and the guest cannot stop it
	stridingRQ   bool // mlx5: a kind of receive queue that on Linux 6.1 takes only one buffer
	virtual      int  // SR-IOV functions in use
	cpus         int  // that the kernel has room for
	bond         *netlink.Bond
	members      []nic
	lowers       []nic // where its packets enter the host, if it is stacked on others
}

// inspect gathers what it can. A fact that a driver does not report stays zero.
func inspect(link netlink.Link) nic {
	n := inspectAlone(link)
	links, _ := Links()
	for _, lower := range bottom(link, links) {
		n.lowers = append(n.lowers, inspectAlone(lower))
	}
	if bond, ok := link.(*netlink.Bond); ok {
		n.bond = bond
		for _, member := range links {
			if member.Attrs().MasterIndex == bond.Index {
				n.members = append(n.members, inspect(member))
			}
		}
	}
	return n
}

func inspectAlone(link netlink.Link) nic {
	n := nic{name: link.Attrs().Name, driver: link.Type(), mtu: link.Attrs().MTU, virtual: len(link.Attrs().Vfs)}
	n.cpus, _ = ebpf.PossibleCPU()
	n.askEthtool()
	n.native, n.jumbo = xdpSupport(link, n)
	return n
}

func (n *nic) askEthtool() {
	tool, err := ethtool.NewEthtool()
	if err != nil {
		return
	}
	defer tool.Close()
	if info, err := tool.DriverInfo(n.name); err == nil {
		n.driver = info.Driver
		n.hostOffloads = n.driver == "virtio_net" && fixedHostOffloads(virtioFeatures(info.BusInfo))
	}
	n.channels, _ = tool.GetChannels(n.name)
	features, _ := tool.Features(n.name)
	n.lro, n.gro, n.hardwareGRO = features["rx-lro"], features["rx-gro"], features["rx-gro-hw"]
	n.stripsTags = features["rx-vlan-hw-parse"]
	if n.driver == "mlx5_core" {
		flags, _ := tool.PrivFlags(n.name)
		n.stridingRQ = flags["rx_striding_rq"]
	}
}

// xdpSupport asks the kernel, which can tell from 6.3 on, and otherwise goes by 6.1's drivers.
func xdpSupport(link netlink.Link, n nic) (native, jumbo bool) {
	const basic, scatterGather = 1 << 0, 1 << 5 // enum netdev_xdp_act
	if features, ok := xdpFeatures(link.Attrs().Index); ok {
		return features&basic != 0, features&scatterGather != 0
	}
	jumbo, native = driversOfFloor[n.driver]
	return native, jumbo && !n.stridingRQ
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
