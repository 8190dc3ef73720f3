// Package impact estimates how real clients fare in the shared buckets.
//
// No packet says whether it is real. But real clients send in a flood about what they sent in calm, so
// of a kind of traffic that has grown tenfold, a tenth is real. Its real packets are refused no more
// often than the rest, since the ranking favours them. Summed over the kinds of one way of sorting
// packets, such as by length, that bounds the clients' loss. The way that best tells the flood apart gives
// the tightest bound. If none does, the bound is too loose to be a figure, and the answer is "cannot tell".
package impact

import (
	"math"
	"time"

	"github.com/xdplimit/xdplimit/bpf"
	"github.com/xdplimit/xdplimit/maps"
)

const (
	// A limiter that starts in a mild flood takes that for calm, until the burst is used up. So it
	// must have seen so much calm before it speaks of regular clients, and then of the others.
	calmForRegulars, calmForAll = 3 * time.Second, 10 * time.Second
	// While nothing is refused, only traffic beyond so many times that of calm counts as flood.
	ordinaryRise = 1.5
)

// service is one service between two readings.
type service struct {
	before, after *maps.ServiceCounts
	seconds       float64
}

func estimate(before, after *maps.ServiceCounts, over time.Duration) (c Counts) {
	if before == nil {
		before = new(maps.ServiceCounts)
	}
	s := service{before, after, over.Seconds()}
	all, inCalm := s.seen(before.Total, after.Total)
	regular, newInCalm := s.byHistory()
	switch {
	case all.Refused == 0:
		others := max(min(all.Packets, inCalm)-regular.Packets, 0)
		return Counts{Regular: regular, New: Part{Packets: others}, Flood: Part{Packets: max(all.Packets-ordinaryRise*inCalm, 0)}}
	case after.Calm < calmForRegulars || after.Calm < calmForAll && 1-regular.Loss() < well:
		return Counts{Unknown: all}
	case after.Calm < calmForAll:
		return Counts{Regular: regular, Unknown: Part{all.Packets - regular.Packets, all.Refused - regular.Refused}}
	}
	lost := s.leastLoss()
	c.Regular = Part{regular.Packets, min(regular.Refused, lost)}
	c.New = Part{max(newInCalm, inCalm-regular.Packets), lost - c.Regular.Refused}
	c.Flood.Packets = max(all.Packets-inCalm, 0)
	c.Flood.Refused = min(max(all.Refused-lost, 0), c.Flood.Packets)
	return c
}

// seen returns a kind's traffic, and how much there would have been in calm.
func (s service) seen(before, after maps.KindCount) (traffic Part, inCalm float64) {
	return Part{float64(after.Packets - before.Packets), float64(after.Refused - before.Refused)}, float64(after.InCalm) * s.seconds
}

// clients returns the part of a kind's traffic that calm accounts for. In a large
// flood one sample stands for many packets, so a sample or two more is no growth.
func (s service) clients(kind int) Part {
	traffic, inCalm := s.seen(s.before.Kinds[kind], s.after.Kinds[kind])
	if inCalm > 0 && traffic.Packets <= inCalm+2*float64(s.after.Stride-1) {
		return traffic
	}
	return Part{inCalm, inCalm * traffic.Loss()}
}

// byHistory returns the traffic of open connections and known sources, and how much all others sent in calm.
func (s service) byHistory() (regular Part, newInCalm float64) {
	const openConnections = 2 // see history_kind
	for kind := bpf.ByHistory; kind < bpf.ByPace; kind++ {
		if history := kind % bpf.Histories; kind/bpf.Histories == openConnections || history >= bpf.AtUsualRate || history == bpf.Vouched {
			regular.add(s.clients(kind))
		} else {
			newInCalm += float64(s.after.Kinds[kind].InCalm) * s.seconds
		}
	}
	return regular, newInCalm
}

// ways lists where the kinds of each way begin and end.
var ways = []int{
	bpf.ByHistory, bpf.ByPace, bpf.ByPause, bpf.ByLength, bpf.ByTTL, bpf.ByFirstByte, bpf.ByDestinationAddress,
	bpf.BySourcePort, bpf.ByWidePrefix, bpf.ByPrefix, bpf.ByNarrowPrefix, bpf.ByQueryType,
}

func (s service) leastLoss() float64 {
	least := math.Inf(1)
	for way := range len(ways) - 1 {
		var sum Part
		for kind := ways[way]; kind < ways[way+1]; kind++ {
			sum.add(s.clients(kind))
		}
		least = min(least, sum.Refused)
	}
	return least
}
