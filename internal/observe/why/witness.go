package why

import (
	"math"
	"net/netip"
	"slices"
	"time"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/maps"
	"github.com/xdplimit/xdplimit/policy"
)

// witness watches a source's real packets while the program is being asked. A
// fast bucket has room again microseconds after a batch of packets, so looks
// alone would clear a source that is losing nearly everything.
type witness struct {
	source netip.Prefix
	since  time.Time
	rules  map[string]*testimony
}

// testimony is what one rule's limits did with the source's packets.
type testimony struct {
	offered, refused int
	refusal          control.Sample
}

// meetsLimits relies on a limit's reason being the name of its scope.
func meetsLimits(reason control.Reason) bool {
	return reason == maps.Within || reason.IsAnswer() || reason.Per() != ""
}

func newWitness(source netip.Addr) *witness {
	return &witness{maps.SourceOf(source), time.Now(), map[string]*testimony{}}
}

func (w *witness) see(s control.Sample) {
	if !w.source.Contains(s.Source) || !meetsLimits(s.Reason) || s.Time.Before(w.since) {
		return
	}
	if w.rules[s.Rule] == nil {
		w.rules[s.Rule] = &testimony{}
	}
	t := w.rules[s.Rule]
	t.offered += s.Weight
	if s.Reason != maps.Within {
		t.refused += s.Weight
		t.refusal = s
	}
}

// correct lets real refusals speak where there were any.
func (w *witness) correct(a *Answer) {
	t := w.rules[a.Rule]
	if t == nil || t.refused == 0 || !meetsLimits(a.Reason) {
		return
	}
	a.Offered = math.Round(float64(t.offered) / time.Since(w.since).Seconds())
	a.Refused = float64(t.refused) / float64(t.offered)
	if a.Reason == maps.Within {
		s := t.refusal
		a.take(control.Verdict{Drop: s.Drop, Observed: s.Observed, Reason: s.Reason, Rule: s.Rule, Rank: a.Rank})
		a.Limits = limitsWhere(a.Status.Policy, a.Rule, func(id policy.LimitID) bool {
			if id.Per.Scope().Shared && a.Hold != nil && !slices.Contains(a.Status.Overloaded, id) {
				return false // samples do not tell a hold from the fixed limits beside it
			}
			return string(id.Per) == string(s.Reason) || s.Reason.IsAnswer() && id.Per.Scope().Shared
		})
	}
}
