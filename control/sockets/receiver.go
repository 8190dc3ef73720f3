package sockets

import (
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/ti-mo/conntrack"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/xdplimit/xdplimit/policy"
)

// Receiver is what the datagrams of a flow reach.
type Receiver int

// The receivers.
const (
	Nobody    Receiver = iota
	Listener           // a socket that takes them from anybody, or a guest, whose sockets cannot be seen
	Connected          // a socket that takes them from this peer alone
)

// Receivers finds receivers. The zero value is ready to use.
type Receivers struct{ byPort map[uint16]listing }

// listing is the sockets at a port. The kernel goes through all sockets for it, so it is kept for a while.
type listing struct {
	sockets []Socket
	at      time.Time
}

// Of returns the receiver of a UDP flow, whose ends are those on the wire.
func (r *Receivers) Of(peer, local netip.AddrPort) Receiver {
	const lasting, fresh = 20 * time.Second, time.Second / 2
	maps.DeleteFunc(r.byPort, func(_ uint16, l listing) bool { return time.Since(l.at) > lasting })
	receiver := r.find(peer, local)
	if receiver == Nobody && time.Since(r.byPort[local.Port()].at) > fresh { // its socket may be new
		delete(r.byPort, local.Port())
		return r.find(peer, local)
	}
	return receiver
}

func (r *Receivers) find(peer, local netip.AddrPort) Receiver {
	sockets := r.at(local.Port())
	switch {
	case slices.ContainsFunc(sockets, func(s Socket) bool { return s.Peer == peer }):
		return Connected
	case slices.ContainsFunc(sockets, func(s Socket) bool { return s.state == unix.BPF_TCP_CLOSE }),
		isPassedOn(local.Addr()), isTranslated(peer, local):
		return Listener
	}
	return Nobody
}

// at returns none if the kernel cannot list them.
func (r *Receivers) at(port uint16) []Socket {
	if r.byPort == nil {
		r.byPort = map[uint16]listing{}
	}
	if _, listed := r.byPort[port]; !listed && port != 0 {
		unconnected, _ := reachable(list(policy.UDP, unix.BPF_TCP_CLOSE, port))
		connected, _ := list(policy.UDP, unix.BPF_TCP_ESTABLISHED, port)
		r.byPort[port] = listing{append(unconnected, connected...), time.Now()}
	}
	return r.byPort[port].sockets
}

// isPassedOn reports whether an address is another host's. A bridge needs no route to its guests.
func isPassedOn(address netip.Addr) bool {
	routes, _ := netlink.RouteGet(address.AsSlice())
	return len(routes) == 0 || routes[0].Type == unix.RTN_UNICAST
}

func isTranslated(peer, local netip.AddrPort) bool {
	conn, err := conntrack.Dial(nil)
	if err != nil {
		return false
	}
	defer conn.Close()
	// The kernel finds an entry by the tuple of either direction.
	entry, err := conn.Get(conntrack.Flow{TupleOrig: conntrack.Tuple{
		IP:    conntrack.IPTuple{SourceAddress: peer.Addr(), DestinationAddress: local.Addr()},
		Proto: conntrack.ProtoTuple{Protocol: unix.IPPROTO_UDP, SourcePort: peer.Port(), DestinationPort: local.Port()},
	}})
	return err == nil && (entry.Status.SrcNAT() || entry.Status.DstNAT())
}
