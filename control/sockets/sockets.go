// Package sockets asks the kernel about the sockets of the calling thread's network namespace.
package sockets

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/xdplimit/xdplimit/policy"
)

// Socket is a TCP or UDP socket.
type Socket struct {
	Cookie      uint64 // never reused
	Protocol    int
	Local, Peer netip.AddrPort
	Inode       uint32
	// User and Cgroup are those of the process that made it.
	User   uint32
	Cgroup uint64
	// Waiting is what the server has yet to take: connections, or the memory of datagrams in bytes.
	Waiting uint32
	// Room is the most that can wait at a listener or a UDP socket.
	Room uint32
	// Drops counts what the kernel could not hand to it, and wraps.
	Drops uint32

	state    uint8
	device   int // that it is bound to, or 0
	ipv6Only bool
	request  Request
}

// Link is what a descriptor of the socket links to in /proc.
func (s Socket) Link() string { return fmt.Sprintf("socket:[%d]", s.Inode) }

// Listening returns the TCP listeners and the unconnected UDP sockets that other hosts can reach.
func Listening() ([]Socket, error) {
	tcp, errTCP := TCPListeners()
	udp, errUDP := reachable(list(policy.UDP, unix.BPF_TCP_CLOSE, 0))
	if err := cmp.Or(errTCP, errUDP); err != nil {
		return nil, fmt.Errorf("list the sockets, which needs the modules tcp_diag and udp_diag: %w", err)
	}
	return append(tcp, udp...), nil
}

// TCPListeners returns those that other hosts can reach.
func TCPListeners() ([]Socket, error) { return reachable(list(policy.TCP, unix.BPF_TCP_LISTEN, 0)) }

func reachable(all []Socket, err error) ([]Socket, error) {
	return slices.DeleteFunc(all, func(s Socket) bool { return s.Local.Addr().IsLoopback() }), err
}

// ConnectionsAt returns the established TCP connections at a local port.
func ConnectionsAt(port uint16) ([]Socket, error) {
	return list(policy.TCP, unix.BPF_TCP_ESTABLISHED, port)
}

// ConnectionsTo returns the established TCP connections to a peer's port.
func ConnectionsTo(port uint16) ([]Socket, error) {
	return query{Protocol: policy.TCP, States: 1 << unix.BPF_TCP_ESTABLISHED, ID: socketID{PeerPort: wirePort(port)}}.dump()
}

// IsEstablished reports whether there is such a TCP connection. A socket that is
// bound to an interface or a VRF, as a link-local one is, is found only under that index.
func IsEstablished(local, peer netip.AddrPort, ifindex int) (bool, error) {
	found, err := lookUp(local, peer, ifindex)
	if errors.Is(err, unix.ENOENT) {
		// Without tcp_diag every question gets ENOENT, even one that asks for sockets in no state.
		_, err = query{Family: unix.AF_INET, Protocol: policy.TCP}.ask(unix.NLM_F_DUMP)
	}
	return len(found) > 0 && found[0].state == unix.BPF_TCP_ESTABLISHED, err // the answer may be the listener
}
