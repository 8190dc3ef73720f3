package guard

import (
	"errors"
	"net/netip"
	"sync"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/xdplimit/xdplimit/control/sockets"
	"github.com/xdplimit/xdplimit/loader/probe"
)

// host is one look at the processes, and at the calling thread's network namespace.
type host struct {
	processes processTable
	links     []netlink.Link
	addresses map[netip.Addr][]int // the indexes of the interfaces that hold each
	listeners func() []sockets.Socket
	sessions  func() []Protected
}

// Look reads the host when it is first asked something, and answers every later
// question from that reading. Reading all processes is the slow part of a change,
// so one change uses one Look. The zero value is ready to use.
type Look struct{ host *host }

func (look *Look) read() (*host, error) {
	if look.host == nil {
		h, err := readHost()
		if err != nil {
			return nil, err
		}
		look.host = h
	}
	return look.host, nil
}

func readHost() (*host, error) {
	h := &host{listeners: sync.OnceValue(listeners)}
	h.sessions = sync.OnceValue(h.findSessions)
	var processesErr, linksErr, addressesErr error
	h.processes, processesErr = readProcesses()
	h.links, linksErr = probe.Links()
	h.addresses, addressesErr = readAddresses()
	return h, errors.Join(processesErr, linksErr, addressesErr)
}

func readAddresses() (map[netip.Addr][]int, error) {
	// A listing that was interrupted still has the addresses that did not change.
	all, err := probe.Addresses()
	if err != nil && !errors.Is(err, netlink.ErrDumpInterrupted) {
		return nil, err
	}
	addresses := map[netip.Addr][]int{}
	for _, a := range all {
		address := portless(a.IP).Addr()
		addresses[address] = append(addresses[address], a.LinkIndex)
	}
	return addresses, nil
}

// holders returns the interfaces that hold an address. The list of addresses has
// those in a VRF, and the routing table has whole prefixes that are local.
func (h *host) holders(address netip.Addr) []int {
	if indexes := h.addresses[address]; indexes != nil {
		return indexes
	}
	if route, ok := lookUp(address, netlink.RouteGetOptions{}); ok && route.Type == unix.RTN_LOCAL {
		return []int{route.LinkIndex}
	}
	return nil
}

func (h *host) isOwn(address netip.Addr) bool { return len(h.holders(address)) > 0 }

// listeners returns none if the kernel cannot list them.
func listeners() []sockets.Socket {
	found, _ := sockets.TCPListeners()
	return found
}

// hasEnded reports whether the kernel is sure that a TCP connection is not established.
func (h *host) hasEnded(l Protected) bool {
	for _, holder := range h.holders(l.Local.Addr()) {
		for _, index := range []int{holder, h.vrfOf(holder)} {
			if open, err := sockets.IsEstablished(l.Local, l.Peer, index); open || err != nil {
				return false
			}
		}
	}
	return true
}

// vrfOf returns the index of the VRF that an interface is in, or 0.
func (h *host) vrfOf(index int) int {
	var master int
	for _, link := range h.links {
		if link.Attrs().Index == index {
			master = link.Attrs().MasterIndex
		}
	}
	for _, link := range h.links {
		if link.Attrs().Index == master && link.Type() == "vrf" {
			return master
		}
	}
	return 0
}
