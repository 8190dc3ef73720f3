package incident

import (
	"slices"
	"time"
)

const (
	// A flood outgrows the ongoing incident if it is growthTimes as big as that has lately been.
	growthTimes = 10
	// An incident cannot be outgrown for this long after it was announced, which bounds the messages.
	settling = 2 * time.Minute
	// The last seconds are left out of the comparison, or a flood that builds up would hide itself.
	buildUp = 30 * time.Second
)

// growth tells a new flood from an incident that never ends, as on a host that always drops a little.
type growth struct {
	announced time.Time
	sizes     []floodSize // as far back as a pulse can be
	streak    int         // how many seconds in a row have outgrown the incident
}

type floodSize struct {
	at      time.Time
	packets float64 // a second
}

func (g *growth) add(s *summary, ongoing bool) {
	g.sizes = slices.DeleteFunc(g.sizes, func(old floodSize) bool { return s.end.Sub(old.at) > longCalm+buildUp })
	if g.streak++; !ongoing || !s.flood || !g.outgrows(s) {
		g.streak = 0
	}
	if s.flood {
		g.sizes = append(g.sizes, floodSize{s.end, s.size})
	}
}

// outgrows compares with the second biggest second, so that one burst hides no flood.
func (g *growth) outgrows(s *summary) bool {
	var earlier []float64
	for _, old := range g.sizes {
		if s.end.Sub(old.at) > buildUp {
			earlier = append(earlier, old.packets)
		}
	}
	slices.Sort(earlier)
	return len(earlier) > 0 && s.end.Sub(g.announced) >= settling &&
		s.size >= max(growthTimes*earlier[max(len(earlier)-2, 0)], heavyDrops)
}
