package worlds

import (
	"slices"
	"time"
)

// Limiter stands before the server.
type Limiter interface {
	// Judge is given the start of a frame. It may return a frame to send back, which is valid until the next call.
	Judge(frame []byte, length int, clock time.Duration) (pass bool, answer []byte)
}

// Share is how many of some things went well.
type Share struct{ Good, All int }

func (s *Share) count(good bool) {
	if s.All++; good {
		s.Good++
	}
}

func (s Share) plus(other Share) Share { return Share{s.Good + other.Good, s.All + other.All} }

// Ratio is 1 if nothing was counted.
func (s Share) Ratio() float64 {
	if s.All == 0 {
		return 1
	}
	return float64(s.Good) / float64(s.All)
}

// Score is what became of a class in the flood.
type Score struct {
	Kept    Share   // packets served, or queries and connections that succeeded within their retries
	Usable  Share   // sessions
	Onset   Share   // packets served in the first second
	Packets Share   // packets served
	Passed  Share   // packets that the limiter let through, whatever the server did then
	Seconds []Share // packets served in each second since the world began

	sessions []*session
}

// Outcome is what became of a world.
type Outcome struct {
	Classes []Score
	Flood   Score
	Seconds []Second
	Played  int           // packets
	Refused int           // packets of real clients that the limiter dropped
	Backlog time.Duration // the server's longest queue
}

// Second counts the packets that were lost in one, by where.
type Second struct{ Refused, Overflowed int }

// game is one play of a world.
type game struct {
	agenda
	Outcome
	world    *World
	internet *internet
	ports    []uint16
	limiter  Limiter       // nil until it is attached
	onAttach []func()      // if that is late
	idleAt   time.Duration // when the server will have worked off its queue
	frame    []byte
}

// Play plays a world behind a limiter that has the world's policy and has seen nothing yet, or with nil behind none.
func (w *World) Play(limiter Limiter) *Outcome {
	g := &game{world: w, internet: newInternet(newDice(w.Seed, 1)), ports: w.ports()}
	length := int(w.end()/time.Second) + 1
	g.Classes, g.Seconds, g.Flood.Seconds = make([]Score, len(w.Classes)), make([]Second, length), make([]Share, length)
	for i := range w.Classes {
		g.Classes[i].Seconds = make([]Share, length)
		w.Classes[i].start(&crowd{g, &w.Classes[i], &g.Classes[i], newDice(w.Seed, uint64(10+i))})
	}
	if w.Flood != nil {
		w.Flood.start(g, newDice(w.Seed, 2))
	}
	if w.Late > 0 {
		g.runUntil(w.scoredFrom())
		g.idleAt = g.now // the queue that built up before is not the limiter's doing
	}
	if g.limiter = limiter; limiter != nil {
		for _, do := range g.onAttach {
			do()
		}
	}
	g.runUntil(w.end())
	for i := range g.Classes {
		g.Classes[i].countSessions()
	}
	return &g.Outcome
}

func (g *game) isScored() bool { return g.now >= g.world.scoredFrom() }

// send takes a packet through the limiter to the server, and counts it.
func (g *game) send(p *packet, s *Score) (served bool, answer []byte) {
	served, answer = g.deliver(p, s)
	s.Seconds[g.now/time.Second].count(served)
	if g.isScored() {
		s.Packets.count(served)
		if g.now < g.world.scoredFrom()+time.Second {
			s.Onset.count(served)
		}
	}
	return served, answer
}

// deliver counts a packet in no score if s is nil.
func (g *game) deliver(p *packet, s *Score) (served bool, answer []byte) {
	g.Played++
	second := &g.Seconds[g.now/time.Second]
	pass, answer := g.judge(p)
	if g.isScored() && s != nil {
		s.Passed.count(pass)
	}
	if !pass {
		second.Refused++
		if s != nil && s != &g.Flood {
			g.Refused++
		}
		return false, answer
	}
	if served = g.serve(p); !served {
		second.Overflowed++
	}
	return served, nil
}

func (g *game) judge(p *packet) (pass bool, answer []byte) {
	if g.limiter == nil {
		return true, nil
	}
	var length int
	g.frame, length = p.appendFrame(g.frame[:0])
	return g.limiter.Judge(g.frame, length, g.world.Clock+g.now)
}

// serve queues a packet if there is room. The server works on just what the shared bucket covers.
func (g *game) serve(p *packet) bool {
	if g.world.PerRule && !slices.Contains(g.ports, p.service.Port) {
		return true
	}
	backlog := max(g.idleAt-g.now, 0) + time.Second/time.Duration(g.world.Capacity)
	if backlog > g.world.Buffer {
		return false
	}
	g.idleAt, g.Backlog = g.now+backlog, max(g.Backlog, backlog)
	return true
}
