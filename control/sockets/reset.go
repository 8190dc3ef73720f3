package sockets

import (
	"encoding/binary"
	"errors"
	"slices"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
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
	q := queryFor(s.Local, s.Peer, s.device)
	q.ID.Cookie = s.Cookie
	packed, _ := binary.Append(nil, binary.NativeEndian, q) // fails only for a type of no fixed size
	request := nl.NewNetlinkRequest(nl.SOCK_DESTROY, unix.NLM_F_ACK)
	request.AddRawData(packed)
	_, err := request.Execute(unix.NETLINK_SOCK_DIAG, 0)
	return err
}
