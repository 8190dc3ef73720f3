package clients

import (
	"bytes"
	"context"
	"math/rand/v2"
	"net/netip"
	"slices"
	"time"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/internal/base/backoff"
	"github.com/xdplimit/xdplimit/internal/base/dns"
	"github.com/xdplimit/xdplimit/maps"
	"github.com/xdplimit/xdplimit/policy"
)

// Learner builds a model from samples, in bounded memory. The same samples give the same model.
type Learner struct {
	random        *rand.Rand
	calm, flooded table

	// The samples since the last step are kept apart, so that a flood cannot crowd out those of known clients.
	known, others reservoir
	waiting       []observation // the last step's, if that was calm
	wasFlooded    Flooding
}

// Flooding reports whether the packets that a rule had for a destination met a flood.
type Flooding func(rule string, to netip.Addr) bool

type observation struct {
	policy.Flow
	rule    string
	packets float64
	known   bool
}

// NewLearner goes on from an earlier model, which may be empty.
func NewLearner(earlier *Model) *Learner {
	return &Learner{
		random: rand.New(rand.NewPCG(1, 2)), calm: newTable(earlier.Calm), flooded: newTable(earlier.Flooded),
		wasFlooded: func(string, netip.Addr) bool { return false },
	}
}

// Model returns a copy of what has been learnt.
func (l *Learner) Model() *Model { return &Model{Calm: l.calm.list(), Flooded: l.flooded.list()} }

// Learnt returns a number that grows whenever the model changes.
func (l *Learner) Learnt() int { return l.calm.added + l.flooded.added }

// Knows reports whether a sample's source was seen at that port in calm, here or by the program.
func (l *Learner) Knows(s *control.Sample) bool {
	return s.Rank == maps.Known || s.Rank == maps.Established || l.calm.byKey[keyOf(&s.Flow)] != nil
}

// settled are the reasons that come ahead of any drop rule.
var settled = []control.Reason{maps.NotIP, maps.Allow, maps.Malformed, maps.Control, maps.Deny, maps.Banned, maps.Tunnel, maps.Reply}

// Add takes a sample, and keeps no part of its frame.
func (l *Learner) Add(s *control.Sample) {
	switch {
	case !s.Source.IsValid() || slices.Contains(settled, s.Reason):
	case l.Knows(s):
		l.known.add(s, l.random)
	case s.Reason == maps.Within:
		l.others.add(s, l.random)
	}
}

// Step learns from the samples since the last step. A flood begins and ends in the
// middle of one, so a step counts as calm only if those on both sides of it were too.
func (l *Learner) Step(now time.Time, isFlooded Flooding) {
	for _, o := range l.waiting {
		if !isFlooded(o.rule, o.Destination) {
			l.calm.add(&o, now, l.random)
		} else if o.known {
			l.flooded.add(&o, now, l.random)
		}
	}
	l.waiting = nil
	for _, o := range append(l.known.take(true), l.others.take(false)...) {
		if !isFlooded(o.rule, o.Destination) && !l.wasFlooded(o.rule, o.Destination) {
			l.waiting = append(l.waiting, o)
		} else if o.known {
			l.flooded.add(&o, now, l.random)
		}
	}
	l.wasFlooded = isFlooded
	l.calm.trim(l.random)
	l.flooded.trim(l.random)
}

// Find returns the agent's model. If that has no calm, it watches for a moment. That is too
// short to tell calm from a flood, so it takes only the clients that the program knows.
func Find(ctx context.Context, limiter *control.Limiter) (*Model, error) {
	const looks, pause = 5, 100 * time.Millisecond
	published := Read(limiter)
	if len(published.Calm) > 0 {
		return published, nil
	}
	watcher, err := limiter.Watch(control.Interest{})
	if err != nil {
		return nil, err
	}
	defer watcher.Close()
	l := NewLearner(published)
	for i := 0; i < looks && err == nil && backoff.Sleep(ctx, pause); i++ {
		err = watcher.Read(func(s control.Sample) { l.Add(&s) })
	}
	l.Step(time.Now(), func(string, netip.Addr) bool { return true })
	return l.Model(), err
}

// reservoir keeps a fair part of the samples that it is given.
type reservoir struct {
	kept    []observation
	offered int
}

func (r *reservoir) add(s *control.Sample, random *rand.Rand) {
	const size = 512
	at := r.offered
	if r.offered++; at < size {
		r.kept = append(r.kept, observation{})
	} else if at = random.IntN(r.offered); at >= size {
		return
	}
	r.kept[at] = observation{Flow: s.Flow, rule: s.Rule, packets: float64(s.Weight)}
	r.kept[at].Payload = bytes.Clone(s.Payload[:min(len(s.Payload), max(policy.PayloadReach, dns.QuestionEnd(s.Payload)))])
}

// take empties the reservoir. Those that it kept stand for the rest too.
func (r *reservoir) take(known bool) []observation {
	kept := r.kept
	for i := range kept {
		kept[i].packets *= float64(r.offered) / float64(len(kept))
		kept[i].known = known
	}
	*r = reservoir{}
	return kept
}
