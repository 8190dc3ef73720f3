package datapath

import (
	"cmp"
	"math"
	"net/netip"
	"slices"
)

// The model of senders.h and of the tables that it reads. No two sources compete for a place in it.

// history is a kind of sender. Those of known ones follow, by usual rate and then by excess.
type history int

const (
	firstTry history = iota
	firstTryNearby
	again
	againNearby
	hasAnswered
	hasProved
	atUsualRate
	usualRates = 6

	neverSeen = math.MaxUint32 // as a pause
)

// sender is a source at one service.
type sender struct {
	seenInCalm, known, answered, proven, nearby bool

	service        uint64
	cookieFlow     int // that has a real cookie out; 0 for none
	seenMs, recent uint64
	weight, spanMs uint64 // make up its usual rate
}

// firstTries are the last few that share a word, the newest first.
type firstTries struct {
	tags []uint64
	tick uint64
}

type neighbourhood struct{ tag, tick uint64 }

type senders struct {
	memories       map[netip.Prefix][]*sender
	tries          map[uint64]firstTries
	neighbourhoods map[uint64]neighbourhood
}

func weightOf(f facts) uint64 { return 1 + uint64(f.length)/256 }

func flowMark(f facts) int { return 1 + int(f.sourcePort)%255 }

// The most that a memory is worth if its source came once, or is not known.
const seenOnce, notKnown = 1 << 20, 2 << 20

// worth is 0 for a memory that has been forgotten.
func (m *sender) worth(nowMs uint64) uint64 {
	switch idle := nowMs - m.seenMs; {
	case m.service == 0 || idle > 15*60_000 || idle > 60_000 && !m.seenInCalm:
		return 0
	case m.known:
		return 3<<20 - idle
	case m.proven || m.weight > 0:
		return 2<<20 - idle
	default:
		return 1<<20 - idle
	}
}

func (s *senders) recall(p *ranked) *sender {
	for _, m := range s.memories[prefixOf(p.from, 32, 64)] {
		if m.service == serviceHash(p.facts) && m.worth(p.ms()) > 0 {
			return m
		}
	}
	return nil
}

// remember returns a new memory, which is kept if there is room. A source has room for seven services.
func (s *senders) remember(p *ranked, mostWorth uint64) *sender {
	source := prefixOf(p.from, 32, 64)
	for len(s.memories[source]) < 7 {
		s.memories[source] = append(s.memories[source], &sender{})
	}
	places := s.memories[source]
	m := &sender{service: serviceHash(p.facts), seenMs: p.ms(), recent: weightOf(p.facts) * onePacket}
	old := slices.MinFunc(places, func(a, b *sender) int { return cmp.Compare(a.worth(p.ms()), b.worth(p.ms())) })
	if at := slices.IndexFunc(places, func(other *sender) bool { return other.service == m.service }); at >= 0 {
		old = places[at]
	} else if old.worth(p.ms()) > mostWorth {
		return m
	}
	*old = *m
	return old
}

// sinceFirstTry returns the milliseconds since, and what the word holds once this try is noted.
func (s *senders) sinceFirstTry(p *ranked) (uint64, firstTries) {
	word, tag := firstTryPlace(p.facts)
	tries, tick := s.tries[word], p.ns>>24
	age := 17 * (max((tick-tries.tick+1)%4096, 1) - 1) // its clock starts again every 69 s
	if age > 11_500 {
		tries.tags = nil
	}
	switch at := slices.Index(tries.tags, tag); {
	case at == 0:
		return age, tries
	case at > 0:
		return max(age, 1000), tries
	}
	return neverSeen, firstTries{append([]uint64{tag}, tries.tags[:min(len(tries.tags), 3)]...), tick}
}

func (s *senders) isNearby(p *ranked) bool {
	word, tag := neighbourhoodPlace(p.facts)
	heard := s.neighbourhoods[word]
	return heard.tag == tag && p.ns>>36-heard.tick <= 13
}

// meet fills in a packet's history and pace.
func (s *senders) meet(p *ranked) {
	m := s.recall(p)
	if m == nil {
		word, _ := firstTryPlace(p.facts)
		if p.pauseMs, s.tries[word] = s.sinceFirstTry(p); p.pauseMs == neverSeen {
			if s.isNearby(p) {
				p.history = firstTryNearby
			}
			return
		}
		m = s.remember(p, notKnown)
		m.seenMs, m.nearby = p.ms()-p.pauseMs, s.isNearby(p)
	}
	p.pauseMs = p.ms() - m.seenMs
	p.recent = m.recent >> (p.pauseMs / 512)
	p.recent -= p.recent * (p.pauseMs % 512) / 1024
	m.weight >>= p.pauseMs / (m.spanMs + 1000)
	p.history = m.historyOf(p)
	p.lostCookie = p.syn && m.cookieFlow == flowMark(p.facts)
	m.proven = m.proven || p.established
	if p.pauseMs > 0 || p.recent < onePacket<<18 {
		m.seenMs, m.recent = p.ms(), p.recent+weightOf(p.facts)*onePacket
	}
}

func (m *sender) historyOf(p *ranked) history {
	switch {
	case m.known:
		own, usual := weightOf(p.facts)*onePacket, m.weight*onePacket*1024/max(m.spanMs, 1)
		h := atUsualRate + history(min(logOf(4*usual/onePacket+1)/(2*doubling), usualRates-1))
		if excess := logOf(p.recent+own) - logOf(usual+own) - doubling/4; excess > 0 {
			h += usualRates * history(min(excess/doubling+1, 3))
		}
		return h
	case m.proven:
		return hasProved
	case m.answered:
		return hasAnswered
	case m.nearby || m.seenInCalm:
		return againNearby
	}
	return again
}

// learn is for a packet that found calm.
func (s *senders) learn(p *ranked) {
	if p.pauseMs >= 1000 || p.counted {
		word, tag := neighbourhoodPlace(p.facts)
		s.neighbourhoods[word] = neighbourhood{tag, p.ns >> 36}
	}
	m := s.recall(p)
	if m == nil && p.history < again {
		m = s.remember(p, seenOnce)
	} else if m == nil {
		m = s.remember(p, math.MaxUint64)
	}
	if !m.seenInCalm {
		if m.seenInCalm = true; p.history >= again {
			m.weight = 1
		}
		return
	}
	m.spanMs, m.weight = m.spanMs+min(p.pauseMs, 16_000), m.weight+weightOf(p.facts)
	m.known = m.known || m.spanMs >= 1000 || m.weight > math.MaxUint16
	if m.spanMs > 48_000 || m.weight > math.MaxUint16 {
		m.spanMs, m.weight = m.spanMs/2, (m.weight+1)/2
	}
}
