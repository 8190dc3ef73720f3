package fleet

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"time"
)

const (
	// A host reports a source once it uses this part of an equal share of its limit.
	// So the traffic that no host reports is at most this part of the limit.
	heavyPart = 0.1

	// A source stays in the exchange after it goes quiet, or one that sends in
	// pulses would find a whole burst on every host each time.
	minLinger = 10 * time.Second
	maxLinger = 10 * time.Minute

	// The hosts together report at most fleetClaims sources a round, so that no
	// flood can overload Redis. Each host's part of that is kept within these bounds.
	fleetClaims   = 4096
	minHostClaims = 4
	maxHostClaims = 256

	// Each source is reported at least once in this many rounds, which is well within a lease.
	roundsPerTurn = 8

	// A source that no hosts contend for can wait this long between exchanges.
	calmPatience = time.Second

	// After a surge, a source is reported in this many rounds in a row. The first
	// host to report it cannot know yet whether other hosts see it too.
	eagerRounds = 3
)

type sourceKey struct {
	limit  *limit
	source netip.Prefix
}

// sources holds the buckets of the sources that are heavy on this host. Subnets and
// destinations are shared in the same way, and count as sources here.
type sources struct {
	limits map[string][]*limit // by rule
	heavy  map[sourceKey]*bucket
	sieve  *sieve

	now   time.Time // as of the last round
	hosts int
}

// wanted reports whether the policy has any use for samples.
func (s *sources) wanted() bool { return len(s.limits) > 0 }

func (s *sources) follow(limits []limit) {
	known := map[limit]*limit{}
	for _, l := range slices.Concat(slices.Collect(maps.Values(s.limits))...) {
		known[*l] = l
	}
	s.limits = map[string][]*limit{}
	for _, l := range limits {
		s.limits[l.id.Rule] = append(s.limits[l.id.Rule], cmp.Or(known[l], &l))
	}
	maps.DeleteFunc(s.heavy, func(key sourceKey, _ *bucket) bool {
		return !slices.Contains(s.limits[key.limit.id.Rule], key.limit)
	})
	if s.wanted() && s.sieve == nil {
		s.heavy, s.sieve, s.hosts = map[sourceKey]*bucket{}, newSieve(), 1
	}
}

func claimsPerRound(hosts int) int {
	return min(max(fleetClaims/hosts, minHostClaims), maxHostClaims)
}

func (s *sources) room() int          { return roundsPerTurn * claimsPerRound(s.hosts) }
func (s *sources) threshold() float64 { return heavyPart / float64(s.hosts) }

// sample takes one sample, as the flow that it stands for.
func (s *sources) sample(from, to netip.Addr, f flow) {
	for _, l := range s.limits[f.rule] {
		amount, offered, _ := l.weigh(f)
		if !offered {
			continue
		}
		key := sourceKey{l, l.bucketOf(from, to)}
		b := s.heavy[key]
		if b == nil && len(s.heavy) < 2*s.room() && s.sieve.passes(key, amount, s.threshold()) {
			b = newBucket(l, key.source)
			b.heavyAt, b.dueAt, b.eager = s.now, s.now, eagerRounds
			s.heavy[key] = b
		}
		if b != nil {
			b.add(f, 1)
		}
	}
}

func (s *sources) endRound(now time.Time, seconds float64, hosts int) {
	if !s.wanted() {
		return
	}
	s.now, s.hosts = now, hosts
	s.sieve.advance(seconds)
	for key, b := range s.heavy {
		b.endRound(now, seconds, 1/float64(hosts))
		if b.offered.rate >= s.threshold() {
			b.heavyAt = now
		}
		if b.surged() {
			b.eager = eagerRounds
			if b.dueAt.After(now) {
				b.dueAt = now
			}
		}
		if now.Sub(b.heavyAt) > max(minLinger, b.limit.refill) {
			delete(s.heavy, key)
		}
	}
	if len(s.heavy) > s.room() {
		for _, b := range s.byWeight()[s.room():] {
			delete(s.heavy, sourceKey{b.limit, b.source})
		}
	}
}

// byWeight puts first the sources that hosts contend for, then the heaviest here.
func (s *sources) byWeight() []*bucket {
	weight := func(b *bucket) float64 {
		if b.contended() {
			return maxDemand + b.offered.rate
		}
		return b.offered.rate
	}
	return slices.SortedFunc(maps.Values(s.heavy), func(a, b *bucket) int { return cmp.Compare(weight(b), weight(a)) })
}

// due returns the sources for the next exchange, those that have waited longest first.
func (s *sources) due(now time.Time, hosts int) (due []*bucket) {
	for _, b := range s.heavy {
		if !b.dueAt.After(now) {
			due = append(due, b)
		}
	}
	// A crowd of modest sources must not hold up the few that may be over the limit.
	turn := func(b *bucket) time.Time {
		if b.contended() || b.demand()*float64(hosts) >= 1 {
			return b.dueAt
		}
		return b.dueAt.Add(roundsPerTurn * round)
	}
	slices.SortFunc(due, func(a, b *bucket) int { return turn(a).Compare(turn(b)) })
	return due[:min(len(due), claimsPerRound(hosts))]
}

// contended reports whether several hosts together use much of a source's limit.
func (b *bucket) contended() bool { return b.grant.Among > 1 && b.grant.Used > 0.5 }

// surged reports whether a source sends far more than was last claimed for it.
func (b *bucket) surged() bool { return b.demand() > 2*b.claimed+heavyPart }

// schedule sets a source's next exchange, once it has had one.
func (b *bucket) schedule(now time.Time) {
	b.claimed, b.eager, b.dueAt = b.demand(), max(b.eager-1, 0), now
	if b.eager == 0 && !b.contended() {
		b.dueAt = now.Add(calmPatience - round/2)
	}
}
