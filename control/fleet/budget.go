package fleet

import (
	"context"
	"math"
	"net/netip"
	"slices"
	"time"

	"github.com/xdplimit/xdplimit/maps"
	"github.com/xdplimit/xdplimit/policy"
)

const (
	exchangeTimeout = time.Second
	reportEvery     = time.Second

	// maxDemand keeps a claim finite. Any demand above the whole limit gets the same share.
	maxDemand = 1e9

	// rememberRounds is how long a host remembers the fleet's size. An emptied Redis
	// counts too few hosts until all have reported again, and would give out too much.
	rememberRounds = int(lease / round)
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

// bucket is this host's part in one of the fleet's buckets.
type bucket struct {
	limit  *limit
	source netip.Prefix // zero for a rule or capacity
	name   string       // the same on every host

	offered, admitted meter
	cookies           meter // the part of offered that was answered with a cookie
	grant             grant
	window            window
	mayHaveSpent      float64 // of the window, by its grants so far
	draining          float64 // the share at which a leaky bucket's queue was last filled, while that may still be leaving
	drainedAt         time.Time

	// These are for sources only.
	heavyAt time.Time
	dueAt   time.Time
	claimed float64 // the demand last sent
	eager   int     // exchanges to come that it must be in
}

func newBucket(l *limit, source netip.Prefix) *bucket {
	b := &bucket{limit: l, source: source, name: l.id.String(), grant: grant{Share: 1, Among: 1}, window: window{windowShape: l.shape}, mayHaveSpent: 1}
	if source.IsValid() {
		b.name += " " + source.String()
	}
	return b
}

// add takes a flow, of which so many packets were really seen.
func (b *bucket) add(f flow, seen uint64) {
	amount, offered, admitted := b.limit.weigh(f)
	if offered {
		b.offered.add(amount, seen)
	}
	if admitted {
		b.admitted.add(amount, seen)
	}
	if offered && f.cookie {
		b.cookies.add(amount, seen)
	}
}

func (b *bucket) endRound(now time.Time, seconds, equalShare float64) {
	b.window.endRound(now, seconds, b.admitted.amount)
	b.offered.endRound(seconds, equalShare)
	b.admitted.endRound(seconds, equalShare)
	b.cookies.endRound(seconds, equalShare)
	if b.limit.queues && b.offered.rate > b.grant.Share {
		b.draining, b.drainedAt = b.grant.Share, now.Add(b.limit.refill)
	} else if !now.Before(b.drainedAt) {
		b.draining = 0
	}
}

// spent is the part of its window that the host has used. An estimate from samples
// may be high, and must not keep from the others more than the host was given.
func (b *bucket) spent() float64 { return min(b.window.spent(), b.mayHaveSpent) }

func (b *bucket) take(g grant) { b.grant, b.mayHaveSpent = g, max(g.Share, b.spent()) }

// demand is what the host could use. Two limits of one scope drop under the same
// reason, and all shared buckets do when they send a cookie. If much of this one's
// share is unused, those drops were another's, and a larger share would be wasted.
func (b *bucket) demand() float64 {
	const mostly = 0.8
	switch {
	case max(b.admitted.rate, b.spent()) >= mostly*b.grant.Share:
		return min(b.offered.rate, maxDemand)
	case b.limit.hasSibling:
		return b.admitted.rate
	}
	return min(max(b.offered.rate-b.cookies.rate, b.admitted.rate), maxDemand)
}

// fallback is the share that holds once the lease is over.
func (b *bucket) fallback() float64 {
	if b.limit.isCommon() {
		return 1 / b.grant.Among
	}
	return 1
}

// A budget is one host's side of the exchange: it turns the traffic that the
// host sees into claims, and Redis's answers into shares.
type budget struct {
	common  []*bucket
	byRule  map[string][]*bucket // of common; capacity is under ""
	sources sources

	roundStart time.Time
	counted    []int // the fleet's size in the latest exchanges
}

// follow keeps what is known of the limits that a new policy leaves alone.
func (b *budget) follow(p *policy.Policy) {
	known := map[limit]*bucket{}
	for _, c := range b.common {
		known[*c.limit] = c
	}
	b.common, b.byRule = nil, map[string][]*bucket{}
	var perSource []limit
	for _, l := range fleetLimits(p) {
		if !l.isCommon() {
			perSource = append(perSource, l)
			continue
		}
		c := known[l]
		if c == nil {
			c = newBucket(&l, netip.Prefix{})
		}
		b.common = append(b.common, c)
		b.byRule[l.id.Rule] = append(b.byRule[l.id.Rule], c)
	}
	b.sources.follow(perSource)
}

// count takes packets that the counters show.
func (b *budget) count(f flow) {
	for _, c := range b.byRule[""] {
		c.add(f, f.packets)
	}
	if f.rule == "" {
		return
	}
	for _, c := range b.byRule[f.rule] {
		c.add(f, f.packets)
	}
}

func (b *budget) hosts() int {
	if len(b.counted) == 0 {
		return 1
	}
	return slices.Max(b.counted)
}

// endRound turns what was counted and sampled since the last call into rates.
func (b *budget) endRound(now time.Time) {
	if !b.roundStart.IsZero() {
		seconds := now.Sub(b.roundStart).Seconds()
		for _, c := range b.common {
			c.endRound(now, seconds, 1/float64(b.hosts()))
		}
		b.sources.endRound(now, seconds, b.hosts())
	}
	b.roundStart = now
}

// trade makes one exchange, and returns the buckets that it brought a grant for.
func (b *budget) trade(ctx context.Context, f *Fleet, host string, report []byte) ([]*bucket, *answer, error) {
	ctx, cancel := context.WithTimeout(ctx, exchangeTimeout)
	defer cancel()
	due := b.sources.due(b.roundStart, b.hosts())
	a, err := f.exchange(ctx, request{host: host, report: report, hosts: b.hosts(), common: claims(b.common), sources: claims(due)})
	if err != nil {
		return nil, nil, err
	}
	b.counted = append(b.counted[max(0, len(b.counted)+1-rememberRounds):], a.counted)
	granted := slices.Concat(b.common, due)
	for i, c := range granted {
		c.take(a.grants[i])
	}
	for _, c := range due {
		c.schedule(b.roundStart)
	}
	return granted, a, nil
}

func claims(buckets []*bucket) []claim {
	claims := make([]claim, len(buckets))
	for i, b := range buckets {
		claims[i] = claim{bucket: b.name, demand: max(b.demand(), b.draining), isWindow: b.limit.shape.isWindow(), spent: b.spent()}
	}
	return claims
}

// shares describes the common buckets, and the few sources that matter most.
func (b *budget) shares() (shares []Share) {
	const mostSources = 5
	heaviest := b.sources.byWeight()
	for _, c := range slices.Concat(b.common, heaviest[:min(len(heaviest), mostSources)]) {
		rate := c.limit.perSecond
		shares = append(shares, Share{
			Limit: c.limit.id, Source: c.source, Rate: rate,
			Demand: brief(c.offered.rate * rate), Admitted: brief(c.admitted.rate * rate), Fraction: brief(c.grant.Share),
		})
	}
	return shares
}

// brief drops the digits of an estimate that would only lengthen a report.
func brief(x float64) float64 { return math.Round(x*1e5) / 1e5 }
