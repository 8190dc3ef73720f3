package compiler

import (
	"slices"
	"time"

	"github.com/xdplimit/xdplimit/bpf"
	"github.com/xdplimit/xdplimit/policy"
)

// priorities says which priorities can meet in a shared bucket.
type priorities [bpf.Priorities]bool

func (t *priorities) add(s *Setting, r *policy.Rule) {
	t[r.Priority.Level()] = true
	if r.MayMatch(policy.TCP) && overlap(r.Ports, s.AdminPorts()) {
		t[bpf.PriorityAdmin] = true
	}
}

// overlap reports whether a rule's ports, where none means all, include one of others.
func overlap(ports, others []policy.PortRange) bool {
	return slices.ContainsFunc(others, func(o policy.PortRange) bool {
		return len(ports) == 0 ||
			slices.ContainsFunc(ports, func(p policy.PortRange) bool { return p.First <= o.Last && o.First <= p.Last })
	})
}

func rulePriorities(s *Setting, r *policy.Rule) (t priorities) {
	t.add(s, r)
	return t
}

func capacityPriorities(s *Setting) (t priorities) {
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

// spread divides the burst into a band for each priority. Those of rules above the
// lowest get a fifth each, and admin ports a sixteenth.
func (t *priorities) spread(c *bpf.Limit) {
	const whole = 1 << bpf.AllowanceBits
	top, lowest := uint16(whole), slices.Index(t[:], true)
	for priority := bpf.Priorities - 1; priority >= 0; priority-- {
		if !t[priority] || priority == lowest {
			c.Bands[priority] = bpf.Band{Height: top}
			continue
		}
		height := uint16(whole / 5)
		if priority == bpf.PriorityAdmin {
			height = whole / 16
		}
		top -= height
		c.Bands[priority] = bpf.Band{Bottom: top, Height: height}
	}
	c.Knee = knee(c)
	c.Least = min(c.Burst, 2*usualCost(c)) // the least that lets a packet use the whole rate
}

// knee leaves a flood a few hundredths of the burst, which a server's buffer can hold. In
// a small burst that would leave too few packets between one score and the next, so there it gets more.
func knee(c *bpf.Limit) uint16 {
	const least, most, smallBurst = 11 * bpf.Doubling / 8, bpf.PlainlyGrown, 1000
	return uint16(min(max(least*smallBurst/max(c.Burst/usualCost(c), 1), least), most))
}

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
