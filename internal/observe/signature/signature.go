// Package signature finds what the packets of a flood have in common that real
// clients' lack. find is a pure function of samples. A Tracker gathers those
// over time, alike for the agent, top and replay.
package signature

import (
	"net/netip"
	"slices"

	"go4.org/netipx"

	"github.com/xdplimit/xdplimit/policy"
)

// field is a policy.Field or, from firstByte on, a byte of the payload.
type field = policy.Field

const (
	firstByte = policy.FieldCount
	fields    = firstByte + policy.PayloadReach

	// missing is the value of a field that a packet lacks.
	missing = -1
)

// packet is a sample in a form that is quick to compare, and that holds on to no frame.
type packet struct {
	source, destination netip.Addr
	header              [firstByte]int32
	payload             [policy.PayloadReach]byte
	payloadBytes        int
}

func packetOf(flow *policy.Flow) *packet {
	p := &packet{source: flow.Source, destination: flow.Destination}
	for f := range firstByte {
		p.header[f] = missing
		if value, ok := flow.Value(f); ok {
			p.header[f] = int32(value)
		}
	}
	p.payloadBytes = copy(p.payload[:], flow.Payload)
	return p
}

func (p *packet) value(f field) int32 {
	switch {
	case f < firstByte:
		return p.header[f]
	case int(f-firstByte) < p.payloadBytes:
		return int32(p.payload[f-firstByte])
	}
	return missing
}

// term is a range of values of one field.
type term struct {
	field     field
	low, high int32
}

func exactly(f field, value int32) term { return term{f, value, value} }

func (t term) matches(p *packet) bool {
	value := p.value(t.field)
	return t.low <= value && value <= t.high
}

// signature matches the packets that meet all its terms. It has at most one for
// each field, and those on the payload lie within policy.MaxPayloadBytes.
type signature struct {
	terms []term
	to    netip.Addr // if valid
	// alternatives are all on one field of the header, whose term any of them can stand in for.
	alternatives []term
}

func (s signature) matches(p *packet) bool {
	for _, t := range s.terms {
		if !t.matches(p) && !s.hasAlternative(t.field, p) {
			return false
		}
	}
	return !s.to.IsValid() || s.to == p.destination
}

func (s signature) hasAlternative(f field, p *packet) bool {
	return slices.ContainsFunc(s.alternatives, func(t term) bool { return t.field == f && t.matches(p) })
}

// join makes s match what other does too, if they differ only in the value of one field of the header.
func (s *signature) join(other signature) bool {
	sameField := func(a, b term) bool { return a.field == b.field }
	if s.to != other.to || !slices.EqualFunc(s.terms, other.terms, sameField) {
		return false
	}
	differing := slices.DeleteFunc(slices.Clone(other.terms), func(t term) bool { return slices.Contains(s.terms, t) })
	if len(differing) != 1 {
		return false
	}
	t := differing[0]
	if t.field == policy.FieldProtocol || t.field >= firstByte || len(s.alternatives) > 0 && s.alternatives[0].field != t.field {
		return false
	}
	s.alternatives = append(s.alternatives, t)
	return true
}

// values returns what a term and its alternatives accept.
func (s signature) values(own term) (ranges []policy.PortRange) {
	for _, t := range append([]term{own}, s.alternatives...) {
		if t.field == own.field {
			ranges = append(ranges, policy.PortRange{First: uint16(t.low), Last: uint16(t.high)})
		}
	}
	return policy.MergePorts(ranges)
}

func (s signature) has(f field) bool {
	return slices.ContainsFunc(s.terms, func(t term) bool { return t.field == f })
}

func (s signature) conditions() (c policy.Conditions) {
	var value, mask [policy.PayloadReach]byte
	first, end := policy.PayloadReach, 0
	for _, t := range s.terms {
		if t.field < firstByte {
			c.Restrict(t.field, s.values(t))
			continue
		}
		at := int(t.field - firstByte)
		value[at], mask[at], first, end = byte(t.low), 0xff, min(first, at), max(end, at+1)
	}
	if end > 0 {
		c.Payload = policy.NewPayload(first, value[first:end], mask[first:end])
	}
	if s.to.IsValid() {
		c.To = policy.List{{Addresses: policy.NewAddresses([]netipx.IPRange{netipx.IPRangeFrom(s.to, s.to)})}}
	}
	return c
}

// packets is a set of samples that all stand for equally many packets.
type packets []*packet

func (all packets) where(matches func(*packet) bool) (some packets) {
	for _, p := range all {
		if matches(p) {
			some = append(some, p)
		}
	}
	return some
}

func (all packets) without(matches func(*packet) bool) packets {
	return all.where(func(p *packet) bool { return !matches(p) })
}

func (all packets) count(matches func(*packet) bool) (n int) {
	for _, p := range all {
		if matches(p) {
			n++
		}
	}
	return n
}

func (all packets) share(matches func(*packet) bool) float64 {
	return float64(all.count(matches)) / float64(max(len(all), 1))
}

func (all packets) sources() map[netip.Addr]bool {
	sources := make(map[netip.Addr]bool, len(all))
	for _, p := range all {
		sources[p.source] = true
	}
	return sources
}

// varies reports whether a field takes at least so many values.
func (all packets) varies(f field, least int) bool {
	var seen []int32
	for _, p := range all {
		if value := p.value(f); value != missing && !slices.Contains(seen, value) {
			if seen = append(seen, value); len(seen) >= least {
				return true
			}
		}
	}
	return false
}
