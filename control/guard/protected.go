// Package guard is the lock-out guard. It finds the peers that the host must
// keep hearing from, and refuses a change that would cut one of them off.
package guard

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
)

// Kind says what a protected peer is for.
type Kind int

// The kinds of protected peer.
const (
	SSH Kind = iota + 1
	Gateway
	Redis
	APIServer
)

// Protected is traffic that no change may cut off: from Peer to Local, as it is on the wire. A gateway has no ports.
type Protected struct {
	Kind  Kind
	Peer  netip.AddrPort
	Local netip.AddrPort
	User  string // of an SSH session that is not the caller's own
}

// IsIn reports whether a ban of the prefix would cover the peer.
func (c Protected) IsIn(prefix netip.Prefix) bool { return prefix.Contains(c.Peer.Addr()) }

// String names the protected peer as a message does.
func (c Protected) String() string {
	switch c.Kind {
	case SSH:
		return fmt.Sprintf("%s SSH session from %s", c.whose(), c.Peer.Addr())
	case Gateway:
		return fmt.Sprintf("the default gateway %s", c.Peer.Addr())
	case APIServer:
		return fmt.Sprintf("the Kubernetes API server at %s", c.Peer)
	default:
		return fmt.Sprintf("the agent's Redis at %s", c.Peer)
	}
}

func (c Protected) whose() string {
	if c.User == "" {
		return "your"
	}
	return c.User + "'s"
}

// Find returns the protected peers that may arrive through the interfaces with the given
// indexes, in the calling thread's network namespace. It asks the kernel for
// single routes and connections, because their tables can be huge, and a flood is
// when the guard is needed.
func (look *Look) Find(interfaces []int, redis []netip.AddrPort) ([]Protected, error) {
	h, err := look.read()
	if err != nil {
		return nil, fmt.Errorf("lock-out guard: %w", err)
	}
	filtered := h.filtered(interfaces)
	found := slices.DeleteFunc(slices.Clone(h.sessions()), func(c Protected) bool { return !h.mayArrive(c, filtered) })
	found = append(found, h.gateways(filtered)...)
	servers := h.apiServers()
	for _, server := range redis {
		servers = append(servers, Protected{Kind: Redis, Peer: onTheWire(server)})
	}
	for _, server := range servers {
		if peer := server.Peer.Addr(); !h.isOwn(peer) && filtered.leadsTo(peer, netlink.RouteGetOptions{}) {
			found = append(found, server)
		}
	}
	return distinct(found), nil
}

// onTheWire returns an address as packets carry it: with no zone, and IPv4 as IPv4.
func onTheWire(a netip.AddrPort) netip.AddrPort {
	return netip.AddrPortFrom(a.Addr().Unmap().WithZone(""), a.Port())
}

func distinct(all []Protected) []Protected {
	var kept []Protected
	for _, c := range all {
		if !slices.Contains(kept, c) {
			kept = append(kept, c)
		}
	}
	return kept
}
