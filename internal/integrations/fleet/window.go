package fleet

import (
	"slices"
	"time"

	"github.com/xdplimit/xdplimit/policy"
)

// A windowShape is the span over which a limit counts. It is zero for a bucket.
type windowShape struct {
	period time.Duration
	slices int64 // 1 for a fixed window
}

func shapeOf(l policy.Limit) windowShape {
	switch l.Algorithm {
	case policy.FixedWindow:
		return windowShape{l.Rate.Period, 1}
	case policy.SlidingWindow:
		return windowShape{l.Rate.Period, int64(l.EffectiveSlices())}
	}
	return windowShape{}
}

func (s windowShape) isWindow() bool { return s.period > 0 }

// sliceAt is slice_at of sliding_window.h.
func (s windowShape) sliceAt(now time.Time) int64 {
	at, period := now.UnixNano(), int64(s.period)
	return at/period*s.slices + at%period*s.slices/period
}

// A window follows what a host has admitted in a limit's present window. No other
// host can be given that part, even when the load has moved on.
type window struct {
	windowShape
	recent []windowSlice // those in which something was admitted, the oldest first
}

type windowSlice struct {
	number int64
	spent  float64 // of the whole limit
}

// endRound takes what a round of so many seconds admitted, in seconds of the limit's rate.
func (w *window) endRound(now time.Time, seconds, amount float64) {
	if !w.isWindow() {
		return
	}
	present := w.sliceAt(now)
	number := present
	if w.slices > 1 { // the others hear of what expires a round late, so it is dated from its round's start
		number = w.sliceAt(now.Add(-time.Duration(seconds * float64(time.Second))))
	}
	if amount > 0 {
		if len(w.recent) == 0 || w.recent[len(w.recent)-1].number != number {
			w.recent = append(w.recent, windowSlice{number: number})
		}
		w.recent[len(w.recent)-1].spent += amount / max(seconds, w.period.Seconds()) // a round may span several windows
	}
	w.recent = slices.DeleteFunc(w.recent, func(s windowSlice) bool { return s.number <= present-w.slices || s.number > present })
}

func (w *window) spent() (part float64) {
	for _, s := range w.recent {
		part += s.spent
	}
	return part
}
