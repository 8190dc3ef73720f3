// Package policy holds a policy as plain data: it parses, validates, edits and
// prints one, and knows nothing of the kernel. Start with [Load], [Parse] or [New].
//
// The JSON form of Policy is a stored format, in pinned state and in Redis, so
// its field names and meanings never change.
package policy

import (
	"slices"
	"strings"
	"time"

	"github.com/xdplimit/xdplimit/policy/lists"
)

// The stated limits of a policy.
const (
	MaxRules         = 256
	MaxLimitsPerRule = 6 // also of capacity
	maxListEntries   = lists.MaxEntries
	maxBurst         = 1 << 40 // also of what a window admits
	maxSources       = 16 << 20
	maxConnections   = 1024
	maxBanAfter      = 1 << 30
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

	// OnlyPort22 tells "admin_ports: [22]" from automatic admin ports, which are stored as that list.
	OnlyPort22    bool `json:"only_port_22,omitempty"`
	AutoCapacity  bool `json:"auto_capacity,omitempty"` // the agent finds a capacity, beside those in Capacity
	SignaturesOff bool `json:"signatures_off,omitempty"`
}

// New returns the policy of an empty file: it limits nothing.
func New() *Policy {
	return &Policy{Mode: Enforce, AdminPorts: []PortRange{{First: 22, Last: 22}}}
}

// FindsAdminPorts reports whether the admin ports are automatic: AdminPorts,
// and those that SSH uses on the host.
func (p *Policy) FindsAdminPorts() bool {
	return !p.OnlyPort22 && slices.Equal(p.AdminPorts, New().AdminPorts)
}

// Rule picks out some traffic and says how it is limited.
type Rule struct {
	Name string `json:"name"`
	Mode Mode   `json:"mode,omitempty"` // empty follows the policy
	Conditions
	Priority    Priority  `json:"priority"`
	Drop        bool      `json:"drop,omitempty"`
	Truncate    bool      `json:"truncate,omitempty"` // a DNS query that a shared bucket refuses is told to use TCP
	Limits      []Limit   `json:"limits,omitempty"`
	Connections int       `json:"connections,omitempty"` // the most that one source may hold open
	Ban         *Ban      `json:"ban,omitempty"`
	Until       time.Time `json:"until,omitzero"` // from then on it matches nothing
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

// PortRange is the ports, or other numbers, from First to Last, inclusive.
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
