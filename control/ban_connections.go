package control

import (
	"cmp"
	"net"
	"net/netip"
	"slices"
	"sync"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/xdplimit/xdplimit/control/sockets"
	"github.com/xdplimit/xdplimit/internal/frame"
	"github.com/xdplimit/xdplimit/loader/probe"
	"github.com/xdplimit/xdplimit/maps"
)

// resetBanned frees the connections that newly banned sources hold to the servers of the host and its containers,
// which would else wait for their timeouts. The bans hold without it, so what cannot be freed is left.
func (l *Limiter) resetBanned(sources []netip.Prefix) {
	indexes, _ := l.indexes()
	filtered, _ := probe.ReceivingThrough(indexes)
	isBanned := coveredBy(sources)
	resetIn(sockets.Namespace{}, isBanned, func(s sockets.Socket) bool {
		route, err := s.Route(0)
		return err == nil && slices.Contains(filtered, route.LinkIndex) && l.banStops(s.Peer, s.Local)
	})
	links := sync.OnceValues(probe.Links)
	for _, n := range sockets.Neighbours() {
		resetIn(n, isBanned, func(s sockets.Socket) bool {
			all, _ := links()
			exit, ok := n.ExitOf(s, all)
			return ok && slices.Contains(filtered, wayOut(s, exit)) && l.banStops(sockets.BeforeNAT(s.Peer, s.Local))
		})
	}
}

// resetIn calls isStopped in the host's namespace.
func resetIn(n sockets.Namespace, isBanned func(netip.Addr) bool, isStopped func(sockets.Socket) bool) {
	var accepted, stopped []sockets.Socket
	_ = n.Do(func() (err error) { accepted, err = sockets.Accepted(); return err })
	for _, connections := range heldBy(isBanned, accepted) {
		if isStopped(connections[0]) {
			stopped = append(stopped, connections...)
		}
	}
	if len(stopped) == 0 {
		return
	}
	_ = n.Do(func() error {
		for _, s := range stopped {
			_ = s.Reset()
		}
		return nil
	})
}

// A visit is a peer at one of a server's ports. A ban treats all of its connections alike.
type visit struct {
	peer  netip.Addr
	local netip.AddrPort
}

func heldBy(isBanned func(netip.Addr) bool, accepted []sockets.Socket) map[visit][]sockets.Socket {
	held := map[visit][]sockets.Socket{}
	for _, s := range accepted {
		if v := (visit{s.Peer.Addr(), s.Local}); isBanned(v.peer) {
			held[v] = append(held[v], s)
		}
	}
	return held
}

// coveredBy indexes the sources when it is first asked, since both they and the sockets may be very many.
func coveredBy(sources []netip.Prefix) func(netip.Addr) bool {
	banned, lengths := map[netip.Prefix]bool{}, map[int]bool{}
	index := sync.OnceFunc(func() {
		for _, source := range sources {
			banned[source.Masked()], lengths[source.Bits()] = true, true
		}
	})
	return func(address netip.Addr) bool {
		index()
		for bits := range lengths {
			if prefix, err := address.Prefix(bits); err == nil && banned[prefix] {
				return true
			}
		}
		return false
	}
}

// wayOut returns the host's interface between a container and its peer, or 0 if that is in doubt.
func wayOut(s sockets.Socket, exit sockets.Exit) int {
	bridge := exit.Link.MasterIndex
	if bridge != 0 && !isLocal(exit.Gateway) { // the host bridges the packets, and does not route them
		if route, _ := sockets.RouteTo(s.Peer.Addr(), netlink.RouteGetOptions{}); route.LinkIndex != bridge {
			return 0
		}
		return bridge
	}
	if route, _ := s.Route(cmp.Or(bridge, exit.Link.Index)); route.LinkIndex != exit.Link.Index {
		return route.LinkIndex
	}
	return 0
}

func isLocal(ip net.IP) bool {
	address, ok := netip.AddrFromSlice(ip)
	if !ok {
		return false
	}
	route, _ := sockets.RouteTo(address, netlink.RouteGetOptions{})
	return route.Type == unix.RTN_LOCAL
}

// banStops takes a connection's ends on the wire. It is false if the program lets
// the connection pass, as it does for the allow list, for control traffic and in observe mode.
func (l *Limiter) banStops(peer, local netip.AddrPort) bool {
	packet := frame.TCP(peer.Addr(), local.Addr(), local.Port(), frame.ACK)
	packet.SourcePort = peer.Port()
	verdict, err := l.Explain(packet.Bytes())
	return err == nil && verdict.Drop && verdict.Reason == maps.Banned
}
