package why

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/xdplimit/xdplimit/control/sockets"
	"github.com/xdplimit/xdplimit/internal/base/dns"
	"github.com/xdplimit/xdplimit/policy"
)

// Question describes a packet. All but Source may be left out.
type Question struct {
	Source, Destination netip.Addr
	Given               policy.Conditions // one value of each, and no addresses
	LaterFragment       bool              // a fragment other than the first, which has no ports

	listening []sockets.Socket
}

const (
	defaultLength, defaultTTL = 100, 64
	// Ports that are left out are the first from these on that the policy does not name.
	firstSourcePort, firstPort = 50000, 10000
	echoRequest, echoRequestV6 = 8, 128
)

// Check refuses a question about a packet that cannot exist.
func (q *Question) Check() error {
	if q.Destination.IsValid() && q.Destination.Is4() != q.Source.Is4() {
		return policy.Invalidf("%s cannot send to %s: give two IPv4 or two IPv6 addresses", q.Source, q.Destination)
	}
	if err := q.Given.Validate(); err != nil {
		return err
	}
	g := &q.Given
	for flag, ranges := range map[string][]policy.PortRange{"port": g.Ports, "source-port": g.SourcePorts, "length": g.Length, "ttl": g.TTL} {
		if len(ranges) > 1 || len(ranges) == 1 && ranges[0].First != ranges[0].Last {
			return policy.Invalidf("--%s has several values, and a packet has one: give one number", flag)
		}
	}
	if g.DNSNames.Count() > 1 || len(g.DNSTypes) > 1 || g.AsksAboutQueries() && g.Payload != nil {
		return policy.Invalidf("a query has one name and one type, which make its payload: give one of each at most, and no --payload")
	}
	headless := policy.Conditions{Protocols: g.Protocols, Length: g.Length, TTL: g.TTL, Fragment: new(true)}
	if q.LaterFragment && (!g.Matcher().Overlaps(headless.Matcher()) || len(g.Ports)+len(g.SourcePorts)+len(g.TCPFlags)+len(g.ICMPTypes) > 0 ||
		g.SYN != nil || g.Payload != nil || g.AsksAboutQueries()) {
		return policy.Invalidf("a later fragment has only a protocol, a length and a TTL: leave out the other flags")
	}
	return nil
}

// checkPacket refuses a question whose answer would be about another packet.
func (q *Question) checkPacket(p Packet) error {
	if len(q.Given.Length) > 0 && p.Length != int(q.Given.Length[0].First) {
		return policy.Invalidf("--length %s is too short for this packet: give at least %d", q.Given.Length[0], p.Length)
	}
	if types, given := q.Given.Accepts(policy.FieldICMPType); given && !policy.HasPort(types, icmpValue(p)) {
		return policy.Invalidf("the ICMP of %s has no such type: give an address of the other family", q.Source)
	}
	return nil
}

func icmpValue(p Packet) uint16 {
	value, _ := (&policy.Flow{Protocol: p.Protocol, ICMPType: *p.ICMPType}).Value(policy.FieldICMPType)
	return value
}

// packet fills in what the question leaves out: so that it meets the aim, where
// the question lets it, and else with ordinary values.
func (q *Question) packet(p *policy.Policy, adminPorts []policy.PortRange, aim *policy.Conditions) Packet {
	pick := func(field policy.Field, ordinary ...uint16) uint16 {
		ranges, constrained := q.Given.Accepts(field)
		if !constrained {
			ranges, constrained = aim.Accepts(field)
		}
		if i := slices.IndexFunc(ordinary, func(v uint16) bool { return !constrained || policy.HasPort(ranges, v) }); i >= 0 {
			return ordinary[i]
		}
		return ranges[0].First
	}
	icmp, types := uint16(policy.ICMP), span(echoRequest, 0)
	if q.Source.Is6() {
		icmp, types = policy.ICMPv6, span(policy.ICMPv6Types+echoRequestV6, policy.ICMPv6Types)
	}
	flags := []uint16{policy.FlagSYN, policy.FlagACK}
	if len(q.Given.SourcePorts) > 0 || q.Given.Payload != nil { // these belong to an open connection
		slices.Reverse(flags)
	}
	isQuery, ports := q.Given.AsksAboutQueries() || aim.AsksAboutQueries() && q.Given.Payload == nil, []uint16{unnamed(firstPort, p, adminPorts)}
	if isQuery {
		ports[0] = dns.Port
	}
	f := policy.Flow{
		Source: q.Source, Destination: q.Destination, Headless: q.LaterFragment,
		Protocol:   int(pick(policy.FieldProtocol, q.likelyProtocol(p, adminPorts), policy.UDP, policy.TCP, icmp)),
		SourcePort: pick(policy.FieldSourcePort, unnamed(firstSourcePort, p, adminPorts)),
		Port:       pick(policy.FieldPort, ports...),
		TCPFlags:   uint8(pick(policy.FieldTCPFlags, flags...)),
		Length:     pick(policy.FieldLength, defaultLength),
		TTL:        uint8(pick(policy.FieldTTL, defaultTTL)),
		ICMPType:   uint8(pick(policy.FieldICMPType, types...)),
		Fragment:   q.LaterFragment || pick(policy.FieldFragment, 0) == 1,
	}
	if payload := cmp.Or(q.Given.Payload, aim.Payload); payload != nil && hasPorts(f.Protocol) && !f.Headless {
		f.Payload = append(make([]byte, payload.Offset), payload.Value...)
	}
	if isQuery && f.Protocol == policy.UDP && !f.Headless {
		f.Payload = dns.Question{Name: q.name(aim), Type: dns.Type(pick(policy.FieldDNSType, uint16(dns.A)))}.Query(0)
	}
	return newPacket(f)
}

// name returns the question's DNS name, or else one of the aim's, or one that no zone has.
func (q *Question) name(aim *policy.Conditions) dns.Name {
	for _, given := range []policy.Names{q.Given.DNSNames, aim.DNSNames} {
		if names, _ := given.All(); len(names) > 0 {
			return names[0]
		}
	}
	return "\x07example"
}

// span returns the usual ICMP type of a family, and then all of its types.
func span(usual, first uint16) []uint16 {
	types := []uint16{usual}
	for t := range uint16(policy.ICMPv6Types) {
		types = append(types, first+t)
	}
	return types
}

// likelyProtocol picks, of those that the policy has in mind, one that the host serves at the question's port.
func (q *Question) likelyProtocol(p *policy.Policy, adminPorts []policy.PortRange) uint16 {
	protocols := q.protocolsInMind(p, adminPorts)
	served := slices.IndexFunc(protocols, func(protocol int) bool {
		return slices.ContainsFunc(q.listening, func(s sockets.Socket) bool {
			return s.Protocol == protocol && policy.HasPort(q.Given.Ports, s.Local.Port())
		})
	})
	return uint16(protocols[max(served, 0)])
}

func (q *Question) protocolsInMind(p *policy.Policy, adminPorts []policy.PortRange) []int {
	names := func(ranges, given []policy.PortRange) bool {
		return len(given) > 0 && policy.HasPort(ranges, given[0].First)
	}
	for _, rule := range p.Rules {
		if names(rule.Ports, q.Given.Ports) || names(rule.SourcePorts, q.Given.SourcePorts) {
			return rule.MatchedProtocols()
		}
	}
	if names(adminPorts, q.Given.Ports) {
		return []int{policy.TCP}
	}
	return []int{policy.UDP, policy.TCP}
}

func unnamed(first uint16, p *policy.Policy, adminPorts []policy.PortRange) uint16 {
	for port := first; port != 0; port++ {
		named := slices.ContainsFunc(p.Rules, func(r policy.Rule) bool {
			return policy.HasPort(r.Ports, port) || policy.HasPort(r.SourcePorts, port)
		})
		if !named && !policy.HasPort(adminPorts, port) {
			return port
		}
	}
	return first
}
