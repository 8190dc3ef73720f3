package outgoing

import (
	"fmt"
	"net/netip"

	"github.com/ti-mo/conntrack"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/xdplimit/xdplimit/loader/probe"
)

// flow is a conntrack entry, seen from one of its ends.
type flow struct {
	wire  ends
	inner ends // as the socket at that end has it, which differs behind NAT
	opener
}

func (h *host) listFlows(s sockets) ([]flow, error) {
	entries, err := exchangeEntries()
	if err != nil {
		return nil, fmt.Errorf("list conntrack's entries: %w", err)
	}
	var flows []flow
	for _, entry := range entries {
		if !isOpenEntry(entry) {
			continue
		}
		// Either end may be the one on the wire, and on a bridge there is no telling which.
		// The wrong choice describes packets that never arrive.
		original, reply := entry.TupleOrig, entry.TupleReply
		if incoming := (flow{wire: received(original), inner: sent(reply)}); !h.inside.Contains(incoming.wire.peer.Addr()) {
			incoming.opener = h.entryOpener(entry, incoming.inner, false, s)
			flows = append(flows, incoming)
		}
		if outgoing := (flow{wire: received(reply), inner: sent(original)}); !h.inside.Contains(outgoing.wire.peer.Addr()) {
			outgoing.opener = h.entryOpener(entry, outgoing.inner, true, s)
			flows = append(flows, outgoing)
		}
	}
	return flows, nil
}

// exchangeEntries has the kernel leave out what a flood makes: entries that saw no exchange.
func exchangeEntries() ([]conntrack.Flow, error) {
	// Asking would load conntrack on a host that does without.
	if count, err := probe.Sysctl("net.netfilter.nf_conntrack_count"); err != nil || count[0] == 0 {
		return nil, nil
	}
	conn, err := conntrack.Dial(nil)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	assured, err := conn.DumpFilter(conntrack.NewFilter().Status(conntrack.StatusAssured), nil)
	if err != nil {
		return nil, err
	}
	// A UDP flow is assured only after two seconds, and a guest's may be younger.
	const answeredGuest = conntrack.StatusSrcNAT | conntrack.StatusSeenReply
	young, err := conn.DumpFilter(conntrack.NewFilter().Status(answeredGuest).StatusMask(uint32(answeredGuest|conntrack.StatusAssured)), nil)
	return append(assured, young...), err
}

func isOpenEntry(entry conntrack.Flow) bool {
	if tcp := entry.ProtoInfo.TCP; tcp != nil {
		return nl.TCP_CONNTRACK_ESTABLISHED <= tcp.State && tcp.State <= nl.TCP_CONNTRACK_CLOSE_WAIT
	}
	return entry.TupleOrig.Proto.Protocol == unix.IPPROTO_UDP
}

// entryOpener judges an entry from its inner end, which sent the first packet that conntrack saw, or did not.
func (h *host) entryOpener(entry conntrack.Flow, inner ends, spokeFirst bool, s sockets) opener {
	tcp := entry.ProtoInfo.TCP
	if tcp == nil {
		// A server speaks first too, once its entry has expired. And an entry outlives its socket.
		hasSocket := !h.own.Contains(inner.local.Addr()) || s.serves(inner)
		return opener{openedHere: spokeFirst && h.isEphemeral(inner.local.Port()) && hasSocket, sure: !spokeFirst}
	}
	// Conntrack marks a connection that it picked up without seeing the handshake. The flags are the upper byte.
	const beLiberal = 0x08 << 8
	if tcp.OriginalFlags&beLiberal != 0 {
		return opener{openedHere: h.looksOutgoing(inner)}
	}
	return opener{openedHere: spokeFirst, sure: true}
}

// sent returns the ends of a tuple as its sender sees them.
func sent(t conntrack.Tuple) ends {
	return ends{
		t.Proto.Protocol,
		netip.AddrPortFrom(t.IP.SourceAddress, t.Proto.SourcePort),
		netip.AddrPortFrom(t.IP.DestinationAddress, t.Proto.DestinationPort),
	}
}

// received returns them as its receiver does.
func received(t conntrack.Tuple) ends {
	e := sent(t)
	return ends{e.protocol, e.peer, e.local}
}
