package sockets

import (
	"net"
	"net/netip"

	"github.com/vishvananda/netlink"
)

// Exit is how a linked namespace's packets enter the process's own.
type Exit struct {
	Link    *netlink.LinkAttrs // our end of the pair of devices
	Gateway net.IP             // nil if the peer is on the link
}

// ExitOf returns the way of a connection's packets to its peer. It is false if that is none of our links.
func (n Namespace) ExitOf(s Socket, links []netlink.Link) (Exit, bool) {
	var route netlink.Route
	if n.Do(func() (err error) { route, err = s.Route(0); return err }) != nil {
		return Exit{}, false
	}
	for _, link := range links {
		if attrs := link.Attrs(); attrs.NetNsID == n.id && attrs.ParentIndex == route.LinkIndex {
			return Exit{attrs, route.Gw}, true
		}
	}
	return Exit{}, false
}

// Route returns the route of a connection's packets to its peer. They
// are forwarded from an interface, or are this namespace's own if that is 0.
func (s Socket) Route(from int) (netlink.Route, error) {
	return RouteTo(s.Peer.Addr(), netlink.RouteGetOptions{SrcAddr: s.Local.Addr().AsSlice(), IifIndex: from})
}

// RouteTo returns the route that the kernel picks for an address.
func RouteTo(address netip.Addr, options netlink.RouteGetOptions) (netlink.Route, error) {
	routes, err := netlink.RouteGetWithOptions(address.AsSlice(), &options)
	if len(routes) == 0 {
		return netlink.Route{}, err
	}
	return routes[0], err
}
