package maps

import (
	"slices"
	"time"

	"github.com/cilium/ebpf"

	"github.com/xdplimit/xdplimit/bpf"
	"github.com/xdplimit/xdplimit/policy"
)

// tiers says which tiers can meet in a shared bucket.
type tiers [bpf.Tiers]bool

func (t *tiers) add(p *policy.Policy, r *policy.Rule) {
	protocols := r.MatchedProtocols()
	tcp := protocols == nil || slices.Contains(protocols, policy.TCP)
	first := r.Priority.Level() * bpf.Ranks
	t[first+bpf.RankStranger], t[first+bpf.RankReturning], t[first+bpf.RankKnown] = true, true, true
	if tcp && (r.SYN == nil || !*r.SYN) {
		t[first+bpf.RankEstablished] = true
	}
	if tcp && overlap(r.Ports, p.AdminPorts) {
		t[bpf.TierAdmin] = true
		t[bpf.TierAdminEstablished] = t[bpf.TierAdminEstablished] || (r.SYN == nil || !*r.SYN)
	}
}

// overlap reports whether a rule's ports, where none means all, include one of others.
func overlap(ports, others []policy.PortRange) bool {
	return slices.ContainsFunc(others, func(o policy.PortRange) bool {
		return len(ports) == 0 ||
			slices.ContainsFunc(ports, func(p policy.PortRange) bool { return p.First <= o.Last && o.First <= p.Last })
	})
}

func ruleTiers(p *policy.Policy, r *policy.Rule) (t tiers) {
	t.add(p, r)
	return t
}

func capacityTiers(p *policy.Policy) (t tiers) {
	for i := range p.Rules {
		r := &p.Rules[i]
		if !r.Drop || p.ModeOf(r) == policy.Observe {
			t.add(p, r)
		}
		if r.MatchesEverything() {
			return t
		}
	}
	t.add(p, &unmatched)
	return t
}

// usualCost is what a large packet costs.
func usualCost(c *bpf.Limit) uint64 {
	if c.Flags&bpf.CountsBytes != 0 {
		return 1514 << c.Shift
	}
	return 1 << c.Shift
}

// spread gives the lowest tier half of the burst and the highest all of it,
// with even steps between. Two packets' worth is the least that lets a tier
// use the whole rate.
func (t *tiers) spread(c *bpf.Limit) {
	least := min(c.Burst, 2*usualCost(c))
	steps := uint64(0)
	for _, used := range t {
		if used {
			steps++
		}
	}
	lowest := max(c.Burst/2, least)
	step := (c.Burst - lowest) / max(steps-1, 1)
	allowance, first := c.Burst, true
	for tier := bpf.Tiers - 1; tier >= 0; tier-- {
		if t[tier] && !first {
			allowance -= step
		}
		first = first && !t[tier]
		c.Allowances[tier] = allowance
	}
	if c.Flags&bpf.IsSingle != 0 {
		c.Dither = min(step/2, 64*usualCost(c), lowest-least)
	}
}

// batch lets each CPU take tokens for 50 µs at once, where that is several
// packets and all CPUs together hold no more than 0.1% of the burst.
func batch(c *bpf.Limit) {
	cpus := uint64(ebpf.MustPossibleCPU())
	size := min(scale(uint64(50*time.Microsecond), c.TicksPerNs)<<bpf.TagBits, c.Burst/1024/cpus)
	if size = size >> c.Shift << c.Shift; size >= 4*usualCost(c) {
		c.Batch = size
		c.Burst -= size * cpus
	}
}
