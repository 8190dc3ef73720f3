package why

import (
	"cmp"
	"net"
	"net/netip"
	"slices"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/internal/frame"
	"github.com/xdplimit/xdplimit/policy"
)

// Question describes a packet. All but Source may be left out.
type Question struct {
	Source, Destination netip.Addr
	Protocols           []int // as policy.ParseProtocol gives them
	SourcePort, Port    *uint16
	SYN                 *bool // unless said, TCP with no SourcePort is a connection attempt
	Length              int
}

// Packet is the packet that the program was asked about.
type Packet struct {
	Source      netip.Addr `json:"source"`
	Destination netip.Addr `json:"destination"`
	Protocol    int        `json:"protocol"`
	SourcePort  uint16     `json:"source_port,omitempty"`
	Port        uint16     `json:"port,omitempty"`
	SYN         bool       `json:"syn,omitempty"`
	Length      int        `json:"length"`
}

const (
	defaultLength = 100
	// Ports that are left out are the first from these on that the policy does not name.
	firstSourcePort, firstPort = 50000, 10000
	echoRequest, echoRequestV6 = 8, 128
)

func hasPorts(protocol int) bool { return protocol == policy.TCP || protocol == policy.UDP }

// Check refuses a question about a packet that cannot exist.
func (q *Question) Check() error {
	ported := q.Port != nil || q.SourcePort != nil
	switch {
	case q.Destination.IsValid() && q.Destination.Is4() != q.Source.Is4():
		return policy.Invalidf("%s cannot send to %s: give two IPv4 or two IPv6 addresses", q.Source, q.Destination)
	case len(q.Protocols) == 0:
	case ported && !hasPorts(q.Protocols[0]):
		return policy.Invalidf("only tcp and udp have ports: leave out the port, or change --protocol")
	case q.SYN != nil && *q.SYN && q.Protocols[0] != policy.TCP:
		return policy.Invalidf("only tcp has syn: leave out --syn, or change --protocol")
	}
	return nil
}

// packet fills in what the question leaves out.
func (q *Question) packet(p *policy.Policy) Packet {
	packet := Packet{Source: q.Source, Destination: q.Destination, Protocol: q.protocol(p), Length: cmp.Or(q.Length, defaultLength)}
	if !hasPorts(packet.Protocol) {
		return packet
	}
	packet.SourcePort, packet.Port = orUnnamed(q.SourcePort, firstSourcePort, p), orUnnamed(q.Port, firstPort, p)
	if packet.Protocol == policy.TCP {
		packet.SYN = q.SYN == nil && q.SourcePort == nil || q.SYN != nil && *q.SYN
	}
	return packet
}

// protocol is, unless given, the one that the policy has in mind for the port.
func (q *Question) protocol(p *policy.Policy) int {
	switch {
	case slices.Contains(q.Protocols, policy.ICMPv6) && q.Source.Is6():
		return policy.ICMPv6
	case len(q.Protocols) > 0:
		return q.Protocols[0]
	case q.SYN != nil:
		return policy.TCP
	}
	for _, rule := range p.Rules {
		if names(rule.Ports, q.Port) || names(rule.SourcePorts, q.SourcePort) {
			return rule.MatchedProtocols()[0]
		}
	}
	if names(p.AdminPorts, q.Port) {
		return policy.TCP
	}
	return policy.UDP
}

func names(ranges []policy.PortRange, port *uint16) bool {
	return port != nil && policy.HasPort(ranges, *port)
}

func orUnnamed(given *uint16, first uint16, p *policy.Policy) uint16 {
	if given != nil {
		return *given
	}
	for port := first; port != 0; port++ {
		named := slices.ContainsFunc(p.Rules, func(r policy.Rule) bool {
			return policy.HasPort(r.Ports, port) || policy.HasPort(r.SourcePorts, port)
		})
		if !named && !policy.HasPort(p.AdminPorts, port) {
			return port
		}
	}
	return first
}

// aimedAt narrows the question to a rule's first protocol and ports, where it
// leaves them open. It reports false if the question rules that out.
func (q Question) aimedAt(rule *policy.Rule) (Question, bool) {
	if protocols := rule.MatchedProtocols(); len(q.Protocols) == 0 {
		q.Protocols = protocols
	}
	if len(rule.Ports) > 0 {
		q.Port = &rule.Ports[0].First
	}
	if len(rule.SourcePorts) > 0 && q.SourcePort == nil {
		q.SourcePort = &rule.SourcePorts[0].First
	}
	return q, q.Check() == nil
}

func (p *Packet) frame() []byte {
	f := frame.Packet{
		Source: p.Source, Destination: p.Destination, Protocol: uint8(p.Protocol),
		SourcePort: p.SourcePort, Port: p.Port, Flags: frame.ACK, Type: echoRequest, Length: p.Length,
	}
	if p.SYN {
		f.Flags = frame.SYN
	}
	if p.Source.Is6() {
		f.Type = echoRequestV6
	}
	return f.Bytes()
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
