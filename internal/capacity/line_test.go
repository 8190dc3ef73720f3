package capacity

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/xdplimit/xdplimit/control/sockets"
)

// isHeld reports whether requests that come at a rate start a hold. The function says when each is answered.
func isHeld(rate float64, answerAt func(came float64) float64) bool {
	type request struct {
		id             uint64
		came, answered float64
	}
	var open []request
	var l line
	v, start, made := valve{place: place{kind: requests}}, time.Unix(1e9, 0), 0
	for at := slowly; at < 30*time.Second && v.rate == 0; at += slowly {
		for ; float64(made)/rate < at.Seconds(); made++ {
			open = append(open, request{uint64(made), float64(made) / rate, answerAt(float64(made) / rate)})
		}
		open = slices.DeleteFunc(open, func(r request) bool { return r.answered <= at.Seconds() })
		var seen []sockets.Request
		for _, r := range open {
			seen = append(seen, sockets.Request{ID: sockets.RequestID{Connection: r.id}, Age: at - time.Duration(r.came*1e9)})
		}
		v.step(l.read(start.Add(at), seen), Flow{Passed: rate * slowly.Seconds()}, load{now: rate, grown: true}, slowly, false)
	}
	return v.rate > 0
}

func TestOnlyRequestsThatWaitForEachOtherStartAHold(t *testing.T) {
	for seed := range uint64(15) {
		r := rand.New(rand.NewPCG(seed, 3))
		rate, wait, free := between(r, 40, 300), between(r, 0.3, 20), 0.0
		if isHeld(rate, func(came float64) float64 { return came + wait }) {
			t.Errorf("%.0f polls a second, of %.1f s each, are held", rate, wait)
		}
		if isHeld(rate, func(came float64) float64 { return came + wait*r.ExpFloat64() }) {
			t.Errorf("%.0f polls a second, of %.1f s on average, are held", rate, wait)
		}
		inTurn := func(came float64) float64 {
			if r.IntN(5) == 0 {
				return came + 30 // a long poll among them
			}
			free = max(free, came) + 2/rate
			return free + 0.1*r.ExpFloat64()
		}
		if !isHeld(rate, inTurn) {
			t.Errorf("%.0f requests a second, to a server that takes half, are not held", rate)
		}
	}
}
