package datapath

import "math"

// The model of growth.h. Logarithms are in eighths of a doubling, and counts in sixteenths of a packet.
const (
	doubling  = 8
	onePacket = 16
	latelyMs  = 128
)

// logOf keeps the ten highest bits of a number, as far as two steps of seven bits reach.
func logOf(x uint64) int {
	dropped := 0
	for ; x >= 1024 && dropped < 14; dropped += 7 {
		x >>= 7
	}
	return int(doubling*math.Log2(float64(min(max(x, 1), 1023)))) + doubling*dropped
}

// way is one in which packets differ. A kind has not grown while it gains less than a part of the service's rate in calm.
type way struct {
	name       string
	freePart   uint64
	ofTheWhole bool // growth counts half as far as the whole service has grown as much
}

var (
	byHistory     = &way{"history", 32, false}
	byPace        = &way{"pace", 16, false}
	byPause       = &way{"pause", 16, false}
	byLength      = &way{"length", 64, true}
	byTTL         = &way{"TTL", 64, true}
	byFirstByte   = &way{"first byte", 64, true}
	byDestination = &way{"destination", 64, true}
	bySourcePort  = &way{"source port", 8, true}
	byPrefix      = [3]*way{{"/8", 8, true}, {"/16", 8, true}, {"/24", 8, true}}
)

type kind struct {
	*way
	value int
}

type tally struct {
	lately, inCalm uint64
	growth         int
}

// serviceModel is what has been counted at one service.
type serviceModel struct {
	tallies   map[kind]*tally
	total     tally
	stride    uint64 // one packet in so many is counted
	due       uint64
	updatedMs uint64
	calmMs    uint64
	wasCalm   bool

	wasShort, isUnusual bool
	peak, rise          uint64 // of past bursts, and of the present one
	refusedSinceRise    uint64
	doubledIn           uint64 // one more than the last period in which it had doubled
	domainsModel
}

func (s *serviceModel) growthOf(k kind) int {
	if t := s.tallies[k]; t != nil {
		return t.growth
	}
	return 0
}

// strideAt is 1 once the counted packets have become too few for regular updates.
func (s *serviceModel) strideAt(nowMs uint64) uint64 {
	if nowMs >= s.updatedMs+latelyMs {
		return 1
	}
	return s.stride
}

func (t *tally) add(amount uint64, calm bool) {
	if t.lately += amount; calm {
		t.inCalm += amount
	}
}

func (s *serviceModel) count(kinds []kind, calm, refused bool, nowMs uint64, all map[uint64]*serviceModel) {
	stride := s.strideAt(nowMs)
	if refused {
		s.refusedSinceRise += stride
	}
	for _, k := range kinds {
		if s.tallies[k] == nil {
			s.tallies[k] = &tally{}
		}
		s.tallies[k].add(stride*onePacket, calm)
	}
	s.total.add(stride*onePacket, calm)
	s.wasCalm = s.wasCalm || calm
	if elapsed := nowMs - s.updatedMs; s.total.lately >= s.due || elapsed >= latelyMs/2 {
		s.updatedMs = nowMs
		s.update(elapsed, all)
	}
}

func (s *serviceModel) followBursts() {
	switch lately := s.total.lately; {
	case !s.wasShort && lately > s.rise:
		s.rise, s.refusedSinceRise = lately, 0
	case lately < s.rise/2 && s.refusedSinceRise <= 3*s.rise/onePacket:
		s.peak, s.rise = max(s.peak, s.rise), 0
	case lately < s.rise/2:
		s.rise = 0
	}
	s.isUnusual = s.wasShort || s.calmMs >= 2000 && s.total.lately > s.peak*5/4
}

// noteDoubled returns how many services have doubled lately.
func (s *serviceModel) noteDoubled(all map[uint64]*serviceModel) (count uint64) {
	s.doubledIn = s.updatedMs/(2*latelyMs) + 1
	for _, other := range all {
		if other.doubledIn+1 >= s.doubledIn {
			count++
		}
	}
	return count
}

func (s *serviceModel) update(elapsedMs uint64, all map[uint64]*serviceModel) {
	const horizonMs, byChance, samples = 1 << 21, 6 * onePacket, 1024 * onePacket
	if s.wasCalm || elapsedMs > latelyMs {
		s.calmMs += elapsedMs
	}
	halvings, hasCalm := s.calmMs/horizonMs, s.wasCalm || s.calmMs >= 2000
	if !hasCalm {
		halvings = 64
	}
	s.calmMs, s.peak, s.wasShort, s.wasCalm = s.calmMs>>halvings, s.peak>>halvings, !s.wasCalm, false
	kept, calmMs := latelyMs<<16/(latelyMs+elapsedMs), max(s.calmMs, latelyMs)
	chance := byChance * calmMs / latelyMs

	age := func(t *tally, free uint64) int {
		t.lately, t.inCalm = t.lately*kept>>16, t.inCalm>>halvings
		free += chance
		now := max(t.lately*calmMs/latelyMs, t.inCalm)
		return logOf(16*(now+free)/(t.inCalm+free)) - logOf(16)
	}
	whole, usual := age(&s.total, 0), s.total.inCalm
	if !hasCalm {
		whole, usual = 0, 4*s.total.lately
	}
	if whole >= doubling {
		chance /= s.noteDoubled(all)
	}
	s.followBursts()
	for k, t := range s.tallies {
		if t.growth = age(t, usual/k.freePart); k.ofTheWhole {
			t.growth -= min(t.growth, whole) / 2
		}
	}
	s.findLeads(calmMs, usual/byDomain.freePart+byChance*calmMs/latelyMs)
	s.due = s.total.lately + max(s.total.lately/4, 16*onePacket)
	s.stride = s.total.lately/samples + 1
}
