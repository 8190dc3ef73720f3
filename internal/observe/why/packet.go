package why

import (
	"encoding/hex"
	"net"
	"net/netip"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/internal/base/dns"
	"github.com/xdplimit/xdplimit/internal/frame"
	"github.com/xdplimit/xdplimit/policy"
)

// Packet is the packet that the program was asked about.
type Packet struct {
	Source        netip.Addr `json:"source"`
	Destination   netip.Addr `json:"destination"`
	Protocol      int        `json:"protocol"`
	SourcePort    uint16     `json:"source_port,omitempty"`
	Port          uint16     `json:"port,omitempty"`
	SYN           bool       `json:"syn,omitempty"`
	Length        int        `json:"length"` // of the IP packet
	TTL           uint8      `json:"ttl"`
	TCPFlags      string     `json:"tcp_flags,omitempty"`
	ICMPType      *uint8     `json:"icmp_type,omitempty"`
	Fragment      bool       `json:"fragment,omitempty"`
	LaterFragment bool       `json:"later_fragment,omitempty"`
	Payload       string     `json:"payload,omitempty"` // in hex; zeros follow
	DNSName       *dns.Name  `json:"dns_name,omitempty"`
	DNSType       string     `json:"dns_type,omitempty"`

	flow  policy.Flow
	frame []byte
}

func hasPorts(protocol int) bool { return protocol == policy.TCP || protocol == policy.UDP }

const ethernetHeader = 14

func newPacket(f policy.Flow) Packet {
	p := Packet{
		Source: f.Source, Destination: f.Destination, Protocol: f.Protocol, SYN: f.IsAttempt(),
		TTL: f.TTL, Fragment: f.Fragment, LaterFragment: f.Headless, Payload: hex.EncodeToString(f.Payload),
		flow: f, frame: frameOf(f),
	}
	p.Length = len(p.frame) - ethernetHeader
	if port, ok := f.Value(policy.FieldPort); ok {
		p.SourcePort, p.Port = f.SourcePort, port
	}
	if flags, ok := f.Value(policy.FieldTCPFlags); ok {
		p.TCPFlags = policy.TCPFlagsName(int(flags))
	}
	if _, ok := f.Value(policy.FieldICMPType); ok {
		p.ICMPType = &f.ICMPType
	}
	if q, sound := dns.Parse(f.Payload); sound && f.Protocol == policy.UDP {
		p.DNSName, p.DNSType, p.Payload = &q.Name, q.Type.String(), ""
	}
	return p
}

// frameOf returns a frame that is longer than the flow says only if its headers and payload need that.
func frameOf(f policy.Flow) []byte {
	const laterOffset = 1480
	p := frame.Packet{
		Source: f.Source, Destination: f.Destination, Protocol: uint8(f.Protocol), HopLimit: f.TTL,
		SourcePort: f.SourcePort, Port: f.Port, Flags: f.TCPFlags, Type: f.ICMPType,
		Payload: f.Payload, Length: ethernetHeader + int(f.Length), Fragment: frame.Fragment{More: f.Fragment},
	}
	if f.Headless {
		p.Fragment.Offset = laterOffset
	}
	bytes := p.Bytes()
	const ttlAt, hopLimitAt = ethernetHeader + 8, ethernetHeader + 7
	if f.Source.Is4() { // the builder takes a TTL of 0 for its default
		bytes[ttlAt] = f.TTL
	} else {
		bytes[hopLimitAt] = f.TTL
	}
	return bytes
}

// ownAddress returns the address that a source would most likely send to: one
// of an attached interface or, as for a bond's members, of any other.
func ownAddress(source netip.Addr, attached []control.Interface) netip.Addr {
	var candidates []net.Addr
	for _, i := range attached {
		own, _ := (&net.Interface{Index: i.Index}).Addrs() // one that is gone has none
		candidates = append(candidates, own...)
	}
	others, _ := net.InterfaceAddrs()
	for _, candidate := range append(candidates, others...) {
		prefix, _ := netip.ParsePrefix(candidate.String())
		addr := prefix.Addr()
		if addr.BitLen() == source.BitLen() && !addr.IsLoopback() && addr.IsLinkLocalUnicast() == source.IsLinkLocalUnicast() {
			return addr
		}
	}
	if source.Is4() {
		return netip.IPv4Unspecified()
	}
	return netip.IPv6Unspecified()
}
