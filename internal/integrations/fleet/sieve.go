package fleet

import (
	"hash/maphash"

	"github.com/xdplimit/xdplimit/internal/base/sketch"
)

const (
	sieveSize = 50_000

	// A forged source is seen once, and that one sample may stand for thousands
	// of packets. So a source needs this many samples to count as heavy.
	sieveSamples = 4
)

// A sieve picks out, in bounded memory, the sources that keep coming and that
// send faster than a given rate.
type sieve struct {
	seed     maphash.Seed
	now      float64            // seconds
	suspects map[uint64]suspect // by a hash of the source, which is smaller
}

type suspect struct {
	samples uint64
	paidAt  float64 // when the given rate will have covered what the source sent
}

func newSieve() *sieve { return &sieve{seed: maphash.MakeSeed(), suspects: map[uint64]suspect{}} }

func (s *sieve) advance(seconds float64) { s.now += seconds }

// passes takes a sample, and reports whether its source is a second ahead of the rate.
func (s *sieve) passes(key sourceKey, amount, rate float64) bool {
	hash := maphash.Comparable(s.seed, key)
	found := s.suspects[hash]
	if found.paidAt < s.now {
		found = suspect{paidAt: s.now}
	}
	found.samples++
	found.paidAt += amount / rate
	if found.samples >= sieveSamples && found.paidAt >= s.now+1 {
		delete(s.suspects, hash)
		return true
	}
	s.suspects[hash] = found
	sketch.Trim(s.suspects, sieveSize, func(s *suspect) *uint64 { return &s.samples })
	return false
}
