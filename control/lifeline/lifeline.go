// Package lifeline is the lock-out guard. It finds the peers that the host must
// keep hearing from, and refuses a change that would cut one of them off.
package lifeline

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
)

// Kind says what a lifeline is for.
type Kind int

// The kinds of lifeline.
const (
	SSH Kind = iota + 1
	Gateway
	Redis
)

// Lifeline is traffic from Peer to Local, as it is on the wire. A gateway has no ports.
type Lifeline struct {
	Kind  Kind
	Peer  netip.AddrPort
	Local netip.AddrPort
	User  string // of an SSH session that is not the caller's own
}

// String names the lifeline as a message does.
func (l Lifeline) String() string {
	switch l.Kind {
	case SSH:
		return fmt.Sprintf("%s SSH session from %s", l.whose(), l.Peer.Addr())
	case Gateway:
		return fmt.Sprintf("the default gateway %s", l.Peer.Addr())
	default:
		return fmt.Sprintf("the agent's Redis at %s", l.Peer)
	}
}

func (l Lifeline) whose() string {
	if l.User == "" {
		return "your"
	}
	return l.User + "'s"
}

// Find returns the lifelines that may arrive through the interfaces with the given
// indexes, in the calling thread's network namespace. It asks the kernel for
// single routes and connections, because their tables can be huge, and a flood is
// when the guard is needed.
func (look *Look) Find(interfaces []int, redis []netip.AddrPort) ([]Lifeline, error) {
	h, err := look.read()
	if err != nil {
		return nil, fmt.Errorf("lock-out guard: %w", err)
	}
	filtered := h.filtered(interfaces)
	found := slices.DeleteFunc(slices.Clone(h.sessions()), func(l Lifeline) bool { return !h.mayArrive(l, filtered) })
	found = append(found, filtered.gateways()...)
	for _, server := range redis {
		if server = onTheWire(server); !h.isOwn(server.Addr()) && filtered.leadsTo(server.Addr(), netlink.RouteGetOptions{}) {
			found = append(found, Lifeline{Kind: Redis, Peer: server})
		}
	}
	return distinct(found), nil
}

// onTheWire returns an address as packets carry it: with no zone, and IPv4 as IPv4.
func onTheWire(a netip.AddrPort) netip.AddrPort {
	return netip.AddrPortFrom(a.Addr().Unmap().WithZone(""), a.Port())
}

func distinct(all []Lifeline) []Lifeline {
	var kept []Lifeline
	for _, l := range all {
		if !slices.Contains(kept, l) {
			kept = append(kept, l)
		}
	}
	return kept
}
