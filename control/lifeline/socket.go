package lifeline

import (
	"encoding/binary"
	"errors"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// hasEnded reports whether the kernel is sure that a TCP connection is not
// established. It asks for the one socket, where netlink.SocketGet walks them all.
func hasEnded(l Lifeline) bool {
	if l.Peer.Addr().IsLinkLocalUnicast() {
		return false // found only by its interface, which the lifeline does not name
	}
	request := nl.NewNetlinkRequest(nl.SOCK_DIAG_BY_FAMILY, 0)
	request.AddRawData(socketQuery(l))
	answers, err := request.Execute(unix.NETLINK_SOCK_DIAG, nl.SOCK_DIAG_BY_FAMILY)
	if err != nil || len(answers) == 0 {
		return errors.Is(err, unix.ENOENT)
	}
	const stateOffset = 1 // in struct inet_diag_msg; the answer may be the listener
	return answers[0][stateOffset] != unix.BPF_TCP_ESTABLISHED
}

// socketQuery returns a struct inet_diag_req_v2.
func socketQuery(l Lifeline) []byte {
	query := struct {
		Family, Protocol    uint8
		_                   [6]byte
		LocalPort, PeerPort uint16
		Local, Peer         [16]byte
		_                   uint32
		Cookie              [2]uint32
	}{
		Family: unix.AF_INET6, Protocol: unix.IPPROTO_TCP,
		LocalPort: l.Local.Port(), PeerPort: l.Peer.Port(),
		Cookie: [2]uint32{nl.TCPDIAG_NOCOOKIE, nl.TCPDIAG_NOCOOKIE},
	}
	if l.Peer.Addr().Is4() {
		query.Family = unix.AF_INET
	}
	copy(query.Local[:], l.Local.Addr().AsSlice())
	copy(query.Peer[:], l.Peer.Addr().AsSlice())
	packed, _ := binary.Append(nil, binary.BigEndian, query) // fails only for a type of no fixed size
	return packed
}
