// Package traffic says who is sending what: the heaviest sources, subnets and
// ports, and how fast the sources of each rule send. Its memory is fixed,
// however many sources are forged.
package traffic

import (
	"net/netip"
	"time"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/maps"
)

// NoRule stands for the rule of traffic that matched none. No rule can have this name.
const NoRule = "(no rule)"

// RuleOf returns the rule that a packet counts under: its own, NoRule, or ""
// if it was settled ahead of the rules.
func RuleOf(rule string, reason control.Reason) string {
	if rule == "" && (reason == maps.Within || reason == maps.Capacity || reason == maps.Shed) {
		return NoRule
	}
	return rule
}

// Packet is a packet that was seen, and that may stand for others that were not.
type Packet struct {
	Time     time.Time
	Source   netip.Addr // invalid if it is not IP
	Protocol int
	Port     uint16 // the destination; 0 if it has none
	Rule     string
	Length   int
	Dropped  bool   // or would have been, but for observe mode
	Weight   uint64 // how many packets it stands for, itself included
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
