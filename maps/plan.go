package maps

import (
	"hash/fnv"
	"math/rand/v2"
	"slices"

	"github.com/xdplimit/xdplimit/bpf"
	"github.com/xdplimit/xdplimit/policy"
)

// Keys of the tables that a generation has at most one of.
const (
	ticketsKey      = "tickets"
	ranksKey        = "ranks"
	sourcesKey      = "sources"
	destinationsKey = "destinations"
	portsKey        = "ports"
	sourcePortsKey  = "source ports"
)

func banKey(rule string) string { return "bans " + rule }

// newTable is a table still to be made, with what writes its first contents.
type newTable struct {
	Table
	fill func(words []uint64) error
}

// planner decides which tables a setting needs, and which of them earlier
// generations already have. It touches nothing in the kernel.
type planner struct {
	maps     *Maps // nil when only sizing
	earlier  []*Generation
	taken    map[uint32]bool
	lastSlot uint32

	planned *Generation
	created []newTable
}

func newPlanner(m *Maps, earlier ...*Generation) *planner {
	p := &planner{maps: m, earlier: earlier, taken: map[uint32]bool{}, lastSlot: bpf.TicketTable}
	for _, g := range earlier {
		for _, t := range g.Tables {
			p.taken[t.Slot] = true
		}
	}
	return p
}

func (p *planner) plan(s Setting) (*Generation, error) {
	p.planned = &Generation{Setting: s, Tables: map[string]Table{}}
	p.planLimits("", s.Policy.Capacity)
	for i := range s.Policy.Rules {
		rule := &s.Policy.Rules[i]
		p.planLimits(rule.Name, rule.Limits)
		if rule.Ban != nil {
			p.planBans(banKey(rule.Name), mostSources(rule.Limits))
		}
	}
	if limits := allLimits(s.Policy); slices.ContainsFunc(limits, isRanked) {
		p.planRanks(mostSources(limits))
	}
	if Queues(s.Policy) || s.Draining {
		p.planTickets()
	}
	p.planPorts(portsKey, func(r *policy.Rule) []policy.PortRange { return r.Ports })
	p.planPorts(sourcePortsKey, func(r *policy.Rule) []policy.PortRange { return r.SourcePorts })
	return p.planned, p.planLists()
}

// reuse takes over an earlier table that has the same key and shape.
func (p *planner) reuse(key, shape string) bool {
	for _, g := range p.earlier {
		if t, ok := g.Tables[key]; ok && t.Shape == shape {
			p.planned.Tables[key] = t
			return true
		}
	}
	return false
}

// create plans a new table, in a slot that no earlier generation uses.
func (p *planner) create(key string, t Table, fill func([]uint64) error) {
	for t.Slot == bpf.NoTable {
		if p.lastSlot++; !p.taken[p.lastSlot] {
			t.Slot = p.lastSlot
		}
	}
	p.planned.Tables[key] = t
	p.created = append(p.created, newTable{t, fill})
}

func (p *planner) seed(key string) uint64 {
	if p.maps != nil && !p.maps.clock.Simulated() {
		return rand.Uint64() // ChaCha8, seeded by the kernel
	}
	hash := fnv.New64a()
	hash.Write([]byte(key))
	return hash.Sum64()
}

// planBans gives the table no shape, so that bans outlive a change of sources.
func (p *planner) planBans(key string, sources int) {
	if lines := uint32(2*sources/bpf.OffendersPerLine + 1); !p.reuse(key, "") {
		p.create(key, Table{Lines: lines, Hashed: lines, Seed: p.seed(key)}, nil)
	}
}

func (p *planner) planTickets() {
	if !p.reuse(ticketsKey, "") {
		p.create(ticketsKey, Table{Slot: bpf.TicketTable, Lines: tickets() / bpf.TicketsPerLine}, nil)
	}
}

// allLimits returns the limits in the order of Generation.Limits.
func allLimits(p *policy.Policy) []policy.Limit {
	limits := slices.Clone(p.Capacity)
	for i := range p.Rules {
		limits = append(limits, p.Rules[i].Limits...)
	}
	return limits
}

// mostSources returns the largest number of sources that one of the limits is sized for.
func mostSources(limits []policy.Limit) int {
	most := 0
	for _, l := range limits {
		if l.Sources != 0 || l.Per == policy.PerSource {
			most = max(most, l.EffectiveSources())
		}
	}
	if most == 0 {
		return policy.DefaultSources
	}
	return most
}

// Queues reports whether a policy makes packets wait.
func Queues(p *policy.Policy) bool {
	for i := range p.Rules {
		if ruleQueues(p, &p.Rules[i]) {
			return true
		}
	}
	return false
}

func ruleQueues(p *policy.Policy, r *policy.Rule) bool {
	return p.ModeOf(r) == policy.Enforce &&
		slices.ContainsFunc(r.Limits, func(l policy.Limit) bool { return l.Algorithm == policy.LeakyBucket })
}
