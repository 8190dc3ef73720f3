package lifeline

import (
	"fmt"
	"net/netip"

	"github.com/xdplimit/xdplimit/policy"
)

// State is all that decides whether a packet can pass.
type State struct {
	Policy *policy.Policy
	Shed   policy.Priority // empty when nothing is shed

	// Banned, if set, reports a ban made by hand. Such a ban comes to bite when
	// observe mode ends, or its source leaves the allow list.
	Banned func(netip.Addr) bool
}

// The least that one can type through, a second.
const (
	typingPackets = 2
	typingBytes   = 1000
)

// cut says what drops a flow and, if there is a way beside the allow list, how to mend that.
type cut struct{ what, mend string }

// cuts returns what drops a flow, or nil. It follows the program's order of decisions.
func (s State) cuts(kind Kind, flow policy.Flow) (*cut, error) {
	if s.Policy == nil {
		return nil, nil
	}
	if allowed, err := s.Policy.Allow.Find(flow.Source); allowed != nil || err != nil {
		return nil, err
	}
	if s.Policy.Mode != policy.Observe {
		if cause, err := s.blocks(kind, flow.Source); cause != nil || err != nil {
			return cause, err
		}
	}
	if kind == Redis { // a reply, which meets no rule
		return nil, nil
	}
	rule, err := s.Policy.Match(flow)
	if err != nil {
		return nil, err
	}
	return s.ruleCuts(kind, flow, rule), nil
}

// blocks returns the deny entry or ban that drops all of a source's packets.
func (s State) blocks(kind Kind, source netip.Addr) (*cut, error) {
	switch entry, err := s.Policy.Deny.Find(source); {
	case err != nil:
		return nil, err
	case entry != nil:
		return &cut{what: "the deny entry " + entry.String()}, nil
	case kind != Redis && s.Banned != nil && s.Banned(source):
		return &cut{what: "a ban that is in place", mend: fmt.Sprintf(`run "xdplimit unban %s"`, source)}, nil
	}
	return nil, nil
}

// ruleCuts returns what drops a flow that matches a rule or, for nil, none.
func (s State) ruleCuts(kind Kind, flow policy.Flow, rule *policy.Rule) *cut {
	name := "traffic that matches no rule"
	if rule == nil {
		rule = &policy.Rule{Priority: policy.Normal}
	} else {
		name = fmt.Sprintf("rule %q", rule.Name)
	}
	// Shedding and capacity follow the host's mode, whatever the rule's own is.
	enforced, hostEnforced := s.Policy.ModeOf(rule) != policy.Observe, s.Policy.Mode != policy.Observe
	switch {
	// A gateway's work goes on under a catch-all drop, which is how a closed host is written.
	case enforced && rule.Drop && (kind == SSH || len(rule.From) > 0):
		return &cut{what: name + ", which drops,", mend: "match it with an earlier rule"}
	case kind != SSH:
		return nil
	case hostEnforced && rule.Priority.ShedBy(s.Shed) && !policy.HasPort(s.Policy.AdminPorts, flow.Port):
		return &cut{what: "shedding " + name, mend: fmt.Sprintf("add %d to admin_ports", flow.Port)}
	case flow.IsAttempt(): // a few logins a minute are plenty
		return nil
	}
	if rate := tooSlow(rule.Limits); enforced && rate != nil {
		return &cut{what: fmt.Sprintf("the limit of %s in %s, too low to type through,", rate, name), mend: "raise it"}
	}
	if rate := tooSlow(s.Policy.Capacity); hostEnforced && rate != nil {
		return &cut{what: fmt.Sprintf("the capacity of %s, too low to type through,", rate), mend: "raise it"}
	}
	return nil
}

func tooSlow(limits []policy.Limit) *policy.Rate {
	least := map[policy.Unit]float64{policy.Packets: typingPackets, policy.Bytes: typingBytes}
	for _, limit := range limits {
		if limit.Rate.PerSecond() < least[limit.Rate.Unit] {
			return &limit.Rate
		}
	}
	return nil
}
