package compiler

import (
	"cmp"
	"math"
	"slices"

	"github.com/xdplimit/xdplimit/bpf"
	"github.com/xdplimit/xdplimit/policy"
)

// unmatched is the rule for traffic that matches none.
var unmatched = policy.Rule{Priority: policy.Normal}

// Takeover says how a generation comes into force.
type Takeover struct {
	Machine
	Serial   uint64
	At       uint64            // by the program's clock
	Deadline uint64            // when its fallback takes over; zero for never
	Earlier  []*Generation     // those that it takes over from, the latest first
	Rows     map[string]uint16 // of the counters, by rule
}

type compiler struct {
	*Generation
	Takeover
	out    *bpf.Generation
	limits []policy.Limit
}

// Compile writes a planned generation as the program reads it, and records its clocks in g.
func Compile(out *bpf.Generation, g *Generation, t Takeover) {
	p := g.Policy
	c := compiler{Generation: g, Takeover: t, out: out, limits: AllLimits(p)}
	*out = bpf.Generation{}
	out.Serial, out.Deadline = t.Serial, cmp.Or(t.Deadline, math.MaxInt64)
	c.feature(bpf.HostEnforced, p.Mode == policy.Enforce)
	c.feature(bpf.UsesHolds, p.AutoCapacity)
	c.feature(bpf.LimitsAnything, len(c.limits) > 0 || slices.ContainsFunc(p.Rules, func(r policy.Rule) bool { return r.Drop }))
	out.Tickets = g.Tables[TicketsKey].Lines * bpf.TicketsPerLine
	out.Memories, out.Logs = g.Tables[MemoriesKey].hashed(), logs()
	c.conditions()
	c.queries()
	c.services()

	hostPriorities := capacityPriorities(&g.Setting)
	for i := range p.Capacity {
		c.limit(i, hostPriorities)
	}
	next := len(p.Capacity)
	for i := range p.Rules {
		rule := &p.Rules[i]
		out.Rules[i] = c.rule(rule, i, next, t.Rows[rule.Name])
		next += len(rule.Limits)
	}
	out.Rules[len(p.Rules)] = c.rule(&unmatched, len(p.Rules), next, bpf.RowUnmatched)
	out.RuleCount = uint16(len(p.Rules))
}

func (c *compiler) feature(feature uint32, used bool) { c.out.Features |= bpf.Flag(feature, used) }

// logs are the logarithms that generation.h looks up.
func logs() (table [bpf.Logs]uint8) {
	for x := 1; x < len(table); x++ {
		table[x] = uint8(bpf.Doubling * math.Log2(float64(x)))
	}
	return table
}

// rule compiles a rule whose limits begin at the index first.
func (c *compiler) rule(r *policy.Rule, index, first int, row uint16) bpf.Rule {
	out := bpf.Rule{
		Priority: uint8(r.Priority.Level()), Likeliest: bpf.MaxLimits,
		Within: bpf.Verdict{Row: row, Rule: uint16(index), Reason: bpf.ReasonWithin},
		Flags:  dnsFlags(c.Policy, r), Until: c.end(r), Payload: compilePattern(r.Payload),
	}
	set := func(flag uint16, is bool) { out.Flags |= bpf.Flag(flag, is) }
	ownPriorities := rulePriorities(&c.Setting, r)
	for i, l := range r.Limits {
		c.limit(first+i, ownPriorities)
		alone := len(r.Limits)+len(c.Policy.Capacity) == 1 && !c.Policy.AutoCapacity && !IsRanked(l) && l.Per != policy.PerDomain
		c.out.Limits[first+i].Flags |= bpf.Flag[uint8](bpf.FeedsBans, feedsBans(r, l)) | bpf.Flag[uint8](bpf.IsAlone, alone)
	}
	for n, step := range c.order(r, first) {
		l := c.limits[step.index]
		out.Limits[n] = uint16(step.index)
		out.LimitCount++
		out.EnforcedCount += bpf.Flag[uint8](1, step.enforced)
		set(bpf.RuleRanked, IsRanked(l))
		set(bpf.RuleEnforcesRanks, IsRanked(l) && step.enforced)
		set(bpf.RuleNeedsExactTime, algorithms[l.Algorithm].grain(l) < finestGrain)
		if flags := c.out.Limits[step.index].Flags; n == 0 && step.enforced && flags&(bpf.IsIntricate|bpf.IsAlone) != bpf.IsIntricate {
			out.Likeliest = uint16(step.index)
		}
	}
	set(bpf.RuleRanked, c.Policy.AutoCapacity)
	set(bpf.RuleEnforcesRanks, c.Policy.AutoCapacity && c.Policy.Mode == policy.Enforce)
	set(bpf.RuleIsPicky, isPicky(r))
	set(bpf.RuleDrops, r.Drop)
	set(bpf.RuleShed, r.Priority.ShedBy(c.Shed))
	set(bpf.RuleQueues, ruleQueues(c.Policy, r))
	set(bpf.RuleEnforced, c.Policy.ModeOf(r) == policy.Enforce)
	set(bpf.RuleMeetsConnectionLimit, r.MayMatch(policy.TCP) &&
		slices.ContainsFunc(c.Policy.Rules, func(other policy.Rule) bool { return other.Connections > 0 }))
	out.Connections = bpf.ConnectionLimit{Table: c.Tables[slotsKey(r.Name)].hashed(), Most: uint64(r.Connections)}
	if r.Ban != nil {
		set(bpf.RuleBans, true)
		set(bpf.RuleBansAtAdminPorts, c.namesAdminPort(r))
		out.Ban = c.ban(r, first)
	}
	return out
}

// end returns when a rule stops matching, by the program's clock.
func (c *compiler) end(r *policy.Rule) uint64 {
	if r.Until.IsZero() {
		return math.MaxUint64
	}
	return uint64(max(r.Until.UnixNano()-int64(c.UnixOffset), 0))
}

func (c *compiler) ban(r *policy.Rule, first int) bpf.BanRule {
	out := bpf.BanRule{
		Table: c.Tables[BansKey(r.Name)].hashed(), Summary: c.Tables[LastBanKey(r.Name)].First,
		After: r.Ban.After, WithinMs: uint32(r.Ban.Within.Milliseconds()), Duration: uint64(r.Ban.For),
	}
	for i, l := range r.Limits {
		samePrefixes := func(other uint16) bool { return c.out.Limits[other].Prefixes == c.out.Limits[first+i].Prefixes }
		if feedsBans(r, l) && !slices.ContainsFunc(out.Limits[:out.LimitCount], samePrefixes) {
			out.Limits[out.LimitCount] = uint16(first + i)
			out.LimitCount++
		}
	}
	return out
}

type step struct {
	index    int
	enforced bool
}

// order returns the limits that a rule's packets meet. Enforced ones come
// first. Then the widest do, which refuse a forged packet without a cache miss,
// unless a ban needs to know of the drops by a source's own limit.
func (c *compiler) order(r *policy.Rule, first int) []step {
	var steps []step
	for i := range c.Policy.Capacity {
		steps = append(steps, step{i, c.Policy.Mode == policy.Enforce})
	}
	for i := range r.Limits {
		steps = append(steps, step{first + i, c.Policy.ModeOf(r) == policy.Enforce})
	}
	pers := policy.Pers()
	place := func(s step) int {
		if c.out.Limits[s.index].Flags&bpf.FeedsBans != 0 {
			return 0
		}
		return len(pers) - slices.Index(pers, c.limits[s.index].Per)
	}
	slices.SortStableFunc(steps, func(a, b step) int {
		return cmp.Or(cmp.Compare(bpf.Flag[uint8](1, !a.enforced), bpf.Flag[uint8](1, !b.enforced)), place(a)-place(b))
	})
	return steps
}
