package compiler

import (
	"slices"
	"time"

	"github.com/xdplimit/xdplimit/bpf"
	"github.com/xdplimit/xdplimit/policy"
)

// tiers says which tiers can meet in a shared bucket.
type tiers [bpf.Tiers]bool

func (t *tiers) add(s *Setting, r *policy.Rule) {
	tcp := matchesProtocol(r, policy.TCP)
	open := tcp && (r.SYN == nil || !*r.SYN)
	first := r.Priority.Level() * bpf.Ranks
	for rank := range bpf.RankEstablished {
		t[first+rank] = true
	}
	t[first+bpf.RankEstablished] = t[first+bpf.RankEstablished] || open
	if tcp && overlap(r.Ports, s.AdminPorts()) {
		t[bpf.TierAdminStranger], t[bpf.TierAdminReturning] = true, true
		t[bpf.TierAdminEstablished] = t[bpf.TierAdminEstablished] || open
	}
}

// overlap reports whether a rule's ports, where none means all, include one of others.
func overlap(ports, others []policy.PortRange) bool {
	return slices.ContainsFunc(others, func(o policy.PortRange) bool {
		return len(ports) == 0 ||
			slices.ContainsFunc(ports, func(p policy.PortRange) bool { return p.First <= o.Last && o.First <= p.Last })
	})
}

func ruleTiers(s *Setting, r *policy.Rule) (t tiers) {
	t.add(s, r)
	return t
}

func capacityTiers(s *Setting) (t tiers) {
	for i := range s.Policy.Rules {
		r := &s.Policy.Rules[i]
		if !r.Drop || s.Policy.ModeOf(r) == policy.Observe {
			t.add(s, r)
		}
		if takesEverything(r) {
			return t
		}
	}
	t.add(s, &unmatched)
	return t
}

// usualCost is what a large packet costs.
func usualCost(c *bpf.Limit) uint64 {
	if c.Flags&bpf.CountsBytes != 0 {
		return 1514 * c.UnitCost
	}
	return c.UnitCost
}

// spread gives the lowest strangers half of the burst and the highest tier all
// of it, with even steps between, and one more down to the lowest suspects.
// Depth takes up three quarters of a step, so no packet falls to the tier below.
func (t *tiers) spread(c *bpf.Limit) {
	const whole = 1 << bpf.AllowanceBits
	used := 0
	for _, isUsed := range t {
		used += int(bpf.Flag[uint8](1, isUsed))
	}
	step := uint16(whole / 2 / max(used-2, 2))
	allowance, first := uint16(whole), true
	for tier := bpf.Tiers - 1; tier >= 0; tier-- {
		if t[tier] && !first {
			allowance -= step
		}
		first = first && !t[tier]
		c.Allowances[tier] = allowance
	}
	c.Span = step / 4 * 3
	c.Least = leastAllowance(c)
	c.Floor = max(c.Burst>>bpf.AllowanceBits*uint64(allowance-c.Span), c.Least)
}

// leastAllowance is two packets' worth, the least that lets a tier use the whole rate.
func leastAllowance(c *bpf.Limit) uint64 { return min(c.Burst, 2*usualCost(c)) }

// batch lets each CPU take tokens for 50 µs at once, where that is several
// packets. All CPUs together hold at most 1/64 of the burst, which for the default
// burst lets even 256 of them begin at 80k packets a second.
func batch(c *bpf.Limit, cpus int) {
	size := min(c.TicksPerNs.Scale(uint64(50*time.Microsecond))<<bpf.TagBits, c.Burst/64/uint64(cpus))
	if size -= size % c.UnitCost; size >= 4*usualCost(c) {
		c.Batch = size
		c.Burst -= size * uint64(cpus)
	}
}
