package fleet

import "hash/maphash"

const (
	sieveSlots = 1 << 15

	// A forged source is seen once. Nothing is heavy on fewer samples than this,
	// however many packets each stands for.
	sieveSamples = 4
)

// A sieve picks out, in fixed memory, the sources that keep coming and that
// send at least a given rate. Each slot follows one source, and others that
// fall on it wear its count down until one of them takes its place.
type sieve struct {
	seed  maphash.Seed
	now   float64 // seconds
	slots [sieveSlots]slot
}

type slot struct {
	tag     uint32
	samples uint32
	paidAt  float64 // when the given rate will have covered what the source sent
}

func newSieve() *sieve { return &sieve{seed: maphash.MakeSeed()} }

func (s *sieve) advance(seconds float64) { s.now += seconds }

// passes takes a sample, and reports whether its source is a second ahead of the rate.
func (s *sieve) passes(key sourceKey, amount, rate float64) bool {
	hash := maphash.Comparable(s.seed, key)
	at, tag := &s.slots[hash%sieveSlots], uint32(hash>>32)
	switch {
	case at.paidAt < s.now, at.tag != tag && at.samples == 0:
		*at = slot{tag: tag, paidAt: s.now}
	case at.tag != tag:
		at.samples--
		return false
	}
	at.samples++
	at.paidAt += amount / rate
	if at.samples < sieveSamples || at.paidAt < s.now+1 {
		return false
	}
	*at = slot{}
	return true
}
