package probe

import (
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// OnlyGeneric says why a tunnel is not filtered in native mode.
const OnlyGeneric = "tunnels have no native XDP"

// IsTunnel reports whether a device hands over bare IP packets.
func IsTunnel(link netlink.Link) bool {
	return link.Attrs().EncapType != "ether" && slices.Contains([]string{"tuntap", "wireguard", "gre", "ip6gre", "ipip", "sit", "ip6tnl"}, link.Type())
}

// Framing refuses an interface whose packets the program would misread.
func Framing(link netlink.Link) error {
	const remedy = "attach to the Ethernet interface that its traffic arrives on"
	attrs := link.Attrs()
	if gre, ok := link.(*netlink.Gretun); ok && !gre.FlowBased && !unicast(gre.Remote).IsValid() {
		return &Fault{attrs.Name + " is a GRE device with no single remote address, which keeps the outer header on its packets", remedy}
	}
	if attrs.EncapType == "ether" || attrs.EncapType == "loopback" || IsTunnel(link) {
		return nil
	}
	return &Fault{fmt.Sprintf("%s (%s) carries neither Ethernet frames nor a known tunnel's IP packets", attrs.Name, link.Type()), remedy}
}

// Outer says how a tunnel's outer packets arrive.
type Outer struct {
	Peer     netip.Addr
	Protocol uint8
	Port     uint16 // 0 if the protocol has none
}

// Outers returns what the kernel knows of a device's outer packets: nothing, unless it is a tunnel.
func Outers(link netlink.Link) (outers []Outer) {
	if link.Attrs().NetNsID >= 0 {
		return nil // they arrive in another namespace
	}
	from := func(remote net.IP, protocols ...uint8) {
		for _, protocol := range protocols {
			if peer := unicast(remote); peer.IsValid() {
				outers = append(outers, Outer{Peer: peer, Protocol: protocol})
			}
		}
	}
	switch tunnel := link.(type) {
	case *netlink.Gretun:
		from(tunnel.Remote, unix.IPPROTO_GRE)
	case *netlink.Gretap:
		from(tunnel.Remote, unix.IPPROTO_GRE)
	case *netlink.Iptun:
		from(tunnel.Remote, unix.IPPROTO_IPIP)
	case *netlink.Sittun:
		from(tunnel.Remote, unix.IPPROTO_IPV6)
	case *netlink.Ip6tnl:
		from(tunnel.Remote, unix.IPPROTO_IPIP, unix.IPPROTO_IPV6)
	case *netlink.Wireguard:
		return wireGuardOuters(tunnel.Index)
	}
	return outers
}

// unicast returns no address for one that is missing, unspecified or multicast.
func unicast(ip net.IP) netip.Addr {
	address, _ := netip.AddrFromSlice(ip)
	if address = address.Unmap(); address.IsUnspecified() || address.IsMulticast() {
		return netip.Addr{}
	}
	return address
}

func tunnelFindings(link netlink.Link) []Finding {
	return []Finding{
		Judge("xdp", nil, OK, "generic mode, as "+OnlyGeneric),
		Judge("tunnel", &Fault{Problem: "on " + link.Attrs().Name + " no SYN cookies are sent, so under a SYN flood a new client waits for its retry; " +
			"and a leaky bucket limits packets, but does not delay them"}, Warning, ""),
	}
}

// ChargedTwice names a filtered tunnel whose outer packets cannot be told from other traffic.
func ChargedTwice(link netlink.Link) error {
	if !IsTunnel(link) || link.Attrs().NetNsID >= 0 || len(Outers(link)) > 0 {
		return nil
	}
	return &Fault{
		"its outer packets are limited too, if they arrive on another filtered interface",
		"if one far end carries many clients, " + Run("xdplimit allow ADDRESS") + " for it",
	}
}
