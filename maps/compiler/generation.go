// Package compiler turns a policy into what the program reads. Plan decides which
// tables a setting needs, and Compile writes its generation. Both work on plain
// data and memory that they are handed, and know nothing of the kernel.
package compiler

import (
	"net/netip"
	"slices"

	"github.com/xdplimit/xdplimit/bpf"
	"github.com/xdplimit/xdplimit/policy"
)

// Setting is what a generation is compiled from.
type Setting struct {
	Policy *policy.Policy  `json:"policy"`
	Shed   policy.Priority `json:"shed,omitempty"`
	Origin Origin          `json:"origin"`
	Host   Host            `json:"host,omitzero"`
	Lapsed bool            `json:"lapsed,omitempty"` // it only observes, because no agent came back
}

// Host is what was found out about the host when a setting was committed.
type Host struct {
	AdminPorts    []policy.PortRange `json:"admin_ports,omitempty"`    // those that SSH uses
	Subnets       []netip.Prefix     `json:"subnets,omitempty"`        // on its links
	OutgoingPorts []policy.PortRange `json:"outgoing_ports,omitempty"` // those that its kernel gives to clients
	Tunnels       []Tunnel           `json:"tunnels,omitempty"`        // those that are filtered
}

// Tunnel says how a tunnel's outer packets arrive.
type Tunnel struct {
	Peer     netip.Addr `json:"peer"`
	Protocol uint8      `json:"protocol"`
	Port     uint16     `json:"port,omitempty"`
}

// Equal reports whether nothing has changed.
func (h Host) Equal(other Host) bool {
	return slices.Equal(h.AdminPorts, other.AdminPorts) && slices.Equal(h.Subnets, other.Subnets) &&
		slices.Equal(h.OutgoingPorts, other.OutgoingPorts) && slices.Equal(h.Tunnels, other.Tunnels)
}

// AdminPorts returns the admin ports in force.
func (s *Setting) AdminPorts() []policy.PortRange {
	if s.Policy.FindsAdminPorts() {
		return policy.MergePorts(slices.Concat(s.Policy.AdminPorts, s.Host.AdminPorts))
	}
	return s.Policy.AdminPorts
}

// Machine is what tables and generations depend on beside their setting.
type Machine struct {
	CPUs       int
	Tickets    uint32 // how many packets may wait at once, a power of two
	UnixOffset uint64 // what to add to the program's time for Unix time
	// Simulated says that the same packets must always get the same verdicts.
	Simulated bool
}

// Generation is a setting with the tables and clocks that carry it out.
type Generation struct {
	Setting
	Tables map[string]Table `json:"tables"` // by a key that says what the table holds
	Limits []Limit          `json:"limits"` // capacity, then each rule's, as in struct generation
}

// Table is a run of lines. See table.h.
type Table struct {
	Shape  string         `json:"shape,omitempty"` // all that must stay the same for its contents to keep their meaning
	First  uint32         `json:"first"`
	Lines  uint32         `json:"lines"`
	Hashed uint32         `json:"hashed,omitempty"` // how many lines or sets, from the first, a hash picks from
	Seed   uint64         `json:"seed,omitempty"`
	ID     uint32         `json:"id,omitempty"`     // random, unlike the first line, which is reused
	Index  *bpf.ListIndex `json:"index,omitempty"`  // of a list table
	Depths []int          `json:"depths,omitempty"` // how many labels the names in a table of names have
}

// Keys of the tables that a generation has at most one of.
const (
	TicketsKey      = "tickets"
	MemoriesKey     = "memories"
	SourcesKey      = "sources"
	DestinationsKey = "destinations"
	namesKey        = "names"
)

// BansKey is the key of a rule's table of offenders.
func BansKey(rule string) string { return "bans " + rule }

// LastBanKey is the key of the line whose first word says when a rule's last ban ends.
func LastBanKey(rule string) string { return "last ban " + rule }

// slotsKey is the key of the table that holds the connections under a rule.
func slotsKey(rule string) string { return "connections " + rule }

// LimitKey is the key of a limit's table.
func LimitKey(id policy.LimitID) string { return "limit " + id.String() }

// Chunks returns the first and the last chunk that the table lies in.
func (t Table) Chunks() (first, last uint32) {
	return t.First / bpf.ChunkLines, (t.First + t.Lines - 1) / bpf.ChunkLines
}

func (t Table) hashed() bpf.HashedTable {
	return bpf.HashedTable{Seed: t.Seed, First: t.First, Places: t.Hashed}
}

func linesFor(words int) uint32 { return uint32((words + bpf.LineWords - 1) / bpf.LineWords) }

// AllLimits returns a policy's limits in the order of Generation.Limits.
func AllLimits(p *policy.Policy) []policy.Limit {
	limits := slices.Clone(p.Capacity)
	for i := range p.Rules {
		limits = append(limits, p.Rules[i].Limits...)
	}
	return limits
}

// Queues reports whether a policy makes packets wait.
func Queues(p *policy.Policy) bool {
	return slices.ContainsFunc(p.Rules, func(r policy.Rule) bool { return ruleQueues(p, &r) })
}

func ruleQueues(p *policy.Policy, r *policy.Rule) bool {
	return p.ModeOf(r) == policy.Enforce &&
		slices.ContainsFunc(r.Limits, func(l policy.Limit) bool { return l.Algorithm == policy.LeakyBucket })
}
