package lifeline

import (
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/xdplimit/xdplimit/loader/probe"
)

// filtered holds the indexes of the interfaces whose packets meet the limiter.
type filtered []int

// findFiltered adds to the attached interfaces those stacked on them, since a
// bond, bridge or VLAN hears only what the device below lets through.
func findFiltered(attached []int) (filtered, error) {
	links, err := probe.Links()
	if err != nil {
		return nil, err
	}
	above := map[int][]int{}
	for _, link := range links {
		attrs := link.Attrs()
		if attrs.MasterIndex != 0 {
			above[attrs.Index] = append(above[attrs.Index], attrs.MasterIndex)
		}
		// The parent of a veth is its other end, and one elsewhere has an index of another namespace.
		if attrs.ParentIndex != 0 && attrs.NetNsID < 0 && link.Type() != "veth" {
			above[attrs.ParentIndex] = append(above[attrs.ParentIndex], attrs.Index)
		}
	}
	all := slices.Clone(attached)
	for i := 0; i < len(all); i++ {
		for _, upper := range above[all[i]] {
			if !slices.Contains(all, upper) {
				all = append(all, upper)
			}
		}
	}
	return all, nil
}

// receives reports whether a connection ends in this namespace and may arrive
// filtered. Routing can be asymmetric, so the interface that holds the local
// address counts as well as the one that leads to the peer.
func (f filtered) receives(l Lifeline) bool {
	local, ok := lookUp(l.Local.Addr(), 0)
	if !ok || local.Type != unix.RTN_LOCAL {
		return false
	}
	if peer, ok := lookUp(l.Peer.Addr(), 0); ok && peer.Type == unix.RTN_LOCAL {
		return false
	}
	return slices.Contains(f, local.LinkIndex) || f.leadsTo(l.Peer.Addr())
}

// leadsTo reports whether the way to another host may be a filtered interface.
// With no route at present, it may be.
func (f filtered) leadsTo(peer netip.Addr) bool {
	route, ok := lookUp(peer, 0)
	if !ok || peer.IsLinkLocalUnicast() {
		return !peer.IsLoopback()
	}
	return route.Type != unix.RTN_LOCAL && len(f.hops(route)) > 0
}

// unrouted are addresses that only a default route should cover, by family.
// They are looked up and never sent to. A host may have a route of its own for
// any one of them, so there are several.
var unrouted = [][]string{
	{"198.51.100.254", "203.0.113.254", "240.0.0.254", "100.127.255.254", "25.255.255.254"},
	{"2001:db8:ffff::fffe", "3fff:fff::fffe", "4000::fffe"},
}

// gateways returns the next hops of each filtered interface's default routes.
func (f filtered) gateways() []Lifeline {
	var found []Lifeline
	for _, index := range f {
		for _, family := range unrouted {
			for _, hop := range f.hops(defaultRoute(family, index)) {
				if gateway, ok := gatewayOf(hop); ok {
					found = append(found, gateway)
				}
			}
		}
	}
	return found
}

func defaultRoute(unrouted []string, index int) netlink.Route {
	for _, address := range unrouted {
		route, ok := lookUp(netip.MustParseAddr(address), index)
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

func gatewayOf(hop *netlink.NexthopInfo) (Lifeline, bool) {
	gateway := hop.Gw
	if via, ok := hop.Via.(*netlink.Via); ok { // an IPv4 route through an IPv6 neighbour
		gateway = via.Addr
	}
	if gateway == nil {
		return Lifeline{}, false
	}
	l := Lifeline{Kind: Gateway, Peer: portless(gateway)}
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

// lookUp returns the table's entry for an address, with all of its next hops,
// among those through an interface unless index is 0. The kernel reports the
// lack of a route as one of many errors.
func lookUp(address netip.Addr, index int) (netlink.Route, bool) {
	routes, err := netlink.RouteGetWithOptions(address.AsSlice(), &netlink.RouteGetOptions{OifIndex: index, FIBMatch: true})
	if err != nil || len(routes) == 0 {
		return netlink.Route{}, false
	}
	return routes[0], true
}
