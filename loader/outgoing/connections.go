package outgoing

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"go4.org/netipx"

	"github.com/xdplimit/xdplimit/loader/probe"
	"github.com/xdplimit/xdplimit/maps"
)

// ends names a connection.
type ends struct {
	protocol    uint8
	local, peer netip.AddrPort
}

func (e ends) connection(openedHere bool) maps.Connection {
	return maps.Connection{Protocol: int(e.protocol), Local: e.local, Peer: e.peer, OpenedHere: openedHere}
}

// OpenConnections returns the connections whose packets may arrive on the
// filtered interfaces: those of the host's sockets, and those that conntrack
// knows of containers and routed hosts. After an error it still returns what it found.
func OpenConnections(filtered []int) ([]maps.Connection, error) {
	h, err := surveyHost(filtered)
	if err != nil {
		return nil, err
	}
	sockets, socketErr := h.listSockets()
	flows, flowErr := h.listFlows(sockets)

	var found []maps.Connection
	tracked := map[ends]bool{}
	for _, f := range flows {
		if s, ok := sockets.connected[f.inner]; ok && (s.sure || !f.sure) {
			f.openedHere = s.openedHere
		}
		tracked[f.inner] = true
		found = append(found, f.wire.connection(f.openedHere))
	}
	for e, s := range sockets.connected {
		if !tracked[e] {
			found = append(found, e.connection(s.openedHere))
		}
	}
	return found, errors.Join(socketErr, flowErr)
}

// opener is what the evidence says of who opened a connection.
type opener struct {
	openedHere bool
	sure       bool // it was not guessed from the ports
}

// host is what tells the two ends of a connection apart.
type host struct {
	own       *netipx.IPSet // its addresses
	inside    *netipx.IPSet // those, and the subnets of interfaces that are not filtered
	ephemeral struct{ first, last uint16 }
}

func surveyHost(filtered []int) (*host, error) {
	h := &host{}
	ports, err := probe.Sysctl("net.ipv4.ip_local_port_range")
	if err == nil {
		h.ephemeral.first, h.ephemeral.last = uint16(ports[0]), uint16(ports[1])
	}
	outside, linkErr := probe.ReceivingThrough(filtered)
	addresses, addressErr := probe.Addresses()
	if err := errors.Join(err, linkErr, addressErr); err != nil {
		return nil, fmt.Errorf("list the host's addresses and ports: %w", err)
	}
	var own, inside, onTheWire netipx.IPSetBuilder
	for _, address := range addresses {
		subnet, _ := netipx.FromStdIPNet(address.IPNet)
		own.Add(subnet.Addr())
		if slices.Contains(outside, address.LinkIndex) {
			onTheWire.AddPrefix(subnet.Masked())
		} else {
			inside.AddPrefix(subnet.Masked())
		}
	}
	// A builder fails only for an invalid address, and leaves that out.
	h.own, _ = own.IPSet()
	wire, _ := onTheWire.IPSet()
	inside.RemoveSet(wire)
	inside.AddSet(h.own)
	h.inside, _ = inside.IPSet()
	return h, nil
}

func (h *host) isEphemeral(port uint16) bool {
	return h.ephemeral.first <= port && port <= h.ephemeral.last
}

// looksOutgoing guesses from the ports alone.
func (h *host) looksOutgoing(e ends) bool {
	return h.isEphemeral(e.local.Port()) && !h.isEphemeral(e.peer.Port())
}
