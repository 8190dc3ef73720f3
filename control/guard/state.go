package guard

import (
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/xdplimit/xdplimit/policy"
)

// State is all that decides whether a packet can pass.
type State struct {
	Policy     *policy.Policy
	Shed       policy.Priority    // empty when nothing is shed
	FoundPorts []policy.PortRange // admin ports, if the policy leaves them to be found

	// Banned, if set, reports a ban made by hand. Such a ban starts to drop
	// packets when observe mode ends, or its source leaves the allow list.
	Banned func(netip.Addr) bool
}

// Typing needs at least so much traffic in a second, and a login so much in a minute.
const (
	typingPackets = 2
	typingBytes   = 1000
	loginPackets  = 1
	loginBytes    = 100
)

// cut is something that drops a stream's packets, or may.
type cut struct {
	id    string // the same for as long as it does the same harm
	what  string
	mend  string // a way beside the allow list, if there is one
	total bool   // it drops every packet, and has no end

	uncertain bool // its rule matches only some packets like the stream's
}

// step is a rule that may match a stream, if its lists hold the stream's addresses.
type step struct {
	from, to policy.List
	final    bool // it takes all of the stream, for good
	cut      *cut
}

// cuts returns all that may drop a stream's packets. It follows the program's order of decisions.
func (s State) cuts(t stream) (found []cut, err error) {
	if s.Policy == nil {
		return nil, nil
	}
	if allowed, err := s.Policy.Allow.Find(t.Peer.Addr()); allowed != nil || err != nil {
		return nil, err
	}
	if s.Policy.Mode != policy.Observe {
		if found, err = s.blocks(t.Peer.Addr()); found != nil || err != nil {
			return found, err
		}
	}
	for _, step := range s.steps(t) {
		lists := policy.Conditions{From: step.from, To: step.to}
		matches, err := lists.Matches(policy.Flow{Source: t.Peer.Addr(), Destination: t.Local.Addr()})
		if err != nil {
			return nil, err
		}
		if matches && step.cut != nil {
			found = append(found, *step.cut)
		}
		if matches && step.final {
			break
		}
	}
	return found, nil
}

// blocks returns the deny entry or ban that drops all of a source's packets.
func (s State) blocks(source netip.Addr) ([]cut, error) {
	switch entry, err := s.Policy.Deny.Find(source); {
	case err != nil:
		return nil, err
	case entry != nil:
		return []cut{{id: "deny", what: "the deny entry " + entry.String(), total: true}}, nil
	case s.Banned != nil && s.Banned(source):
		return []cut{{id: "ban", what: "a ban that is in place", mend: fmt.Sprintf(`run "xdplimit unban %s"`, source)}}, nil
	}
	return nil, nil
}

// steps returns the rules that a stream may meet, up to the last that cuts it. It reads no list.
func (s State) steps(t stream) (steps []step) {
	if t.Kind == Redis || t.Kind == APIServer { // a reply, which meets no rule
		return nil
	}
	now, exact := time.Now(), true
	for _, rule := range append(slices.Clip(s.Policy.Rules), policy.Rule{Priority: policy.Normal}) {
		matcher := rule.Matcher()
		if rule.HasEnded(now) || !matcher.Overlaps(t.packets) || rule.Payload != nil && t.isLogin {
			continue
		}
		covers := matcher.Covers(t.packets)
		next := step{from: rule.From, to: rule.To, final: covers && rule.Until.IsZero(), cut: s.ruleCuts(t, &rule)}
		if next.cut != nil {
			next.cut.qualify(t, &rule, covers)
			next.cut.total = next.cut.total && next.final && exact
		}
		steps, exact = append(steps, next), exact && next.final
	}
	for len(steps) > 0 && steps[len(steps)-1].cut == nil {
		steps = steps[:len(steps)-1]
	}
	return steps
}

// qualify ties a cut to the conditions and the end of its rule.
func (c *cut) qualify(t stream, rule *policy.Rule, covers bool) {
	if !covers && t.Kind == SSH {
		headers := rule.Conditions
		headers.From, headers.To = nil, nil
		c.id += " " + headers.Describe()
		c.uncertain, c.mend = true, "narrow it to the protocol and ports of a service"
	}
	c.id += " " + rule.Until.UTC().String()
}

// ruleCuts returns what drops the packets that match a rule, or nil. A rule
// with no name stands for traffic that matches none.
func (s State) ruleCuts(t stream, rule *policy.Rule) *cut {
	name := fmt.Sprintf("rule %q", rule.Name)
	if rule.Name == "" {
		name = "traffic that matches no rule"
	}
	// Shedding and capacity follow the host's mode, whatever the rule's own is.
	enforced, hostEnforced := s.Policy.ModeOf(rule) != policy.Observe, s.Policy.Mode != policy.Observe
	switch {
	// A gateway's work goes on under a catch-all drop, which is how a closed host is written.
	case enforced && rule.Drop && (t.Kind == SSH || len(rule.From) > 0):
		return &cut{id: "drop", what: name + ", which drops,", mend: "match it with an earlier rule", total: true}
	case t.Kind != SSH:
		return nil
	case hostEnforced && rule.Priority.ShedBy(s.Shed) && !s.isAdminPort(t.Local.Port()):
		return &cut{id: "shed", what: "shedding " + name, mend: fmt.Sprintf("add %d to admin_ports", t.Local.Port()), total: true}
	}
	if rate := t.tooSlow(rule.Limits); enforced && rate != nil {
		return &cut{id: "limit", what: fmt.Sprintf("the limit of %s in %s, too low to %s,", rate, name, t.purpose()), mend: "raise it"}
	}
	if rate := t.tooSlow(s.Policy.Capacity); hostEnforced && rate != nil {
		return &cut{id: "limit", what: fmt.Sprintf("the capacity of %s, too low to %s,", rate, t.purpose()), mend: "raise it"}
	}
	return nil
}

func (s State) isAdminPort(port uint16) bool {
	return policy.HasPort(s.Policy.AdminPorts, port) || s.Policy.FindsAdminPorts() && policy.HasPort(s.FoundPorts, port)
}

// outline reduces a state to its lists and steps, in the form of a policy so that
// two can be compared. States with equal outlines give the stream the same fate.
func (s State) outline(t stream) *policy.Policy {
	if s.Policy == nil {
		return nil
	}
	outline := &policy.Policy{Mode: s.Policy.Mode, Allow: s.Policy.Allow, Deny: s.Policy.Deny}
	for _, step := range s.steps(t) {
		rule := policy.Rule{Conditions: policy.Conditions{From: step.from, To: step.to}, Drop: step.final}
		if step.cut != nil {
			rule.Name = step.cut.id
		}
		outline.Rules = append(outline.Rules, rule)
	}
	return outline
}
