package signature

import (
	"cmp"
	"slices"

	"github.com/xdplimit/xdplimit/maps"
	"github.com/xdplimit/xdplimit/policy"
)

const (
	most = maps.MaxSignatures
	// fewestSamples is the least that anything is concluded from.
	fewestSamples = 16
	// fewestSources keeps a few busy clients from passing for a flood.
	fewestSources = 8
	// mostCollateral is the share of real clients' packets that a signature may match.
	mostCollateral = 0.1
)

// evidence is what a search goes by. A newcomer is a source whose rank a signature can lower.
type evidence struct {
	pressed packets // newcomers' packets that met an overloaded bucket
	room    int     // how many of those passed
	calm    packets // newcomers' packets from times with no overload
	others  packets // what else arrived beside the pressed
}

// cluster is a signature with the pressed packets that it explains.
type cluster struct {
	signature
	members packets
	group   *group
	// guessed says that no calm traffic vouches for it.
	guessed bool
}

// resembles is matches, but blind to a packet's family. Otherwise the IPv6 part of a crowd
// would seem rare in calm, since its longer header and its address set it apart from the rest.
func (c *cluster) resembles(p *packet) bool {
	const longerHeader = 20
	if matches := c.matches(p); matches || p.source.Is4() == c.members[0].source.Is4() {
		return matches
	}
	twin := *p
	if twin.destination = c.to; p.source.Is4() {
		twin.header[policy.FieldLength] += longerHeader
	} else {
		twin.header[policy.FieldLength] -= longerHeader
	}
	return c.matches(&twin)
}

// find returns the signatures of a flood, the largest first, or none if nothing
// tells it from real clients. It takes clusters until the rest has room.
// The work is how many samples it went through, each as often as it did.
func find(e *evidence) (signatures []signature, work int) {
	s := &search{evidence: e, counts: make([]int32, 1<<16)}
	var clusters []cluster
	for _, g := range e.groups() {
		clusters = append(clusters, s.peel(g)...)
	}
	slices.SortStableFunc(clusters, func(a, b cluster) int { return cmp.Compare(len(b.members), len(a.members)) })
	taken := e.take(clusters)
	if !e.bearsOut(taken) {
		taken = e.take(slices.DeleteFunc(clusters, func(c cluster) bool { return c.guessed }))
	}
	return joined(taken), s.work
}

type search struct {
	*evidence
	counts []int32 // by a field's value; all zero between uses
	work   int
}

// peel takes one cluster after another out of a group, since floods come mixed.
func (s *search) peel(g *group) (clusters []cluster) {
	next := s.guess
	if len(g.references) > 0 {
		next = s.compare
	}
	for rest := g.pressed; len(clusters) < 2*most && len(rest) >= s.smallest(); {
		s.work += len(rest)
		c, found := next(g, rest)
		if !found {
			break
		}
		clusters, rest = append(clusters, c), rest.without(c.matches)
	}
	return clusters
}

// smallest is the size below which a cluster does too little harm to be worth a signature.
func (e *evidence) smallest() int { return max(fewestSamples, e.room/10) }

// take keeps clusters until what is left fits. It leaves a margin, but not at the price of a guess.
func (e *evidence) take(clusters []cluster) (taken []cluster) {
	left := len(e.pressed)
	for _, c := range clusters {
		if left > e.room || left > e.room*6/10 && !c.guessed {
			taken, left = append(taken, c), left-len(c.members)
		}
	}
	return taken
}

// joined returns as many signatures as the program holds, with one for all that are alike.
func joined(clusters []cluster) (signatures []signature) {
	for _, c := range clusters {
		isJoined := false
		for i := 0; i < len(signatures) && !isJoined; i++ {
			isJoined = signatures[i].join(c.signature)
		}
		if !isJoined && len(signatures) < most {
			signatures = append(signatures, c.signature)
		}
	}
	return signatures
}

// spike is a value that many packets share.
type spike struct {
	term
	share float64
}

// spikes returns the values that a tenth of the packets have. Real clients'
// TTLs bunch by operating system and by network, so a TTL needs a quarter. Flags
// have so few values that a flood which sets them at random can be caught set by set.
func (s *search) spikes(all packets) (spikes []spike) {
	for f := policy.FieldSourcePort; f < fields; f++ {
		least := max(len(all)/10, s.smallest())
		switch f {
		case policy.FieldTTL:
			least = max(len(all)/4, least)
		case policy.FieldTCPFlags:
			least = s.smallest()
		}
		s.histogram(all, f, func(value int32, count int) {
			if t := exactly(f, value); count >= least && t != whole {
				spikes = append(spikes, spike{t, float64(count) / float64(len(all))})
			}
		})
	}
	return spikes
}

// appeal weighs a key. A source port stands for a whole reflector, whatever the
// lengths of its answers, and real clients hardly ever share one.
func appeal(key term) float64 {
	if key.field == policy.FieldSourcePort && key.low == key.high {
		return 4
	}
	return 1
}

// whole is true of nearly every packet, and so not worth a condition.
var whole = exactly(policy.FieldFragment, 0)

// histogram visits each value that a field takes, with how often it does.
func (s *search) histogram(all packets, f field, visit func(value int32, count int)) {
	var values []int32
	for _, p := range all {
		if value := p.value(f); value != missing {
			if s.counts[value]++; s.counts[value] == 1 {
				values = append(values, value)
			}
		}
	}
	for _, value := range values {
		visit(value, int(s.counts[value]))
		s.counts[value] = 0
	}
}
