package signature

import (
	"math/rand/v2"
	"net/netip"
	"slices"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/maps"
)

// samplesPerStep is about how many samples an interval keeps.
const samplesPerStep = 2000

// interval gathers the samples between two steps. It thins them so that each
// stands for equally many packets, however their weights differ.
type interval struct {
	seen    []sighting
	packets float64 // that all its samples stand for
}

type sighting struct {
	*packet
	bucket
	reason   control.Reason
	newcomer bool
	known    bool // its source was seen in calm
	headless bool
	// priority is its weight over a random number up to 1. Those above a bar are a fair sample.
	priority float64
}

// bucket names the packets that compete with each other: a rule's, or those that it has for one destination.
type bucket struct {
	rule string
	to   netip.Addr
}

// sharedRefusals are the reasons that a lower rank has a bearing on.
var sharedRefusals = []control.Reason{maps.Rule, maps.Capacity, maps.Destination, maps.Domain, maps.Cookie, maps.Truncated}

func (i *interval) add(s *control.Sample, known bool, random *rand.Rand) {
	if !s.Source.IsValid() || s.Reason != maps.Within && !slices.Contains(sharedRefusals, s.Reason) {
		return
	}
	i.packets += float64(s.Weight)
	priority := float64(s.Weight) / (1 - random.Float64())
	if priority < i.bar() {
		return
	}
	i.seen = append(i.seen, sighting{
		packet: packetOf(&s.Flow), bucket: bucket{rule: s.Rule}, reason: s.Reason, priority: priority,
		newcomer: s.Rank != maps.Known && s.Rank != maps.Established, known: known, headless: s.Headless,
	})
	if len(i.seen) >= 2*samplesPerStep {
		i.thin()
	}
}

func (i *interval) bar() float64 { return max(1, i.packets/samplesPerStep) }

func (i *interval) thin() {
	i.seen = slices.DeleteFunc(i.seen, func(s sighting) bool { return s.priority < i.bar() })
}

// overloads returns the buckets that refused at least one newcomer's packet in twenty.
func (i *interval) overloads() map[bucket]bool {
	byDestination := map[string]bool{}
	for _, s := range i.seen {
		if s.reason == maps.Destination {
			byDestination[s.rule] = true
		}
	}
	offered, refused := map[bucket]int{}, map[bucket]int{}
	for n := range i.seen {
		s := &i.seen[n]
		if byDestination[s.rule] {
			s.to = s.destination
		}
		if s.newcomer {
			offered[s.bucket]++
		}
		if s.newcomer && s.reason != maps.Within {
			refused[s.bucket]++
		}
	}
	overloaded := map[bucket]bool{}
	for b, count := range refused {
		if 20*count >= offered[b] {
			overloaded[b] = true
		}
	}
	return overloaded
}

// split returns the evidence on the overloaded buckets, and the newcomers' packets that met none.
// A later fragment takes room but is no evidence, since it gets the verdict of the first.
func (i *interval) split(overloaded map[bucket]bool) (e evidence, calm []sighting) {
	for _, s := range i.seen {
		pressed := s.newcomer && overloaded[s.bucket]
		if pressed && s.reason == maps.Within {
			e.room++
		}
		switch {
		case s.headless:
		case pressed:
			e.pressed = append(e.pressed, s.packet)
		case s.newcomer:
			calm = append(calm, s)
		default:
			e.others = append(e.others, s.packet)
		}
	}
	return e, calm
}

func packetsOf(sightings []sighting) packets {
	all := make(packets, len(sightings))
	for i, s := range sightings {
		all[i] = s.packet
	}
	return all
}
