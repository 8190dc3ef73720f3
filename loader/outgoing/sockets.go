package outgoing

import (
	"errors"
	"fmt"
	"net"
	"net/netip"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

type port struct {
	protocol uint8
	number   uint16
}

// sockets is what sock_diag says of the host's own connections.
type sockets struct {
	connected map[ends]opener
	listening map[port]bool // for UDP, a socket there takes datagrams from anyone
}

func (h *host) listSockets() (sockets, error) {
	var tcp []*netlink.InetDiagTCPInfoResp
	var udp []*netlink.Socket
	var failure error
	for _, family := range []uint8{unix.AF_INET, unix.AF_INET6} {
		moreTCP, errTCP := netlink.SocketDiagTCPInfo(family)
		moreUDP, errUDP := netlink.SocketDiagUDP(family)
		tcp, udp = append(tcp, moreTCP...), append(udp, moreUDP...)
		if err := errors.Join(errTCP, errUDP); err != nil {
			failure = fmt.Errorf("list sockets: %w", err)
		}
	}
	s := sockets{connected: map[ends]opener{}, listening: map[port]bool{}}
	for _, socket := range tcp {
		if socket.InetDiagMsg.State == netlink.TCP_LISTEN {
			s.listening[port{unix.IPPROTO_TCP, socket.InetDiagMsg.ID.SourcePort}] = true
		}
	}
	for _, socket := range udp {
		if socket.State != netlink.TCP_ESTABLISHED {
			s.listening[port{unix.IPPROTO_UDP, socket.ID.SourcePort}] = true
		}
	}
	for _, socket := range tcp {
		if e := endsOf(unix.IPPROTO_TCP, socket.InetDiagMsg); isOpen(socket) && !h.inside.Contains(e.peer.Addr()) {
			s.connected[e] = h.tcpOpener(e, socket, s.serves(e))
		}
	}
	for _, socket := range udp {
		if e := endsOf(unix.IPPROTO_UDP, socket); socket.State == netlink.TCP_ESTABLISHED && !h.inside.Contains(e.peer.Addr()) {
			s.connected[e] = opener{openedHere: h.isEphemeral(e.local.Port()) && h.own.Contains(e.local.Addr()) && !s.serves(e), sure: s.serves(e)}
		}
	}
	return s, failure
}

func (s sockets) serves(e ends) bool { return s.listening[port{e.protocol, e.local.Port()}] }

func endsOf(protocol uint8, socket *netlink.Socket) ends {
	end := func(ip net.IP, port uint16) netip.AddrPort {
		address, _ := netip.AddrFromSlice(ip)
		return netip.AddrPortFrom(address.Unmap(), port)
	}
	return ends{protocol, end(socket.ID.Source, socket.ID.SourcePort), end(socket.ID.Destination, socket.ID.DestinationPort)}
}

// isOpen leaves out what a closed socket leaves behind, which has no tcp_info.
func isOpen(socket *netlink.InetDiagTCPInfoResp) bool {
	switch socket.InetDiagMsg.State {
	case netlink.TCP_SYN_SENT, netlink.TCP_ESTABLISHED, netlink.TCP_CLOSE_WAIT, netlink.TCP_FIN_WAIT1, netlink.TCP_FIN_WAIT2:
		return socket.TCPInfo != nil
	}
	return false
}

func (h *host) tcpOpener(e ends, socket *netlink.InetDiagTCPInfoResp, served bool) opener {
	if socket.InetDiagMsg.State == netlink.TCP_SYN_SENT {
		return opener{openedHere: true, sure: true}
	}
	switch syns := countedSYNs(socket); {
	case served, syns == 0:
		return opener{sure: true}
	case syns == 1:
		return opener{openedHere: true, sure: true}
	}
	// A socket behind TPROXY has an address that is not the host's.
	return opener{openedHere: h.own.Contains(e.local.Addr()) && h.looksOutgoing(e)}
}

// countedSYNs returns the sequence numbers that a socket has used for something
// other than data. One that connected has counted its SYN, and one that was
// accepted came into being after its SYN-ACK, so this is 1 or 0. It is any
// other number if the socket was sending while its counters were read.
func countedSYNs(socket *netlink.InetDiagTCPInfoResp) int64 {
	info := socket.TCPInfo
	inFlight := int64(socket.InetDiagMsg.WQueue) - int64(info.Notsent_bytes)
	used := int64(info.Bytes_acked) + inFlight - int64(info.Bytes_sent-info.Bytes_retrans)
	state := socket.InetDiagMsg.State
	if sentFIN := (state == netlink.TCP_FIN_WAIT1 || state == netlink.TCP_FIN_WAIT2) && info.Notsent_bytes == 0; sentFIN {
		used--
	}
	return used
}
