package capacity

import (
	"net/netip"

	"github.com/ti-mo/conntrack"

	"github.com/xdplimit/xdplimit/loader/probe"
	"github.com/xdplimit/xdplimit/policy"
)

// afterNAT returns where a packet went. With no entry in conntrack, nothing was translated.
func afterNAT(packet *policy.Flow) netip.AddrPort {
	wire := netip.AddrPortFrom(packet.Destination, packet.Port)
	// Asking would load conntrack on a host that does without.
	if count, err := probe.Sysctl("net.netfilter.nf_conntrack_count"); err != nil || count[0] == 0 {
		return wire
	}
	conn, err := conntrack.Dial(nil)
	if err != nil {
		return wire
	}
	defer conn.Close()
	entry, err := conn.Get(conntrack.Flow{TupleOrig: conntrack.Tuple{
		IP:    conntrack.IPTuple{SourceAddress: packet.Source, DestinationAddress: packet.Destination},
		Proto: conntrack.ProtoTuple{Protocol: uint8(packet.Protocol), SourcePort: packet.SourcePort, DestinationPort: packet.Port},
	}})
	if err != nil {
		return wire
	}
	// The answers come from there. The kernel finds an entry by the tuple of either direction.
	answers := entry.TupleReply
	if entry.TupleOrig.IP.SourceAddress != packet.Source {
		answers = entry.TupleOrig
	}
	return netip.AddrPortFrom(answers.IP.SourceAddress, answers.Proto.SourcePort)
}
