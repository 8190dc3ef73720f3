// Package policy holds a policy as plain data: it parses, validates, edits and
// prints one, and knows nothing of the kernel.
//
// The JSON form of Policy is a stored format, in pinned state and in Redis, so
// its field names and meanings never change.
package policy

import (
	"strings"
	"time"
)

// The stated limits of a policy.
const (
	MaxRules         = 256
	MaxLimitsPerRule = 6 // also of capacity
	MaxListEntries   = 4_000_000
	MaxBurst         = 1 << 40 // also of what a window admits
	MaxSources       = 16 << 20
	MaxBanAfter      = 1 << 30
)

// DefaultRule names the rule that the limit flags describe.
const DefaultRule = "default"

// Policy says what happens to every packet.
type Policy struct {
	Mode       Mode        `json:"mode"`
	AdminPorts []PortRange `json:"admin_ports"`
	Allow      List        `json:"allow,omitempty"`
	Deny       List        `json:"deny,omitempty"`
	Capacity   []Limit     `json:"capacity,omitempty"`
	Rules      []Rule      `json:"rules,omitempty"`
}

// New returns the policy of an empty file: it limits nothing.
func New() *Policy {
	return &Policy{Mode: Enforce, AdminPorts: []PortRange{{First: 22, Last: 22}}}
}

// Rule picks out some traffic and says how it is limited. An empty condition
// matches everything.
type Rule struct {
	Name        string      `json:"name"`
	Mode        Mode        `json:"mode,omitempty"` // empty follows the policy
	Protocols   []int       `json:"protocols,omitempty"`
	Ports       []PortRange `json:"ports,omitempty"`
	SourcePorts []PortRange `json:"source_ports,omitempty"`
	From        List        `json:"from,omitempty"`
	To          List        `json:"to,omitempty"`
	SYN         bool        `json:"syn,omitempty"`
	Priority    Priority    `json:"priority"`
	Drop        bool        `json:"drop,omitempty"`
	Limits      []Limit     `json:"limits,omitempty"`
	Ban         *Ban        `json:"ban,omitempty"`
}

// IP protocol numbers that a rule can name by word.
const (
	ICMP   = 1
	TCP    = 6
	UDP    = 17
	ICMPv6 = 58
)

// MatchedProtocols returns the protocols that the rule matches, or nil for all.
func (r *Rule) MatchedProtocols() []int {
	switch {
	case len(r.Protocols) > 0:
		return r.Protocols
	case r.SYN:
		return []int{TCP}
	case len(r.Ports) > 0 || len(r.SourcePorts) > 0:
		return []int{TCP, UDP}
	}
	return nil
}

// Rule returns the rule of that name in any letter case, or nil.
func (p *Policy) Rule(name string) *Rule {
	for i := range p.Rules {
		if strings.EqualFold(p.Rules[i].Name, name) {
			return &p.Rules[i]
		}
	}
	return nil
}

// ModeOf returns the mode that a rule runs in.
func (p *Policy) ModeOf(r *Rule) Mode {
	if r.Mode != "" {
		return r.Mode
	}
	return p.Mode
}

// PortRange is the ports from First to Last, inclusive.
type PortRange struct {
	First uint16 `json:"first"`
	Last  uint16 `json:"last"`
}

// Ban bans a source from a rule For a time, After so many drops Within a time.
type Ban struct {
	After  uint32        `json:"after"`
	Within time.Duration `json:"within"`
	For    time.Duration `json:"for"`
}

// Mode says whether drops are carried out or only counted.
type Mode string

// The modes.
const (
	Enforce Mode = "enforce"
	Observe Mode = "observe"
)

// Priority orders traffic in a bucket that it shares.
type Priority string

// The priorities.
const (
	Low    Priority = "low"
	Normal Priority = "normal"
	High   Priority = "high"
)

// Level orders priorities: 0 for low, 1 for normal and 2 for high.
func (p Priority) Level() int {
	switch p {
	case Low:
		return 0
	case High:
		return 2
	default:
		return 1
	}
}

// ShedBy reports whether shedding at a priority switches this one off. The
// empty priority sheds nothing.
func (p Priority) ShedBy(shed Priority) bool {
	return shed != "" && p.Level() <= shed.Level()
}
