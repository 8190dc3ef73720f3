package guard

import (
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"

	"github.com/xdplimit/xdplimit/loader/probe"
)

// filtered holds the indexes of the interfaces whose packets may have met the limiter.
type filtered []int

// filtered returns the attached interfaces, those whose packets have no visible
// origin, and all that are stacked on either.
func (h *host) filtered(attached []int) filtered {
	all := slices.Clone(attached)
	for _, link := range h.links {
		if !slices.Contains(attached, link.Attrs().Index) && !hidesOrigin(link) {
			continue
		}
		for _, reached := range append(probe.Above(link, h.links), link) {
			all = append(all, reached.Attrs().Index)
		}
	}
	slices.Sort(all)
	return slices.Compact(all)
}

// hidesOrigin reports whether a device may get its packets from any interface, as
// one of Open vSwitch does. An address on loopback or a dummy is reached through any.
func hidesOrigin(link netlink.Link) bool {
	switch attrs := link.Attrs(); {
	case attrs.Flags&net.FlagLoopback != 0:
		return true
	case attrs.EncapType != "ether": // a tunnel, whose packets the limiter sees only wrapped
		return false
	case link.Type() == "veth" || link.Type() == "netkit":
		return attrs.NetNsID < 0 // its other end is in this namespace
	case link.Type() == "tuntap":
		return attrs.MasterIndex == 0 // as a bridge's port it is a guest's
	}
	return !slices.Contains([]string{"device", "bond", "team", "bridge", "vlan", "macvlan", "macvtap", "ipvlan"}, link.Type())
}

// mayArrive is false only if a session surely comes in elsewhere. Routing can be
// asymmetric, so both the interface that holds its local address and the one that
// leads to its peer must be unfiltered.
func (h *host) mayArrive(l Protected, f filtered) bool {
	holders := h.holders(l.Local.Addr())
	if len(holders) == 0 || slices.ContainsFunc(holders, func(index int) bool { return slices.Contains(f, index) }) {
		return true
	}
	if l.Peer.Addr().IsLinkLocalUnicast() {
		return !l.Local.Addr().IsLinkLocalUnicast()
	}
	return f.leadsTo(l.Peer.Addr(), netlink.RouteGetOptions{SrcAddr: l.Local.Addr().AsSlice(), OifIndex: h.vrfOf(holders[0])})
}

// leadsTo reports whether the way to another host may be a filtered interface.
// With no route at present, it may be.
func (f filtered) leadsTo(peer netip.Addr, options netlink.RouteGetOptions) bool {
	route, ok := lookUp(peer, options)
	if !ok || peer.IsLinkLocalUnicast() {
		return !peer.IsLoopback()
	}
	return len(f.hops(route)) > 0
}

// unrouted are addresses that only a default route should cover, by family.
// They are looked up and never sent to. A host may have a route of its own for
// any one of them, so there are several.
var unrouted = map[int][]netip.Addr{
	netlink.FAMILY_V4: addresses("198.51.100.254", "203.0.113.254", "240.0.0.254", "100.127.255.254", "25.255.255.254"),
	netlink.FAMILY_V6: addresses("2001:db8:ffff::fffe", "3fff:fff::fffe", "4000::fffe"),
}

func addresses(texts ...string) (all []netip.Addr) {
	for _, text := range texts {
		all = append(all, netip.MustParseAddr(text))
	}
	return all
}

// gateways returns the next hops of default routes that lie behind a filtered interface.
func (h *host) gateways(f filtered) (found []Protected) {
	for _, route := range append(h.defaultRoutes(netlink.FAMILY_V4, f), h.defaultRoutes(netlink.FAMILY_V6, f)...) {
		for _, hop := range f.hops(route) {
			if gateway, ok := gatewayOf(hop); ok {
				found = append(found, gateway)
			}
		}
	}
	return found
}

func defaultRoute(destinations []netip.Addr, options netlink.RouteGetOptions) netlink.Route {
	for _, address := range destinations {
		route, ok := lookUp(address, options)
		if !ok {
			continue
		}
		if bits, _ := route.Dst.Mask.Size(); bits == 0 {
			return route
		}
	}
	return netlink.Route{}
}

// hops returns the next hops of a route that lie behind a filtered interface.
func (f filtered) hops(route netlink.Route) []*netlink.NexthopInfo {
	only := &netlink.NexthopInfo{LinkIndex: route.LinkIndex, Gw: route.Gw, Via: route.Via}
	return slices.DeleteFunc(append(route.MultiPath, only), func(hop *netlink.NexthopInfo) bool {
		return !slices.Contains(f, hop.LinkIndex)
	})
}

func gatewayOf(hop *netlink.NexthopInfo) (Protected, bool) {
	gateway := hop.Gw
	if via, ok := hop.Via.(*netlink.Via); ok { // an IPv4 route through an IPv6 neighbour
		gateway = via.Addr
	}
	if gateway == nil {
		return Protected{}, false
	}
	l := Protected{Kind: Gateway, Peer: portless(gateway)}
	routes, err := netlink.RouteGetWithOptions(gateway, &netlink.RouteGetOptions{OifIndex: hop.LinkIndex})
	if err == nil && len(routes) > 0 {
		l.Local = portless(routes[0].Src)
	}
	return l, true
}

func portless(ip net.IP) netip.AddrPort {
	address, _ := netip.AddrFromSlice(ip)
	return netip.AddrPortFrom(address.Unmap(), 0)
}

// lookUp returns the table's entry for an address, with all of its next hops.
// The kernel reports the lack of a route as one of many errors.
func lookUp(address netip.Addr, options netlink.RouteGetOptions) (netlink.Route, bool) {
	options.FIBMatch = true
	routes, err := netlink.RouteGetWithOptions(address.AsSlice(), &options)
	if err != nil || len(routes) == 0 {
		return netlink.Route{}, false
	}
	return routes[0], true
}
