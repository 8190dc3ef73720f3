// Package traffic says who is sending what: the heaviest sources, subnets and
// ports, and how fast the sources of each rule send. Its memory is fixed,
// however many sources are forged.
package traffic

import (
	"net/netip"
	"time"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/internal/base/dns"
	"github.com/xdplimit/xdplimit/maps"
)

// NoRule stands for the rule of traffic that matched none. No rule can have this name.
const NoRule = "(no rule)"

// ruleOf returns the rule that a packet counts under: its own, NoRule, or ""
// if it was settled ahead of the rules.
func ruleOf(rule string, reason control.Reason) string {
	if rule == "" && (reason == maps.Within || reason == maps.Capacity || reason.IsAnswer() || reason == maps.Shed || reason == maps.Fragment) {
		return NoRule
	}
	return rule
}

// Packet is a packet that was seen, and that may stand for others that were not.
type Packet struct {
	Time             time.Time
	Source           netip.Addr // invalid if it is not IP
	Destination      netip.Addr
	Protocol         int
	SourcePort, Port uint16        // 0 if it has none
	Question         *dns.Question // nil if it is no DNS query
	Rule             string
	Length           int
	Dropped          bool   // or would have been, but for observe mode
	Weight           uint64 // how many packets it stands for, itself included
}

// PacketOf returns what is counted of a sample.
func PacketOf(s *control.Sample) Packet {
	p := Packet{
		Time: s.Time, Source: s.Source, Destination: s.Destination, Protocol: s.Protocol, SourcePort: s.SourcePort, Port: s.Port,
		Rule: ruleOf(s.Rule, s.Reason), Length: s.Length, Dropped: s.Drop || s.Observed, Weight: uint64(s.Weight),
	}
	if q, sound := s.Question(); sound {
		p.Question = new(q)
	}
	return p
}

func (p *Packet) load() load {
	l := load{packets: p.Weight, bytes: p.Weight * uint64(p.Length), credit: p.Weight}
	// A packet picked with a chance of 1/w adds w(w-1) to the variance of the sum.
	l.variance = float64(p.Weight) * float64(p.Weight-1)
	if p.Dropped {
		l.dropped = p.Weight
	}
	return l
}
