// Package sockets lists the sockets that the calling thread's network namespace
// serves from, with how far behind each is.
package sockets

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/xdplimit/xdplimit/policy"
)

// Socket is a TCP listener, or a UDP socket that is not connected.
type Socket struct {
	Cookie   uint64 // never reused
	Protocol int
	Port     uint16
	Inode    uint32
	// Waiting is what the server has yet to take: connections, or the memory of datagrams in bytes.
	Waiting uint32
	// Drops counts what the kernel could not hand to it, and wraps.
	Drops uint32
}

// Listening returns the sockets that other hosts can reach.
func Listening() ([]Socket, error) {
	var all []Socket
	for protocol, state := range map[uint8]int{policy.TCP: unix.BPF_TCP_LISTEN, policy.UDP: unix.BPF_TCP_CLOSE} {
		for _, family := range []uint8{unix.AF_INET, unix.AF_INET6} {
			some, err := dump(request{Family: family, Protocol: protocol, Extensions: 1 << (netlink.INET_DIAG_SKMEMINFO - 1), States: 1 << state})
			if err != nil {
				return nil, fmt.Errorf("list the sockets, which needs the modules tcp_diag and udp_diag: %w", err)
			}
			all = append(all, some...)
		}
	}
	return all, nil
}

// request is a struct inet_diag_req_v2. The netlink package's own calls cannot
// ask for drops, and fetch every connection along with the listeners.
type request struct {
	Family, Protocol, Extensions, _ uint8
	States                          uint32
	_                               [48]byte
}

// answer is a struct inet_diag_msg.
type answer struct {
	Family  uint8
	_       [3]byte
	Port, _ [2]byte
	Address [16]byte
	_       [20]byte
	Cookie  uint64
	_       uint32
	Waiting uint32
	_       [2]uint32
	Inode   uint32
}

func dump(r request) (found []Socket, err error) {
	packed, _ := binary.Append(nil, binary.NativeEndian, r) // fails only for a type of no fixed size
	query := nl.NewNetlinkRequest(nl.SOCK_DIAG_BY_FAMILY, unix.NLM_F_DUMP)
	query.AddRawData(packed)
	messages, err := query.Execute(unix.NETLINK_SOCK_DIAG, nl.SOCK_DIAG_BY_FAMILY)
	if err != nil && !errors.Is(err, nl.ErrDumpInterrupted) {
		return nil, err
	}
	for _, message := range messages {
		var a answer
		size, err := binary.Decode(message, binary.NativeEndian, &a)
		if err != nil {
			return nil, err
		}
		if !a.address().IsLoopback() {
			found = append(found, Socket{a.Cookie, int(r.Protocol), binary.BigEndian.Uint16(a.Port[:]), a.Inode, a.Waiting, dropsIn(message[size:])})
		}
	}
	return found, nil
}

func (a *answer) address() netip.Addr {
	if a.Family == unix.AF_INET {
		return netip.AddrFrom4([4]byte(a.Address[:]))
	}
	return netip.AddrFrom16(a.Address).Unmap()
}

func dropsIn(attributes []byte) uint32 {
	const at = 4 * unix.SK_MEMINFO_DROPS
	parsed, _ := nl.ParseRouteAttrAsMap(attributes) // the kernel wrote them
	if memory := parsed[netlink.INET_DIAG_SKMEMINFO].Value; len(memory) >= at+4 {
		return binary.NativeEndian.Uint32(memory[at:])
	}
	return 0
}
