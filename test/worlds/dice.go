package worlds

import (
	"math"
	"math/rand/v2"
	"slices"
	"time"
)

// dice are seeded random numbers. Each client has its own, so that it does the same with and without a limiter.
type dice struct {
	*rand.Rand
	source *rand.PCG
}

func newDice(seed, stream uint64) dice {
	source := new(rand.PCG)
	d := dice{rand.New(source), source}
	d.reset(seed, stream)
	return d
}

func (d dice) reset(seed, stream uint64) {
	const odd = 0x9e3779b97f4a7c15 // spreads small numbers over the state
	d.source.Seed((seed+1)*odd, (stream+1)*odd)
}

func (d dice) fork() dice { return newDice(d.Uint64(), d.Uint64()) }

func (d dice) chance(p float64) bool { return d.Float64() < p }

func (d dice) between(least, most float64) float64 { return least + (most-least)*d.Float64() }

func (d dice) seconds(least, most float64) time.Duration { return seconds(d.between(least, most)) }

// gap is the time to the next event of a Poisson process.
func (d dice) gap(rate float64) time.Duration { return seconds(d.ExpFloat64() / rate) }

// beat is the time to the next packet of a stream, with the jitter of a network.
func (d dice) beat(rate float64) time.Duration { return d.seconds(0.8/rate, 1.2/rate) }

// timer is a timeout as it fires, a little late. An exact one would stay in step with the server's work.
func (d dice) timer(timeout time.Duration) time.Duration { return timeout + d.seconds(0, 0.02) }

func pick[T any](d dice, choices ...T) T { return choices[d.IntN(len(choices))] }

func seconds(s float64) time.Duration { return time.Duration(s * float64(time.Second)) }

// span is a range of positive numbers.
type span struct{ least, most float64 }

// draw makes each doubling as likely as any other.
func (s span) draw(d dice) float64 { return s.least * math.Pow(s.most/s.least, d.Float64()) }

func (s span) mean() float64 {
	if s.least == s.most {
		return s.least
	}
	return (s.most - s.least) / math.Log(s.most/s.least)
}

// weights holds the running totals of some choices' weights.
type weights []float64

func (w weights) with(weight float64) weights { return append(w, w.total()+weight) }

func (w weights) total() float64 {
	if len(w) == 0 {
		return 0
	}
	return w[len(w)-1]
}

func (w weights) draw(d dice) int {
	i, _ := slices.BinarySearch(w, d.Float64()*w.total())
	return i
}

// zipf gives the nth choice a weight of 1/n.
func zipf(count int) (w weights) {
	for n := range count {
		w = w.with(1 / float64(n+1))
	}
	return w
}
