package guard

import (
	"encoding/binary"
	"net/netip"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// beforeNAT returns the ends of a TCP connection as its incoming packets have
// them on the wire. It asks conntrack for the one entry, by the reply's
// direction. Without an entry nothing was translated.
func beforeNAT(peer, local netip.AddrPort) (wirePeer, wireLocal netip.AddrPort) {
	sourceKind, destinationKind := nl.CTA_IP_V6_SRC, nl.CTA_IP_V6_DST
	if peer.Addr().Is4() {
		sourceKind, destinationKind = nl.CTA_IP_V4_SRC, nl.CTA_IP_V4_DST
	}
	reply := nl.NewRtAttr(unix.NLA_F_NESTED|nl.CTA_TUPLE_REPLY, nil)
	addresses := reply.AddRtAttr(unix.NLA_F_NESTED|nl.CTA_TUPLE_IP, nil)
	addresses.AddRtAttr(sourceKind, local.Addr().AsSlice())
	addresses.AddRtAttr(destinationKind, peer.Addr().AsSlice())
	ports := reply.AddRtAttr(unix.NLA_F_NESTED|nl.CTA_TUPLE_PROTO, nil)
	ports.AddRtAttr(nl.CTA_PROTO_NUM, []byte{unix.IPPROTO_TCP})
	ports.AddRtAttr(nl.CTA_PROTO_SRC_PORT, nl.BEUint16Attr(local.Port()))
	ports.AddRtAttr(nl.CTA_PROTO_DST_PORT, nl.BEUint16Attr(peer.Port()))

	request := nl.NewNetlinkRequest(unix.NFNL_SUBSYS_CTNETLINK<<8|nl.IPCTNL_MSG_CT_GET, unix.NLM_F_ACK)
	request.AddData(&nl.Nfgenmsg{NfgenFamily: familyOf(peer.Addr()), Version: nl.NFNETLINK_V0})
	request.AddData(reply)
	entries, err := request.Execute(unix.NETLINK_NETFILTER, 0)
	if err != nil || len(entries) == 0 {
		return peer, local
	}
	original := attribute(entries[0][nl.SizeofNfgenmsg:], nl.CTA_TUPLE_ORIG)
	wirePeer, wireLocal = tupleEnd(original, sourceKind, nl.CTA_PROTO_SRC_PORT), tupleEnd(original, destinationKind, nl.CTA_PROTO_DST_PORT)
	// Conntrack takes an open connection's direction from the first packet that it sees, which may be ours.
	if !wirePeer.IsValid() || !wireLocal.IsValid() || wirePeer == local {
		return peer, local
	}
	return wirePeer, wireLocal
}

func tupleEnd(tuple []byte, addressKind, portKind int) netip.AddrPort {
	address, ok := netip.AddrFromSlice(attribute(attribute(tuple, nl.CTA_TUPLE_IP), addressKind))
	port := attribute(attribute(tuple, nl.CTA_TUPLE_PROTO), portKind)
	if !ok || len(port) < 2 {
		return netip.AddrPort{}
	}
	return netip.AddrPortFrom(address, binary.BigEndian.Uint16(port))
}

// attribute returns the value of a netlink attribute, or nil.
func attribute(data []byte, kind int) []byte {
	attributes, _ := nl.ParseRouteAttr(data)
	for _, a := range attributes {
		if int(a.Attr.Type&nl.NLA_TYPE_MASK) == kind {
			return a.Value
		}
	}
	return nil
}
