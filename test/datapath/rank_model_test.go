package datapath

import (
	"cmp"
	"fmt"
	"net/netip"
	"time"

	"github.com/xdplimit/xdplimit/internal/frame"
	"github.com/xdplimit/xdplimit/maps"
)

const plainlyGrown = 12 * doubling

// ranked is a packet, and what the model works out about it.
type ranked struct {
	facts
	ns uint64

	established, lostCookie, counted, grown bool
	history                                 history
	pauseMs, recent                         uint64
	kinds                                   []kind
	score                                   int
	rank                                    maps.Rank // empty if it meets no shared bucket
}

func (p *ranked) ms() uint64 { return p.ns / 1e6 }

func (p *ranked) isRegular() bool {
	return p.established || p.history >= atUsualRate && p.history < atUsualRate+usualRates
}

type flow struct{ from, to netip.AddrPort }

// connection is one in a sandbox, where the host accepts each SYN that is let in.
type connection struct {
	open   bool
	seq    uint32 // of the ACK that opened it
	expiry uint64 // in seconds
}

// ranker follows docs/ranks.md. It outlasts a policy, as the program's counts do.
type ranker struct {
	senders
	services    map[uint64]*serviceModel
	firstMs     uint64
	connections map[flow]*connection
	// The times at which the budgets will be full again.
	adminBudget, cookieBudget uint64
}

func newRanker() *ranker {
	return &ranker{
		senders:  senders{map[netip.Prefix][]*sender{}, map[uint64]firstTries{}, map[uint64]neighbourhood{}},
		services: map[uint64]*serviceModel{}, connections: map[flow]*connection{},
	}
}

func (p *ranked) flow() flow {
	return flow{netip.AddrPortFrom(p.from, p.sourcePort), netip.AddrPortFrom(p.to, p.port)}
}

func (r *ranker) accept(p *ranked) { r.connections[p.flow()] = &connection{expiry: p.ns/1e9 + 30} }

// follow is for a TCP segment that is no SYN.
func (r *ranker) follow(p *ranked) {
	switch c, now := r.connections[p.flow()], p.ns/1e9; {
	case c == nil:
	case !c.open:
		if p.established = now < c.expiry && p.tcpFlags&(frame.SYN|frame.RST|frame.ACK) == frame.ACK; p.established {
			*c = connection{true, p.seq, now + 24*60*60}
		}
	case now < c.expiry:
		p.established = true
	case p.seq == c.seq:
		p.established, c.expiry = true, now+2
	}
	if !p.established && p.tcpFlags == frame.RST && p.ns < r.cookieBudget+3e9 {
		r.hearReset(p)
	}
}

func (r *ranker) hearReset(p *ranked) {
	m := r.recall(p)
	if since, _ := r.sinceFirstTry(p); m == nil && since <= 3000 {
		m = r.remember(p, notKnown)
	}
	if m == nil || p.ms()-m.seenMs > 3000 {
		return
	}
	if m.cookieFlow == flowMark(p.facts) {
		if m.cookieFlow = 0; p.seq != realCookie([2]uint64{}, p.facts) {
			return
		}
		m.proven = true
	}
	m.answered = true
}

// checkAnswer returns what is wrong with the number that the answer to a SYN acknowledges.
func (r *ranker) checkAnswer(p *ranked, answer []byte) error {
	r.cookieBudget = max(r.cookieBudget, p.ns) + 1e9/200_000
	want := p.seq
	if m := r.recall(p); p.lostCookie {
		m.cookieFlow = 0
	} else if p.history == hasAnswered && p.grown && m.cookieFlow == 0 {
		m.cookieFlow, want = flowMark(p.facts), realCookie([2]uint64{}, p.facts)
	}
	if got, _ := read(answer); got.ack != want {
		return fmt.Errorf("the answer acknowledges %d, want %d", got.ack, want)
	}
	return nil
}

func (p *ranked) allKinds() []kind {
	sort := 0
	for i, is := range []bool{p.isSegment(), p.established, p.syn} {
		if is {
			sort = i + 1
		}
	}
	halfDoublings := func(amount uint64) int { return logOf(amount+1) / (doubling / 2) }
	hi, lo := halves(p.to)
	kinds := []kind{
		{byHistory, 4*int(p.history) + sort},
		{byPace, halfDoublings(p.recent / onePacket)},
		{byPause, halfDoublings(p.pauseMs)},
		{byLength, p.ipLength % 256},
		{byTTL, int(p.ttl)},
		{byFirstByte, int(p.firstByte)},
		hashedKind(byDestination, hi^lo),
		hashedKind(bySourcePort, uint64(cmp.Or(p.sourcePort, p.icmpType))),
	}
	for i, w := range byPrefix {
		kinds = append(kinds, hashedKind(w, prefixBits(p.from, i+1)))
	}
	return kinds
}

func (r *ranker) service(p *ranked) *serviceModel {
	place := servicePlace(p.facts)
	if r.services[place] == nil {
		r.services[place] = &serviceModel{tallies: map[kind]*tally{}, stride: 1}
	}
	return r.services[place]
}

func (r *ranker) rank(p *ranked, atAdminPort bool) {
	r.meet(p)
	s := r.service(p)
	p.kinds, p.counted = p.allKinds(), isSampled(p.facts, p.ns, p.recent, s.strideAt(p.ms()))
	p.score = s.growthOf(p.kinds[0]) // history counts twice
	for _, k := range p.kinds {
		p.score += s.growthOf(k)
	}
	if grown := s.growthOf(p.kinds[0]); s.wasShort && s.calmMs >= 2000 && !p.isRegular() && p.history < again && grown < doubling/2 {
		p.score = min(p.score, 4*grown+2*doubling)
	}
	if p.isRegular() {
		p.score, p.rank = min(p.score/2, 4*s.growthOf(p.kinds[0])+doubling), maps.Known
	} else if p.score, p.rank = p.score+doubling+luckOf(p.from), maps.Suspect; !s.wasShort {
		p.score += 2 * doubling
	}
	s.scoreQuery(p)
	p.grown = p.score >= plainlyGrown && s.isUnusual
	switch {
	case p.established:
		p.rank = maps.Established
	case p.rank == maps.Known || p.grown:
	case p.history >= again:
		p.rank = maps.Returning
	default:
		p.rank = maps.Stranger
	}
	// The budget holds a second's worth, of which each rank may use an eighth less than the one before.
	for i, rank := range maps.Ranks {
		if atAdminPort && p.rank == rank && r.adminBudget+uint64(time.Millisecond) <= p.ns+uint64(time.Second)/8*uint64(8-i) {
			p.rank = maps.Admin
		}
	}
}

// conclude is for each packet that was ranked.
func (r *ranker) conclude(p *ranked, admitted, refused, metOverload bool) {
	if admitted && p.rank == maps.Admin {
		r.adminBudget = max(r.adminBudget, p.ns) + uint64(time.Millisecond)
	}
	calm := admitted && !metOverload
	if calm {
		r.learn(p)
	}
	if p.counted {
		s := r.service(p)
		r.firstMs = cmp.Or(r.firstMs, p.ms())
		s.updatedMs = cmp.Or(s.updatedMs, r.firstMs)
		s.count(p.kinds, calm, refused, p.ms(), r.services)
	}
}
