package sockets

import (
	"net/netip"
	"time"
	"unsafe"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/xdplimit/xdplimit/policy"
)

// Request is data that a server has received on a TCP connection, and sent nothing since.
type Request struct {
	ID  RequestID
	Age time.Duration
}

// RequestID changes when the server sends on the connection.
type RequestID struct{ Connection, BytesSent uint64 }

// Requests returns those on the accepted connections of a listener's address and port.
func Requests(listener netip.AddrPort) (requests []Request, err error) {
	connections, err := listWith(netlink.INET_DIAG_INFO, policy.TCP, unix.BPF_TCP_ESTABLISHED, listener.Port())
	for _, c := range connections {
		if c.request.Age > 0 && c.Inode != 0 && (listener.Addr().IsUnspecified() || c.Local == listener) {
			c.request.ID.Connection = c.Cookie
			requests = append(requests, c.request)
		}
	}
	return requests, err
}

// requestIn reads a struct tcp_info, whose length depends on the kernel. With no request, the age is 0.
func requestIn(attribute []byte) Request {
	var info unix.TCPInfo
	copy(unsafe.Slice((*byte)(unsafe.Pointer(&info)), unsafe.Sizeof(info)), attribute)
	if info.Bytes_received == 0 || !peerSpokeLast(&info) {
		return Request{}
	}
	return Request{RequestID{BytesSent: info.Bytes_sent}, time.Duration(max(info.Last_data_recv, 1)) * time.Millisecond}
}

// peerSpokeLast has to guess if both ends spoke within one tick of the kernel's clock. That is
// mostly a prompt answer. But a peer close by may have asked again at once, and a server
// of TLS 1.3 sends its session tickets just as the first request arrives.
func peerSpokeLast(info *unix.TCPInfo) bool {
	const closeBy, handshakeSegments, handshakeBytes = 1000, 4, 8 << 10 // the first in microseconds
	if info.Bytes_sent == 0 || info.Last_data_sent != info.Last_data_recv {
		return info.Bytes_sent == 0 || info.Last_data_recv < info.Last_data_sent
	}
	return info.Min_rtt < closeBy || info.Data_segs_in > 1 && info.Data_segs_in <= handshakeSegments && info.Bytes_sent < handshakeBytes
}
