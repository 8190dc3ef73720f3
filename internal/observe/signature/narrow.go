package signature

import (
	"cmp"
	"slices"

	"github.com/xdplimit/xdplimit/policy"
)

// narrow returns the cluster around a key: the key, and all else that nearly all
// of its packets share. Some of those are real clients', so a few may be left out.
func (e *evidence) narrow(g *group, rest packets, key term) cluster {
	c := cluster{signature: signature{terms: []term{key}}, members: rest.where(key.matches), group: g}
	least := len(c.members) - min(len(c.members)/10, e.room)
	require := func(t term) {
		if members := c.members.where(t.matches); len(members) >= least && !c.has(t.field) {
			c.terms, c.members = append(c.terms, t), members
		}
	}
	for f := range firstByte {
		if t, ok := c.members.shared(f, least); ok && t != whole {
			require(t)
		}
	}
	for _, t := range e.payloadTerms(&c, key, least) {
		require(t)
	}
	victim := c.members[len(c.members)/2].destination
	isVictim := func(p *packet) bool { return p.destination == victim }
	if members := c.members.where(isVictim); len(members) >= least && e.hasOther(isVictim) {
		c.to, c.members = victim, members
	}
	slices.SortFunc(c.terms, func(a, b term) int { return cmp.Compare(a.field, b.field) })
	return c
}

// hasOther reports whether any sample at all fails a test.
func (e *evidence) hasOther(matches func(*packet) bool) bool {
	fails := func(p *packet) bool { return !matches(p) }
	return slices.ContainsFunc(e.calm, fails) || slices.ContainsFunc(e.others, fails) || slices.ContainsFunc(e.pressed, fails)
}

// shared returns the value of a field that at least so many packets have, which must be most of them.
func (all packets) shared(f field, least int) (term, bool) {
	// The majority vote of Boyer and Moore, on an even spread of the packets.
	const voters = 64
	value, lead := int32(missing), 0
	for i := 0; i < len(all); i += len(all)/voters + 1 {
		if lead == 0 {
			value = all[i].value(f)
		}
		if lead--; all[i].value(f) == value {
			lead += 2
		}
	}
	spare := len(all) - least
	for i := 0; i < len(all) && spare >= 0 && value != missing; i++ {
		if all[i].value(f) != value {
			spare--
		}
	}
	return exactly(f, value), spare >= 0 && value != missing
}

// payloadTerms returns the shared bytes of the stretch of the payload that rules
// out the most calm packets. It holds the key, if that is a byte.
func (e *evidence) payloadTerms(c *cluster, key term, least int) (best []term) {
	var terms []term
	worth := map[term]float64{}
	for f := firstByte; f < fields; f++ {
		if t, ok := c.members.shared(f, least); ok {
			terms, worth[t] = append(terms, t), 1.01-c.group.collateral(t.matches)
		}
	}
	bestWorth := 0.0
	for i, first := range terms {
		reaches := func(t term) bool { return first.field <= t.field && t.field < first.field+policy.MaxPayloadBytes }
		end, sum := i, 0.0
		for ; end < len(terms) && reaches(terms[end]); end++ {
			sum += worth[terms[end]]
		}
		// A later stretch must be clearly better, or chance would move it about.
		if sum > bestWorth+0.5 && (key.field < firstByte || reaches(key)) {
			best, bestWorth = terms[i:end], sum
		}
	}
	return best
}
