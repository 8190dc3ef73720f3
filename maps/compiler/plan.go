package compiler

import (
	"cmp"
	"hash/fnv"
	"math/rand/v2"
	"slices"

	"github.com/xdplimit/xdplimit/bpf"
	"github.com/xdplimit/xdplimit/policy"
)

// NewTable is a table still to be made.
type NewTable struct {
	Table
	// Fill, if set, writes its first contents, given those of From and the time.
	Fill func(words, from []uint64, now uint64)
	From Table // an earlier table, if its contents are carried over
}

// planner decides which tables a setting needs, and which of them earlier generations already have.
type planner struct {
	Machine
	earlier []*Generation
	space   space

	planned *Generation
	created []NewTable
}

// Plan returns a setting's generation, and those of its tables that must be made.
// It takes over what tables it can from the earlier generations, the latest first,
// and puts new ones where neither those nor the others that are in use have any.
func Plan(s Setting, machine Machine, earlier, inUse []*Generation) (*Generation, []NewTable, error) {
	p := &planner{Machine: machine, earlier: earlier, space: newSpace(slices.Concat(earlier, inUse))}
	p.planned = &Generation{Setting: s, Tables: map[string]Table{}}
	p.planLimits("", s.Policy.Capacity)
	for i := range s.Policy.Rules {
		rule := &s.Policy.Rules[i]
		p.planLimits(rule.Name, rule.Limits)
		if rule.Ban != nil {
			p.planBans(rule)
		}
		if key := slotsKey(rule.Name); rule.Connections > 0 && !p.reuse(key, "") {
			p.create(key, NewTable{Table: Table{Lines: bpf.SlotLines + bpf.FullSourceLines, Hashed: bpf.SlotLines, Seed: p.seed(key)}})
		}
	}
	if s.Policy.AutoCapacity || slices.ContainsFunc(AllLimits(s.Policy), IsRanked) {
		p.planMemories()
	}
	if Queues(s.Policy) {
		p.planTickets()
	}
	if err := cmp.Or(p.planLists(), p.planNames()); err != nil {
		return nil, nil, err
	}
	if p.space.overflowed {
		return nil, nil, policy.Invalidf("the policy's tables need more than 32 GiB: lower sources, or give sliding windows fewer slices")
	}
	_, err := classify(s.Policy.Rules)
	return p.planned, p.created, err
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

func (p *planner) create(key string, t NewTable) {
	if t.First == bpf.NoTable {
		t.First = p.space.take(t.Lines)
	}
	p.planned.Tables[key] = t.Table
	p.created = append(p.created, t)
}

func (p *planner) seed(key string) uint64 {
	if !p.Simulated {
		return rand.Uint64() // ChaCha8, seeded by the kernel
	}
	hash := fnv.New64a()
	hash.Write([]byte(key))
	return hash.Sum64()
}

// planBans gives the tables no shape, so that bans outlive a change of sources.
func (p *planner) planBans(rule *policy.Rule) {
	sources := 0
	for _, l := range rule.Limits {
		if feedsBans(rule, l) {
			sources = max(sources, l.EffectiveSources())
		}
	}
	key, sets := BansKey(rule.Name), uint32(2*sources/bpf.OffendersPerSet+1)
	if !p.reuse(key, "") {
		p.create(key, NewTable{Table: Table{Lines: sets * bpf.SetLines, Hashed: sets, Seed: p.seed(key)}})
	}
	if key := LastBanKey(rule.Name); !p.reuse(key, "") {
		p.create(key, NewTable{Table: Table{Lines: 1}})
	}
}

func feedsBans(r *policy.Rule, l policy.Limit) bool { return r.Ban != nil && l.Per == policy.PerSource }

func (p *planner) planTickets() {
	if !p.reuse(TicketsKey, "") {
		p.create(TicketsKey, NewTable{Table: Table{First: bpf.TicketTable, Lines: p.Tickets / bpf.TicketsPerLine}})
	}
}
