package sockets

import (
	"cmp"
	"encoding/binary"
	"errors"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/xdplimit/xdplimit/policy"
)

// query is a struct inet_diag_req_v2. The netlink package's own calls cannot ask
// for drops, and can only list all sockets, of which a flood makes very many.
type query struct {
	Family, Protocol, Extensions, _ uint8
	States                          uint32 // a bit for each
	ID                              socketID
}

// answer is a struct inet_diag_msg.
type answer struct {
	Family, State uint8
	_             [2]byte
	ID            socketID
	_             uint32
	Waiting       uint32
	Unsent        uint32 // for a listener, the length of its accept queue
	User          uint32
	Inode         uint32
}

// socketID is a struct inet_diag_sockid.
type socketID struct {
	LocalPort, PeerPort [2]byte // big-endian
	Local, Peer         [16]byte
	Interface           uint32
	Cookie              uint64
}

const (
	anyCookie       = 1<<64 - 1
	cgroupAttribute = 21 // INET_DIAG_CGROUP_ID
)

func wirePort(port uint16) [2]byte { return [2]byte{byte(port >> 8), byte(port)} }

// list returns the sockets in a state, at a local port unless that is 0.
func list(protocol uint8, state int, port uint16) ([]Socket, error) {
	return listWith(netlink.INET_DIAG_SKMEMINFO, protocol, state, port)
}

func listWith(extension int, protocol uint8, state int, port uint16) ([]Socket, error) {
	q := query{Protocol: protocol, Extensions: 1 << (extension - 1), States: 1 << state}
	q.ID.LocalPort = wirePort(port)
	return q.dump()
}

func (q query) dump() ([]Socket, error) {
	q.Family = unix.AF_INET
	ipv4, err4 := q.ask(unix.NLM_F_DUMP)
	q.Family = unix.AF_INET6
	ipv6, err6 := q.ask(unix.NLM_F_DUMP)
	return append(ipv4, ipv6...), cmp.Or(err4, err6)
}

// lookUp returns the socket that a TCP connection's packets would go to.
func lookUp(local, peer netip.AddrPort, ifindex int) ([]Socket, error) {
	return queryFor(local, peer, ifindex).ask(0)
}

func queryFor(local, peer netip.AddrPort, ifindex int) query {
	q := query{Family: unix.AF_INET6, Protocol: policy.TCP, ID: socketID{
		LocalPort: wirePort(local.Port()), PeerPort: wirePort(peer.Port()), Interface: uint32(ifindex), Cookie: anyCookie,
	}}
	if peer.Addr().Is4() {
		q.Family = unix.AF_INET
	}
	copy(q.ID.Local[:], local.Addr().AsSlice())
	copy(q.ID.Peer[:], peer.Addr().AsSlice())
	return q
}

func (q query) ask(flags int) (found []Socket, err error) {
	packed, _ := binary.Append(nil, binary.NativeEndian, q) // fails only for a type of no fixed size
	request := nl.NewNetlinkRequest(nl.SOCK_DIAG_BY_FAMILY, flags)
	request.AddRawData(packed)
	messages, err := request.Execute(unix.NETLINK_SOCK_DIAG, nl.SOCK_DIAG_BY_FAMILY)
	if err != nil && !errors.Is(err, nl.ErrDumpInterrupted) {
		return nil, err
	}
	for _, message := range messages {
		var a answer
		size, err := binary.Decode(message, binary.NativeEndian, &a)
		if err != nil {
			return nil, err
		}
		found = append(found, a.socket(int(q.Protocol), message[size:]))
	}
	return found, nil
}

func (a *answer) end(bytes [16]byte, port [2]byte) netip.AddrPort {
	address := netip.AddrFrom16(bytes).Unmap()
	if a.Family == unix.AF_INET {
		address = netip.AddrFrom4([4]byte(bytes[:]))
	}
	return netip.AddrPortFrom(address, binary.BigEndian.Uint16(port[:]))
}

func (a *answer) socket(protocol int, attributes []byte) Socket {
	s := Socket{
		Cookie: a.ID.Cookie, Protocol: protocol, Local: a.end(a.ID.Local, a.ID.LocalPort), Peer: a.end(a.ID.Peer, a.ID.PeerPort),
		Inode: a.Inode, User: a.User, Waiting: a.Waiting, Room: a.Unsent, state: a.State, device: int(a.ID.Interface),
	}
	parsed, _ := nl.ParseRouteAttrAsMap(attributes) // the kernel wrote them
	s.ipv6Only = slices.Contains(parsed[netlink.INET_DIAG_SKV6ONLY].Value, 1)
	_, _ = binary.Decode(parsed[cgroupAttribute].Value, binary.NativeEndian, &s.Cgroup) // a kernel with no cgroups leaves it 0
	var memory [unix.SK_MEMINFO_DROPS + 1]uint32
	if _, err := binary.Decode(parsed[netlink.INET_DIAG_SKMEMINFO].Value, binary.NativeEndian, memory[:]); err == nil {
		if s.Drops = memory[unix.SK_MEMINFO_DROPS]; protocol == policy.UDP {
			s.Room = memory[unix.SK_MEMINFO_RCVBUF]
		}
	}
	if info := parsed[netlink.INET_DIAG_INFO].Value; info != nil && a.Unsent == 0 {
		s.request = requestIn(info)
	}
	return s
}
