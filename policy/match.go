package policy

import (
	"net/netip"
	"time"

	"github.com/xdplimit/xdplimit/internal/base/dns"
)

// Flow is what rules see of a packet.
type Flow struct {
	Source, Destination netip.Addr
	Protocol            int
	Length              uint16 // of the IP packet, header included
	TTL                 uint8
	Fragment            bool // any fragment, the first too

	// Headless says that the rest is missing, as in a later fragment without its first.
	Headless         bool
	SourcePort, Port uint16
	TCPFlags         uint8
	ICMPType         uint8
	Payload          []byte // after the TCP or UDP header; the first PayloadReach bytes will do, or a query up to its question's end
}

// IsAttempt reports whether the packet tries to open a TCP connection.
func (f *Flow) IsAttempt() bool {
	flags, ok := f.Value(FieldTCPFlags)
	return ok && isAttempt(int(flags))
}

// Question returns what the packet asks, if it is a sound DNS query. Away from the DNS
// port it takes a name to say so, since a few zeros and ones make a query for the root.
func (f *Flow) Question() (q dns.Question, sound bool) {
	if f.Protocol == UDP {
		q, sound = dns.Parse(f.Payload)
	}
	return q, sound && (f.Port == dns.Port || q.Name != "")
}

// Value returns a field of the packet, if it has that field.
func (f *Flow) Value(field Field) (value uint16, ok bool) {
	is := func(a, b int) bool { return !f.Headless && (f.Protocol == a || f.Protocol == b) }
	switch field {
	case FieldProtocol:
		return uint16(f.Protocol), true
	case FieldPort:
		return f.Port, is(TCP, UDP)
	case FieldSourcePort:
		return f.SourcePort, is(TCP, UDP)
	case FieldTCPFlags:
		return uint16(int(f.TCPFlags) & field.Highest()), is(TCP, TCP)
	case FieldLength:
		return f.Length, true
	case FieldTTL:
		return uint16(f.TTL), true
	case FieldICMPType:
		if f.Protocol == ICMPv6 {
			value = ICMPv6Types
		}
		return value + uint16(f.ICMPType), is(ICMP, ICMPv6)
	case FieldFragment:
		if f.Fragment {
			value = 1
		}
		return value, true
	case FieldDNSType:
		t, sound := dns.TypeOf(f.Payload)
		return uint16(t), sound && is(UDP, UDP)
	default:
		return 0, false
	}
}

// Match returns the first rule that matches a flow and has not ended, or nil.
func (p *Policy) Match(flow Flow) (*Rule, error) {
	now := time.Now()
	for i := range p.Rules {
		switch ok, err := p.Rules[i].Matches(flow); {
		case err != nil:
			return nil, err
		case ok && !p.Rules[i].HasEnded(now):
			return &p.Rules[i], nil
		}
	}
	return nil, nil
}

// Matches reports whether a flow meets every condition. Only a list that cannot
// be fetched makes it fail. For many flows, Matcher is faster.
func (c *Conditions) Matches(flow Flow) (bool, error) { return c.Matcher().Matches(&flow) }

// Matcher is conditions made ready to be compared with many packets.
type Matcher struct {
	sets     [FieldCount][]PortRange
	payload  *Payload
	names    *nameSet
	from, to List
}

// Matcher prepares the conditions as they are now.
func (c *Conditions) Matcher() *Matcher {
	return &Matcher{sets: c.acceptedSets(), payload: c.Payload, names: c.DNSNames.set(), from: c.From, to: c.To}
}

// Matches is Conditions.Matches.
func (m *Matcher) Matches(flow *Flow) (bool, error) {
	for field, set := range m.sets {
		if value, ok := flow.Value(Field(field)); set != nil && (!ok || !HasPort(set, value)) {
			return false, nil
		}
	}
	if m.payload != nil && (flow.Headless || !m.payload.matches(flow.Payload)) {
		return false, nil
	}
	if ok, err := m.names.matches(flow.Payload); !ok {
		return false, err
	}
	if ok, err := m.from.matches(flow.Source); !ok {
		return false, err
	}
	return m.to.matches(flow.Destination)
}

// Covers reports whether m matches every packet that inner does, leaving addresses aside.
func (m *Matcher) Covers(inner *Matcher) bool {
	for field, set := range m.sets {
		if !coversPorts(set, inner.sets[field]) {
			return false
		}
	}
	return m.payload.covers(inner.payload) && m.names.covers(inner.names)
}

// Overlaps reports whether some packet may match both, leaving addresses, payloads and DNS names aside.
func (m *Matcher) Overlaps(other *Matcher) bool {
	for field, set := range m.sets {
		if set != nil && other.sets[field] != nil && len(intersect(set, other.sets[field])) == 0 {
			return false
		}
	}
	return true
}

func (l List) matches(addr netip.Addr) (bool, error) {
	if len(l) == 0 {
		return true, nil
	}
	entry, err := l.Find(addr)
	return entry != nil, err
}
