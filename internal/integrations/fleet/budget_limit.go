package fleet

import (
	"net/netip"
	"slices"
	"time"

	"github.com/xdplimit/xdplimit/maps"
	"github.com/xdplimit/xdplimit/policy"
)

// A flow is packets that got the same verdict for the same reason.
type flow struct {
	rule           string     // empty if none matched
	admitted       bool       // by every limit
	refusedBy      policy.Per // empty unless a limit refused them
	cookie         bool       // a shared bucket refused these SYNs, and their reason does not say which
	observed       bool       // they passed all the same
	packets, bytes uint64
}

// limit is a limit with fleet: true.
type limit struct {
	id            policy.LimitID
	perSecond     float64
	refill        time.Duration // of an empty bucket
	shape         windowShape
	ipv4, ipv6    int // prefix lengths
	byDestination bool
	enforced      bool
	queues        bool // it is a leaky bucket
	hasSibling    bool // another limit refuses packets under the same reason
}

// isCommon reports whether the limit has a single bucket, which all hosts divide.
func (l *limit) isCommon() bool { return !l.id.Per.Scope().HasTable() }

// bucketOf returns the prefix whose bucket a packet is charged to.
func (l *limit) bucketOf(from, to netip.Addr) netip.Prefix {
	switch {
	case !l.byDestination:
		return maps.PrefixOf(from, l.ipv4, l.ipv6)
	case to.Is4():
		return netip.PrefixFrom(to, l.ipv4).Masked()
	}
	return netip.PrefixFrom(to, l.ipv6).Masked()
}

// weigh returns a flow's amount in seconds of the limit's rate, and whether it
// was offered to the limit and admitted. Packets that another kind of limit
// refused are not offered: a larger share would not help them.
func (l *limit) weigh(f flow) (amount float64, offered, admitted bool) {
	units := f.packets
	if l.id.Unit == policy.Bytes {
		units = f.bytes
	}
	admitted = f.admitted || f.observed && l.enforced
	return float64(units) / l.perSecond, admitted || f.refusedBy == l.id.Per || f.cookie && l.id.Per.Scope().Shared, admitted
}

func fleetLimits(p *policy.Policy) (limits []limit) {
	add := func(rule string, mode policy.Mode, all []policy.Limit) {
		ids := policy.LimitIDs(rule, all)
		for i, l := range all {
			if !l.Fleet {
				continue
			}
			sibling := func(id policy.LimitID) bool { return id.Per == l.Per && id != ids[i] }
			refill := min(float64(l.EffectiveBurst())/l.Rate.PerSecond(), maxLinger.Seconds())
			if l.Algorithm == policy.LeakyBucket {
				refill = float64(l.EffectiveQueue()) / l.Rate.PerSecond()
			}
			ipv4, ipv6 := l.EffectivePrefixes()
			limits = append(limits, limit{
				id: ids[i], perSecond: l.Rate.PerSecond(), refill: time.Duration(refill * float64(time.Second)),
				shape: shapeOf(l), ipv4: ipv4, ipv6: ipv6, byDestination: l.Per.Scope().ByDestination,
				queues: l.Algorithm == policy.LeakyBucket, enforced: mode == policy.Enforce, hasSibling: slices.ContainsFunc(ids, sibling),
			})
		}
	}
	add("", p.Mode, p.Capacity)
	for i := range p.Rules {
		add(p.Rules[i].Name, p.ModeOf(&p.Rules[i]), p.Rules[i].Limits)
	}
	return limits
}
