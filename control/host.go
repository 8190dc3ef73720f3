package control

import (
	"net/netip"
	"slices"

	"github.com/prometheus/procfs"
	"github.com/vishvananda/netlink"
	"go4.org/netipx"

	"github.com/xdplimit/xdplimit/maps"
	"github.com/xdplimit/xdplimit/policy"
)

// findHost returns what a generation depends on beside its policy. What cannot be read is left out.
func findHost() maps.Host {
	return maps.Host{Subnets: subnets(), OutgoingPorts: outgoingPorts()}
}

// subnets returns those of the host's addresses, the oldest interfaces first.
// The program has room for only so many, and containers' come later.
func subnets() (found []netip.Prefix) {
	addresses, _ := netlink.AddrList(nil, netlink.FAMILY_ALL)
	slices.SortStableFunc(addresses, func(a, b netlink.Addr) int { return a.LinkIndex - b.LinkIndex })
	for _, address := range addresses {
		network := address.IPNet
		if address.Peer != nil {
			network = address.Peer
		}
		prefix, ok := netipx.FromStdIPNet(network)
		if ok && prefix.Addr().IsGlobalUnicast() && !slices.Contains(found, prefix.Masked()) {
			found = append(found, prefix.Masked())
		}
	}
	return found
}

func outgoingPorts() []policy.PortRange {
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return nil
	}
	ports, err := proc.SysctlInts("net.ipv4.ip_local_port_range")
	if err != nil || len(ports) != 2 {
		return nil
	}
	return []policy.PortRange{{First: uint16(ports[0]), Last: uint16(ports[1])}}
}
