package incident

import (
	"slices"
	"time"
)

const (
	// A flood outgrows the ongoing incident if it is growthTimes as big as that has lately been.
	growthTimes = 10
	// From then on, a second is calm unless it is backgroundTimes as big as that was.
	backgroundTimes = 2
	// An incident cannot be outgrown for this long after it was announced, which bounds the messages.
	settling = 2 * time.Minute
	// The last seconds are left out of the comparison, or a flood that builds up would hide itself.
	buildUp = 30 * time.Second
)

// growth tells a new flood from an incident that never ends, as on a host that always drops a little.
type growth struct {
	announced  time.Time
	sizes      []floodSize // as far back as a pulse can be
	streak     int         // how many seconds in a row have outgrown the incident
	background floodSize   // of the incident that was outgrown, and when anything like a flood was last seen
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

func (g *growth) outgrows(s *summary) bool {
	earlier := g.earlierSize(s)
	return earlier > 0 && s.end.Sub(g.announced) >= settling && s.size >= max(growthTimes*earlier, heavyDrops)
}

// noteOutgrown takes the size of the incident that has just been outgrown for the host's background.
func (g *growth) noteOutgrown(s *summary) { g.background = floodSize{s.end, g.earlierSize(s)} }

// exceedsBackground lets a flood end though the host goes on dropping a little. A long calm clears the background.
func (g *growth) exceedsBackground(s *summary) bool {
	if s.end.Sub(g.background.at) > longCalm {
		g.background.packets = 0
	}
	g.background.at = s.end
	return s.size > backgroundTimes*g.background.packets
}

// earlierSize returns that of the second biggest second, so that one burst hides no flood.
func (g *growth) earlierSize(s *summary) float64 {
	var earlier []float64
	for _, old := range g.sizes {
		if s.end.Sub(old.at) > buildUp {
			earlier = append(earlier, old.packets)
		}
	}
	if len(earlier) == 0 {
		return 0
	}
	slices.Sort(earlier)
	return earlier[max(len(earlier)-2, 0)]
}
