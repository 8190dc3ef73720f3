package maps

import (
	"cmp"
	"slices"
	"time"

	"github.com/xdplimit/xdplimit/bpf"
	"github.com/xdplimit/xdplimit/policy"
)

// unmatched is the rule for traffic that matches none.
var unmatched = policy.Rule{Priority: policy.Normal}

// coarseBurst is the least burst, in time, for which a clock that moves once a
// jiffy is exact enough.
const coarseBurst = 500 * time.Millisecond

// compiler turns a planned generation into the struct that the program reads.
type compiler struct {
	*Generation
	out     *bpf.Generation
	clock   Clock
	at      uint64        // when it takes over
	earlier []*Generation // those it takes over from, the latest first
	limits  []policy.Limit
}

func compile(g *Generation, rows map[string]Row, clock Clock, at uint64, earlier []*Generation) *bpf.Generation {
	p := g.Policy
	c := compiler{Generation: g, out: &bpf.Generation{}, clock: clock, at: at, earlier: earlier, limits: allLimits(p)}
	c.out.Deadline = ^uint64(0)
	c.feature(bpf.HostEnforced, p.Mode == policy.Enforce)
	c.feature(bpf.UsesQueue, g.Tables[ticketsKey].Slot != bpf.NoTable)
	c.out.Tickets = g.Tables[ticketsKey].Lines * bpf.TicketsPerLine
	c.out.Ranks = g.Tables[ranksKey].hashed()
	c.conditions()
	c.ports()

	hostTiers := capacityTiers(p)
	for i := range p.Capacity {
		c.limit(i, hostTiers)
	}
	next := len(p.Capacity)
	for i := range p.Rules {
		rule := &p.Rules[i]
		c.out.Rules[i] = c.rule(rule, next, rows[rule.Name].Index)
		next += len(rule.Limits)
	}
	c.out.Rules[len(p.Rules)] = c.rule(&unmatched, next, bpf.RowUnmatched)
	c.out.RuleCount = uint16(len(p.Rules))
	const shortcutFeatures = bpf.HostEnforced | bpf.UsesSourceLists // all that shortcut.h copes with
	plain := c.out.Rules[0].Flags == bpf.RulePlain|bpf.RuleEnforced
	c.feature(bpf.HasShortcut, plain && c.out.Features&^shortcutFeatures == 0)
	return c.out
}

func (c *compiler) feature(feature uint32, used bool) {
	if used {
		c.out.Features |= feature
	}
}

func flag(bit uint8, set bool) uint8 {
	if set {
		return bit
	}
	return 0
}

// rule compiles a rule whose limits begin at an index.
func (c *compiler) rule(r *policy.Rule, first int, row uint16) bpf.Rule {
	out := bpf.Rule{Priority: uint8(r.Priority.Level()), Row: row}
	ownTiers := ruleTiers(c.Policy, r)
	for i, l := range r.Limits {
		c.limit(first+i, ownTiers)
		c.out.Limits[first+i].Flags |= flag(bpf.FeedsBans, r.Ban != nil && l.Per == policy.PerSource)
	}
	for n, step := range c.order(r, first) {
		out.Limits[n] = uint16(step.index)
		out.LimitCount++
		out.EnforcedCount += flag(1, step.mode == policy.Enforce)
		out.Flags |= flag(bpf.RuleRanked, isRanked(c.limits[step.index]))
	}
	out.Flags |= flag(bpf.RuleDrops, r.Drop) | flag(bpf.RuleShed, r.Priority.ShedBy(c.Shed)) |
		flag(bpf.RuleBans, r.Ban != nil) | flag(bpf.RuleQueues, ruleQueues(c.Policy, r))
	out.Flags |= flag(bpf.RulePlain, out.Flags == 0 && out.LimitCount == 1 && isPlain(c.limits[out.Limits[0]]))
	out.Flags |= flag(bpf.RuleEnforced, c.Policy.ModeOf(r) == policy.Enforce)
	if r.Ban != nil {
		out.Ban = bpf.BanRule{
			Table: c.Tables[banKey(r.Name)].hashed(), After: r.Ban.After,
			WithinMs: uint32(r.Ban.Within.Milliseconds()), Duration: uint64(r.Ban.For),
		}
	}
	return out
}

func isPlain(l policy.Limit) bool {
	return l.Algorithm == policy.TokenBucket && l.Per == policy.PerSource && !l.Fleet
}

type step struct {
	index int
	mode  policy.Mode
}

// order returns the limits that a rule's packets meet. Enforced ones come
// first. Then the widest do, which refuse a spoofed packet without a visit to
// memory, unless a ban needs to know of every drop by a source's own limit.
func (c *compiler) order(r *policy.Rule, first int) []step {
	var steps []step
	for i := range c.Policy.Capacity {
		steps = append(steps, step{i, c.Policy.Mode})
	}
	for i := range r.Limits {
		steps = append(steps, step{first + i, c.Policy.ModeOf(r)})
	}
	place := func(s step) int {
		l := &c.out.Limits[s.index]
		if l.Flags&bpf.FeedsBans != 0 {
			return 0
		}
		return bpf.ReasonWithin - int(l.Reason)
	}
	slices.SortStableFunc(steps, func(a, b step) int {
		return cmp.Or(cmp.Compare(flag(1, a.mode == policy.Observe), flag(1, b.mode == policy.Observe)), place(a)-place(b))
	})
	return steps
}

var scopeReasons = map[policy.Per]uint8{
	policy.PerSource: bpf.ReasonSource, policy.PerSubnet: bpf.ReasonSubnet,
	policy.PerRule: bpf.ReasonRule, policy.PerHost: bpf.ReasonCapacity,
}

func (c *compiler) limit(index int, t tiers) {
	l, state, out := c.limits[index], &c.Limits[index], &c.out.Limits[index]
	table, algorithm := c.Tables[state.key()], algorithms[l.Algorithm]
	ipv4, ipv6 := l.EffectivePrefixes()
	*out = bpf.Limit{
		Table: table.hashed(), ID: table.ID, Algorithm: algorithm.code, Reason: scopeReasons[l.Per],
		Shift: state.Precision + bpf.TagBits, UnixOffset: c.clock.UnixOffset(),
		Masks: [2]bpf.Address{prefixMask(ipv4), prefixMask(ipv6)},
		Flags: flag(bpf.CountsBytes, l.Rate.Unit == policy.Bytes) | flag(bpf.IsRanked, isRanked(l)) |
			flag(bpf.IsSingle, isSingle(l)) | flag(bpf.IsFleet, l.Fleet),
	}
	algorithm.compile(out, l)
	state.TicksPerNs, state.Burst, state.Horizon = out.TicksPerNs, out.Burst, out.Horizon
	if algorithm.runningClock {
		c.setClock(state, out)
	}
	if isRanked(l) && isSingle(l) && !c.clock.Simulated() {
		batch(out)
	}
	if isRanked(l) {
		t.spread(out)
	}
	c.feature(bpf.UsesFineClock, l.Algorithm != policy.TokenBucket || l.EffectiveBurst() < l.Rate.In(coarseBurst))
	c.feature(bpf.UsesRanks, isRanked(l))
}

// setClock starts a limit's clock where the one before it stood, so that what
// sources have spent stays spent.
func (c *compiler) setClock(state *Limit, out *bpf.Limit) {
	var start uint64
	if old := c.predecessor(state, c.earlier); old != nil {
		start = old.clock(c.at) >> bpf.TagBits
		out.Horizon = max(out.Horizon, old.Horizon)
	}
	state.ClockOffset = start - scale(c.at, state.TicksPerNs)
	out.ClockOffset = state.ClockOffset
}

// predecessor returns the latest earlier limit that used the same table.
func (g *Generation) predecessor(l *Limit, earlier []*Generation) *Limit {
	key := l.key()
	for _, e := range earlier {
		if e.Tables[key].Slot == g.Tables[key].Slot {
			return e.limit(l.ID)
		}
	}
	return nil
}
