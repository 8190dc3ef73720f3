package worlds

import (
	"math"
	"reflect"
	"slices"
	"testing"
	"time"
)

// These tests are of the judge itself, and need no kernel.

func someWorlds(t *testing.T) []*World {
	if *chosen != "" {
		return choose(t, *chosen)
	}
	return choose(t, "four-24s,pool,firewalls,1-12")
}

// A limiter that drops the flood and nothing else leaves the server just its clients.
func TestPerfectLimiterMeetsEveryBar(t *testing.T) {
	for _, w := range someWorlds(t) {
		spared := *w
		spared.Flood = nil
		for _, v := range (&Result{World: w, Limited: spared.Play(nil)}).Verdicts() {
			if v.Missed() {
				t.Errorf("%s: %s: %s", w.Name, w, v)
			}
		}
	}
}

func TestNoLimiterMissesABarInEveryOverload(t *testing.T) {
	for _, w := range someWorlds(t) {
		bare := w.Play(nil)
		r := &Result{w, bare, bare}
		if w.Flood != nil && w.Flood.Size >= 2 && w.Late == 0 && !slices.ContainsFunc(r.Verdicts(), Verdict.Missed) {
			t.Errorf("no bar is missed: %s", r)
		}
	}
}

func TestBotsWarmUpWithoutOverload(t *testing.T) {
	for _, w := range someWorlds(t) {
		calm := *w
		calm.Length, calm.Late = 0, 0
		if lost := slices.IndexFunc(calm.Play(nil).Seconds, func(s Second) bool { return s.Overflowed > 0 }); lost >= 0 {
			t.Errorf("%s: %s: the server overflows in second %d of calm", w.Name, w, lost)
		}
	}
}

// Timers that kept in step with the server would favour some classes.
func TestServerFavoursNobody(t *testing.T) {
	bare := choose(t, "pool")[0].Play(nil)
	even := bare.Flood.Packets.Ratio()
	for i, score := range bare.Classes {
		if got := score.Packets.Ratio(); math.Abs(got-even) > even/8 {
			t.Errorf("class %d got %.3f of its packets served, and the flood %.3f", i, got, even)
		}
	}
}

// everyOther is a limiter whose verdicts hang on the order of all packets.
type everyOther struct{ pass bool }

func (l *everyOther) Judge([]byte, int, time.Duration) (bool, []byte) {
	l.pass = !l.pass
	return l.pass, nil
}

func TestSeedDecidesEverything(t *testing.T) {
	for seed := range uint64(3) {
		if !reflect.DeepEqual(Generate(seed).Play(new(everyOther)), Generate(seed).Play(new(everyOther))) {
			t.Errorf("two plays of world %d differ", seed)
		}
	}
}
