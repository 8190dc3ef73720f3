package signature

import (
	"slices"

	"github.com/xdplimit/xdplimit/policy"
)

// A service may never have been seen in calm: the watching began in the flood, or
// nobody uses that port. Real clients still show, as a thin and varied remainder
// beneath the flood's few values. That is weaker evidence, so more of it is needed.
const (
	leastOverload = 5 // the pressed packets, as a multiple of the room
	leastVariety  = 6 // the values that a field must take among the remainder
	leastGap      = 8 // a flood's value, as a multiple of the remainder's most common
)

// usualFlags are the sets of TCP flags that clients send.
var usualFlags = []int32{
	policy.FlagSYN, policy.FlagACK, policy.FlagACK | policy.FlagPSH, policy.FlagRST, policy.FlagRST | policy.FlagACK,
	policy.FlagFIN | policy.FlagACK, policy.FlagFIN | policy.FlagACK | policy.FlagPSH,
}

func isOdd(t term) bool {
	return t.field == policy.FieldTCPFlags && !slices.Contains(usualFlags, t.low)
}

// guess finds the cluster around the most telling value.
func (s *search) guess(g *group, rest packets) (cluster, bool) {
	var best spike
	if !g.hasPorts() {
		best = spike{exactly(policy.FieldProtocol, g.protocol), 1}
	}
	for _, spike := range s.spikes(rest) {
		spike.share *= appeal(spike.term)
		// Real clients share the bytes of their protocol's header with a flood that copies it.
		if spike.field >= firstByte {
			spike.share *= 0.4
		}
		if spike.share > best.share && (isOdd(spike.term) || s.isTelling(g, rest, spike.term)) {
			best = spike
		}
	}
	if best.share == 0 {
		return cluster{}, false
	}
	c := s.narrow(g, rest, best.term)
	c.guessed = !slices.ContainsFunc(c.terms, isOdd)
	return c, len(c.members.sources()) >= fewestSources
}

func (g *group) hasPorts() bool { return g.protocol == policy.TCP || g.protocol == policy.UDP }

// isTelling reports whether real clients would hardly all share a value, going by the traffic around it.
func (e *evidence) isTelling(g *group, around packets, t term) bool {
	const bareTCP, longestEmptyTCP = 40, 100 // IPv4 with no options, and IPv6 with all
	switch {
	case g.attempt && t == exactly(policy.FieldLength, bareTCP): // real systems' SYNs have options
		return around.varies(t.field, 2)
	case t.field == policy.FieldTCPFlags,
		t.field == policy.FieldLength && g.protocol == policy.TCP && t.low <= longestEmptyTCP,
		t.field == policy.FieldSourcePort && t.low == g.port: // as NTP, IKE and SIP do
		return false
	case around.varies(t.field, leastVariety):
		return true
	}
	// Another service's payloads say nothing about this one's.
	return t.field < firstByte && slices.Concat(e.others, e.calm, e.pressed.without(g.holds)).varies(t.field, leastVariety)
}

// bearsOut reports whether the whole picture supports the clusters that were guessed.
func (e *evidence) bearsOut(clusters []cluster) bool {
	if !slices.ContainsFunc(clusters, func(c cluster) bool { return c.guessed }) {
		return true
	}
	remainder := e.pressed
	for _, c := range clusters {
		remainder = remainder.without(c.matches)
	}
	if len(e.pressed) < leastOverload*e.room || len(remainder) > e.room*5/4+fewestSamples {
		return false
	}
	return !slices.ContainsFunc(clusters, func(c cluster) bool {
		own := remainder.where(c.group.holds)
		return c.guessed && (!e.standsOut(&c, own) || e.hitsClients(&c, own))
	})
}

// standsOut reports whether a cluster towers over the remainder in some field that varies there.
func (e *evidence) standsOut(c *cluster, remainder packets) bool {
	return !c.group.hasPorts() || slices.ContainsFunc(c.terms, func(t term) bool {
		counts, commonest := map[int32]int{}, 0
		for _, p := range remainder {
			if value := p.value(t.field); value != missing {
				counts[value]++
				commonest = max(commonest, counts[value])
			}
		}
		return t.field >= policy.FieldSourcePort && len(c.members) >= leastGap*commonest && e.isTelling(c.group, remainder, t)
	})
}

// hitsClients reports whether real clients send what a cluster matches. A crowd's
// greetings may all be alike, but those that get in go on to say something else.
func (e *evidence) hitsClients(c *cluster, remainder packets) bool {
	const fewest = 3
	senders, talkers, both := c.members.sources(), remainder.sources(), 0
	for source := range talkers {
		if senders[source] {
			both++
		}
	}
	trusted := slices.Concat(e.others, e.calm).where(c.group.holds)
	return both >= max(fewest, len(talkers)/3) || trusted.count(c.resembles) >= fewest && trusted.share(c.resembles) > mostCollateral
}
