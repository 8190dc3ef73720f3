package fleet

import (
	"net/netip"
	"time"
)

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
