package signature

import (
	"cmp"
	"math"
	"slices"

	"github.com/xdplimit/xdplimit/policy"
)

// compare finds a cluster that is common in the overload and was rare in calm. A
// crowd of real clients has none, and nor has a flood that looks just like them.
func (s *search) compare(g *group, rest packets) (cluster, bool) {
	best := s.bestOf(g, rest, s.risen(g, rest))
	// A range is the vaguer, so it must explain much more.
	if len(best.members) < len(rest)/4 {
		if ranged := s.bestOf(g, rest, s.ranges(g, rest)); len(ranged.members) > 3*len(best.members) {
			best = ranged
		}
	}
	return best, len(best.members) > 0
}

// risen returns the values whose share has grown since the calm, the most grown first.
func (s *search) risen(g *group, rest packets) (keys []term) {
	spikes := s.spikes(rest)
	for i := range spikes {
		spikes[i].share -= g.collateral(spikes[i].matches)
	}
	slices.SortStableFunc(spikes, func(a, b spike) int { return cmp.Compare(b.share, a.share) })
	for _, spike := range spikes {
		if spike.share >= 0.05 || isOdd(spike.term) {
			keys = append(keys, spike.term)
		}
	}
	return keys
}

// ranges returns, for each field whose values have an order, the range that holds
// the most pressed packets for the fewest calm ones.
func (s *search) ranges(g *group, rest packets) (keys []term) {
	const calmWeight = 10
	calm := g.references[0]
	gains := make([]float32, len(s.counts))
	for _, f := range []field{policy.FieldLength, policy.FieldTTL, policy.FieldSourcePort, policy.FieldPort} {
		clear(gains)
		s.histogram(rest, f, func(value int32, count int) { gains[value] += float32(count) / float32(len(rest)) })
		s.histogram(calm, f, func(value int32, count int) { gains[value] -= calmWeight * float32(count) / float32(len(calm)) })
		switch f {
		case policy.FieldTTL:
			// Clients' systems start at 64 or 128, and a crowd from a new place has new TTLs below that.
			clear(gains[:129])
		case policy.FieldSourcePort:
			// The next client may pick any port from here up, whichever the earlier ones did.
			clear(gains[1024:])
		}
		if key, gain := bestStretch(gains); gain >= 0.1 {
			key.field = f
			keys = append(keys, key)
		}
	}
	return keys
}

// bestStretch returns the run with the largest sum, by Kadane's method.
func bestStretch(gains []float32) (best term, bestSum float32) {
	start, sum := 0, float32(0)
	for i, gain := range gains {
		if sum <= 0 {
			start, sum = i, 0
		}
		if sum += gain; sum > bestSum {
			best.low, best.high, bestSum = int32(start), int32(i), sum
		}
	}
	return best, bestSum
}

// bestOf narrows the first few keys, and returns the cluster that explains the most for the least harm.
func (s *search) bestOf(g *group, rest packets, keys []term) (best cluster) {
	const tries, slightHarm = 8, 0.005
	bestScore := 0.0
	for try := 0; try < tries && len(keys) > 0; try++ {
		c, weight := s.narrow(g, rest, keys[0]), appeal(keys[0])
		// The bytes of one prefix would all lead to this cluster again.
		keys = slices.DeleteFunc(keys, func(t term) bool { return slices.Contains(c.terms, t) })
		if score := weight * float64(len(c.members)) / (g.collateral(c.matches) + slightHarm); score > bestScore && s.isNew(&c, rest) {
			best, bestScore = c, score
		}
	}
	return best
}

// collateral returns the share of real clients' packets that a test would match.
func (g *group) collateral(matches func(*packet) bool) (worst float64) {
	for _, calm := range g.references {
		worst = max(worst, calm.share(matches))
	}
	return worst
}

// isNew reports whether a cluster was rare in calm, and is now far more common than chance explains.
func (e *evidence) isNew(c *cluster, rest packets) bool {
	// Chance gives so high a G less than once in ten million tries.
	const leastLift, leastG = 4, 30
	share, collateral := float64(len(c.members))/float64(len(rest)), c.group.collateral(c.resembles)
	if len(c.members) < e.smallest() || collateral > mostCollateral || share < leastLift*collateral {
		return false
	}
	// One source's packets are alike, so the witnesses are sources rather than packets.
	sources, calm := float64(len(c.members.sources())), c.group.references[0]
	return sources >= fewestSources && (slices.ContainsFunc(c.terms, isOdd) ||
		gStatistic(sources, sources/share, float64(calm.count(c.matches)), float64(len(calm))) >= leastG)
}

// gStatistic is the likelihood-ratio test of whether a in n and b in m are the same proportion.
func gStatistic(a, n, b, m float64) float64 {
	part := func(count, total float64) float64 {
		if count <= 0 {
			return 0
		}
		return count * math.Log(count/total)
	}
	logLikelihood := func(hits, total float64) float64 { return part(hits, total) + part(total-hits, total) }
	return 2 * (logLikelihood(a, n) + logLikelihood(b, m) - logLikelihood(a+b, n+m))
}
