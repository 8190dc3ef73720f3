package sockets

import (
	"encoding/binary"
	"errors"
	"slices"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/xdplimit/xdplimit/policy"
)

// Accepted returns the established TCP connections at the ports that have a listener.
func Accepted() ([]Socket, error) {
	listeners, errListeners := TCPListeners()
	if len(listeners) == 0 {
		return nil, errListeners
	}
	served := map[uint16]bool{}
	for _, l := range listeners {
		served[l.Local.Port()] = true
	}
	all, err := ConnectionsAt(0)
	return slices.DeleteFunc(all, func(s Socket) bool { return !served[s.Local.Port()] }), errors.Join(errListeners, err)
}

// Reset aborts a TCP connection, as "ss --kill" does. The kernel needs CONFIG_INET_DIAG_DESTROY.
func (s Socket) Reset() error {
	q := query{Family: unix.AF_INET6, Protocol: policy.TCP, ID: socketID{
		LocalPort: wirePort(s.Local.Port()), PeerPort: wirePort(s.Peer.Port()), Cookie: s.Cookie,
	}}
	if s.Peer.Addr().Is4() {
		q.Family = unix.AF_INET
	}
	copy(q.ID.Local[:], s.Local.Addr().AsSlice())
	copy(q.ID.Peer[:], s.Peer.Addr().AsSlice())
	packed, _ := binary.Append(nil, binary.NativeEndian, q) // fails only for a type of no fixed size
	request := nl.NewNetlinkRequest(nl.SOCK_DESTROY, unix.NLM_F_ACK)
	request.AddRawData(packed)
	_, err := request.Execute(unix.NETLINK_SOCK_DIAG, 0)
	return err
}
