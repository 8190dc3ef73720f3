package policy

import (
	"net/netip"
	"slices"
)

// Flow is what rules see of a packet.
type Flow struct {
	Source, Destination netip.Addr
	Protocol            int
	SourcePort, Port    uint16
	SYN                 bool // a connection attempt
}

// Match returns the first rule that matches a flow, or nil.
func (p *Policy) Match(flow Flow) (*Rule, error) {
	for i := range p.Rules {
		switch ok, err := p.Rules[i].Matches(flow); {
		case err != nil:
			return nil, err
		case ok:
			return &p.Rules[i], nil
		}
	}
	return nil, nil
}

// Matches reports whether a flow meets every condition of the rule.
func (r *Rule) Matches(flow Flow) (bool, error) {
	protocols := r.MatchedProtocols()
	if protocols != nil && !slices.Contains(protocols, flow.Protocol) ||
		len(r.Ports) > 0 && !HasPort(r.Ports, flow.Port) ||
		len(r.SourcePorts) > 0 && !HasPort(r.SourcePorts, flow.SourcePort) ||
		r.SYN && !flow.SYN {
		return false, nil
	}
	if ok, err := r.From.matches(flow.Source); !ok {
		return false, err
	}
	return r.To.matches(flow.Destination)
}

// MatchesEverything reports whether the rule has no condition.
func (r *Rule) MatchesEverything() bool {
	return r.MatchedProtocols() == nil && len(r.From) == 0 && len(r.To) == 0
}

func (l List) matches(addr netip.Addr) (bool, error) {
	if len(l) == 0 {
		return true, nil
	}
	entry, err := l.Find(addr)
	return entry != nil, err
}
