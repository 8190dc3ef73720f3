package guard

import (
	"encoding/binary"
	"errors"
	"net/netip"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// socket is a TCP socket of this network namespace.
type socket struct {
	local, peer netip.AddrPort
	state       uint8
	inode       uint32
}

// socketID is a struct inet_diag_sockid.
type socketID struct {
	LocalPort, PeerPort [2]byte // big-endian
	Local, Peer         [16]byte
	Interface           uint32
	Cookie              [2]uint32
}

// socketQuery is a struct inet_diag_req_v2. The netlink package can only list
// all sockets, and in a flood there are very many.
type socketQuery struct {
	Family, Protocol uint8
	_                [2]byte
	States           uint32 // a bit for each
	ID               socketID
}

// socketAnswer is a struct inet_diag_msg.
type socketAnswer struct {
	Family, State uint8
	_             [2]byte
	ID            socketID
	_             [4]uint32
	Inode         uint32
}

func wirePort(port uint16) [2]byte { return [2]byte{byte(port >> 8), byte(port)} }

func familyOf(address netip.Addr) uint8 {
	if address.Is4() {
		return unix.AF_INET
	}
	return unix.AF_INET6
}

func (q socketQuery) ask(flags int) (sockets []socket, err error) {
	q.Protocol, q.ID.Cookie = unix.IPPROTO_TCP, [2]uint32{nl.TCPDIAG_NOCOOKIE, nl.TCPDIAG_NOCOOKIE}
	packed, _ := binary.Append(nil, binary.NativeEndian, q) // fails only for a type of no fixed size
	request := nl.NewNetlinkRequest(nl.SOCK_DIAG_BY_FAMILY, flags)
	request.AddRawData(packed)
	messages, err := request.Execute(unix.NETLINK_SOCK_DIAG, nl.SOCK_DIAG_BY_FAMILY)
	for _, message := range messages {
		var a socketAnswer
		if _, err := binary.Decode(message, binary.NativeEndian, &a); err == nil {
			sockets = append(sockets, socket{a.end(a.ID.Local, a.ID.LocalPort), a.end(a.ID.Peer, a.ID.PeerPort), a.State, a.Inode})
		}
	}
	return sockets, err
}

func (a *socketAnswer) end(bytes [16]byte, port [2]byte) netip.AddrPort {
	address := netip.AddrFrom16(bytes).Unmap()
	if a.Family == unix.AF_INET {
		address = netip.AddrFrom4([4]byte(bytes[:]))
	}
	return netip.AddrPortFrom(address, binary.BigEndian.Uint16(port[:]))
}

// socketsIn lists the sockets in a state, at a local port unless that is 0. A
// kernel that cannot list them has none.
func socketsIn(state int, port uint16) (all []socket) {
	for _, family := range []uint8{unix.AF_INET, unix.AF_INET6} {
		sockets, _ := socketQuery{Family: family, States: 1 << state, ID: socketID{LocalPort: wirePort(port)}}.ask(unix.NLM_F_DUMP)
		all = append(all, sockets...)
	}
	return all
}

func connectionsAt(port uint16) []socket { return socketsIn(unix.BPF_TCP_ESTABLISHED, port) }

// listeners returns the listening sockets that another host can reach.
func listeners() (reachable []socket) {
	for _, s := range socketsIn(unix.BPF_TCP_LISTEN, 0) {
		if !s.local.Addr().IsLoopback() {
			reachable = append(reachable, s)
		}
	}
	return reachable
}

// hasEnded reports whether the kernel is sure that a TCP connection is not
// established. A socket that is bound to an interface or a VRF, as a link-local
// one is, is found only under that index.
func (h *host) hasEnded(l Contact) bool {
	q := socketQuery{Family: familyOf(l.Peer.Addr()), ID: socketID{LocalPort: wirePort(l.Local.Port()), PeerPort: wirePort(l.Peer.Port())}}
	copy(q.ID.Local[:], l.Local.Addr().AsSlice())
	copy(q.ID.Peer[:], l.Peer.Addr().AsSlice())
	for _, holder := range h.holders(l.Local.Addr()) {
		for _, index := range []int{holder, h.vrfOf(holder)} {
			q.ID.Interface = uint32(index)
			found, err := q.ask(0)
			isOpen := len(found) > 0 && found[0].state == unix.BPF_TCP_ESTABLISHED // the answer may be the listener
			isSure := err == nil || errors.Is(err, unix.ENOENT) && canListSockets()
			if isOpen || !isSure {
				return false
			}
		}
	}
	return true
}

// canListSockets is false without tcp_diag, when every question gets ENOENT.
func canListSockets() bool {
	_, err := socketQuery{Family: unix.AF_INET}.ask(unix.NLM_F_DUMP) // in no state, so none
	return err == nil
}
