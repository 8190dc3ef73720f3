package signature

import (
	"math/rand/v2"
	"net/netip"
	"slices"
	"time"
)

const (
	// A young baseline learns quickly. After that it learns slowly, so that it spans many minutes.
	youngBaseline, grownBaseline, fullBaseline = 256, 1024, 4096
	quickSources, slowSources                  = 128, 8 // in one step

	// probation keeps out the start of a flood that takes a while to overload its bucket.
	probation = 5 * time.Second
)

// baseline is what newcomers send in calm.
type baseline struct {
	packets packets
	waiting []lesson // oldest first
}

type lesson struct {
	sighting
	at     time.Time
	steady bool
}

// doubt forgets the packets that turn out to have come just ahead of a flood.
func (b *baseline) doubt(flooded func(*sighting) bool) {
	b.waiting = slices.DeleteFunc(b.waiting, func(l lesson) bool { return flooded(&l.sighting) })
}

// learn takes the packets of a calm step. A young baseline cannot wait out the
// probation, so it goes by whether the step was steady or busier than usual.
func (b *baseline) learn(now time.Time, calm []sighting, steady bool, random *rand.Rand) {
	b.waiting = slices.DeleteFunc(b.waiting, func(l lesson) bool {
		trusted := now.Sub(l.at) >= probation || l.steady && len(b.packets) < youngBaseline
		if trusted {
			b.packets = append(b.packets, l.packet)
		}
		return trusted
	})
	if len(b.packets) >= fullBaseline {
		b.packets = b.packets.where(func(*packet) bool { return random.IntN(2) == 0 })
	}
	sources := quickSources
	if len(b.packets) >= grownBaseline {
		sources = slowSources
	}
	for _, s := range represent(calm, sources, random) {
		b.waiting = append(b.waiting, lesson{s, now, steady})
	}
}

// represent picks at most so many sources, and of each its first packet and one
// other. Greetings are few among all packets, but every client needs its own to pass.
func represent(all []sighting, sources int, random *rand.Rand) (picked []sighting) {
	var order []netip.Addr
	sent := map[netip.Addr][]int{}
	for i, s := range all {
		if sent[s.source] == nil {
			order = append(order, s.source)
		}
		sent[s.source] = append(sent[s.source], i)
	}
	random.Shuffle(len(order), func(i, j int) { order[i], order[j] = order[j], order[i] })
	for _, source := range order[:min(len(order), sources)] {
		own := sent[source]
		if picked = append(picked, all[own[0]]); len(own) > 1 {
			picked = append(picked, all[own[1+random.IntN(len(own)-1)]])
		}
	}
	return picked
}
