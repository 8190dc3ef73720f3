package fleet

import (
	"context"
	"math"
	"net/netip"
	"slices"
	"time"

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
