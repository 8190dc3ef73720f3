package sockets

import (
	"net/netip"

	"github.com/ti-mo/conntrack"
	"golang.org/x/sys/unix"
)

// BeforeNAT returns the ends of a TCP connection as its incoming packets have
// them on the wire. It asks conntrack for the one entry, by the reply's
// direction. Without an entry nothing was translated.
func BeforeNAT(peer, local netip.AddrPort) (wirePeer, wireLocal netip.AddrPort) {
	conn, err := conntrack.Dial(nil)
	if err != nil {
		return peer, local
	}
	defer conn.Close()
	entry, err := conn.Get(conntrack.Flow{TupleReply: conntrack.Tuple{
		IP:    conntrack.IPTuple{SourceAddress: local.Addr(), DestinationAddress: peer.Addr()},
		Proto: conntrack.ProtoTuple{Protocol: unix.IPPROTO_TCP, SourcePort: local.Port(), DestinationPort: peer.Port()},
	}})
	original := entry.TupleOrig
	wirePeer = netip.AddrPortFrom(original.IP.SourceAddress, original.Proto.SourcePort)
	wireLocal = netip.AddrPortFrom(original.IP.DestinationAddress, original.Proto.DestinationPort)
	// Conntrack takes an open connection's direction from the first packet that it sees, which may be ours.
	if err != nil || wirePeer == local {
		return peer, local
	}
	return wirePeer, wireLocal
}
