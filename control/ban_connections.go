package control

import (
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"

	"github.com/xdplimit/xdplimit/control/sockets"
	"github.com/xdplimit/xdplimit/internal/frame"
	"github.com/xdplimit/xdplimit/loader/probe"
	"github.com/xdplimit/xdplimit/maps"
)

// resetBanned frees the connections that newly banned sources hold to the host's own servers, which
// would else wait for their timeouts. The bans hold without it, so what cannot be freed is left.
func (l *Limiter) resetBanned(sources []netip.Prefix) {
	accepted, _ := sockets.Accepted()
	indexes, _ := l.indexes()
	filtered, _ := probe.ReceivingThrough(indexes)
	for _, connections := range heldBy(sources, accepted) {
		if l.banStops(connections[0], filtered) {
			for _, s := range connections {
				_ = s.Reset()
			}
		}
	}
}

// A visit is a peer at one of the host's ports. A ban treats all of its connections alike.
type visit struct {
	peer netip.Addr
	port uint16
}

// heldBy takes time in proportion to the sources and the sockets, since both may be very many.
func heldBy(sources []netip.Prefix, accepted []sockets.Socket) map[visit][]sockets.Socket {
	if len(accepted) == 0 {
		return nil
	}
	banned, lengths := map[netip.Prefix]bool{}, map[int]bool{}
	for _, source := range sources {
		banned[source.Masked()], lengths[source.Bits()] = true, true
	}
	held := map[visit][]sockets.Socket{}
	for _, s := range accepted {
		for bits := range lengths {
			if prefix, err := s.Peer.Addr().Prefix(bits); err == nil && banned[prefix] {
				v := visit{s.Peer.Addr(), s.Local.Port()}
				held[v] = append(held[v], s)
				break
			}
		}
	}
	return held
}

// banStops is false if the connection goes by another interface, or the program lets it pass, as
// it does for the allow list, for control traffic and in observe mode.
func (l *Limiter) banStops(s sockets.Socket, filtered []int) bool {
	routes, err := netlink.RouteGetWithOptions(s.Peer.Addr().AsSlice(), &netlink.RouteGetOptions{SrcAddr: s.Local.Addr().AsSlice()})
	if err != nil || len(routes) == 0 || !slices.Contains(filtered, routes[0].LinkIndex) {
		return false
	}
	packet := frame.TCP(s.Peer.Addr(), s.Local.Addr(), s.Local.Port(), frame.ACK)
	packet.SourcePort = s.Peer.Port()
	verdict, err := l.Explain(packet.Bytes())
	return err == nil && verdict.Drop && verdict.Reason == maps.Banned
}
