package datapath

import (
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/internal/frame"
)

// outcome is what became of some packets.
type outcome struct{ sent, passed int }

func (o *outcome) count(passed bool) {
	if o.sent++; passed {
		o.passed++
	}
}

func (o outcome) plus(other outcome) outcome {
	return outcome{o.sent + other.sent, o.passed + other.passed}
}

func (o outcome) percent() float64 { return 100 * float64(o.passed) / float64(o.sent) }

func (o outcome) expectAtLeast(t testing.TB, percent float64, who string) {
	t.Helper()
	if o.sent == 0 || o.percent() < percent {
		t.Errorf("%s kept %d of %d, want %g%%", who, o.passed, o.sent, percent)
	}
}

func (o outcome) expectKept(t testing.TB, who string) {
	t.Helper()
	o.expectAtLeast(t, 99, who)
}

// report gives a benchmark's figure, and fails it below the least that is promised.
func (o outcome) report(b *testing.B, least float64, unit string) {
	b.Helper()
	b.ReportMetric(o.percent(), "%"+unit)
	o.expectAtLeast(b, least, unit+":")
}

// stream is traffic at a rate, with what became of it in the last play.
type stream struct {
	rate    int // a second; 0 for a pause
	packet  func(n int) frame.Packet
	poisson *rand.Rand                          // if set, the gaps are random
	then    func(frame.Packet, control.Verdict) // if set, what the sender does next

	outcome
	total int
	due   time.Time
}

func (s *stream) gap() time.Duration {
	if s.poisson != nil {
		return time.Duration(s.poisson.ExpFloat64() * float64(time.Second) / float64(s.rate))
	}
	return time.Second / time.Duration(s.rate)
}

func seeded(seed int) *rand.Rand { return rand.New(rand.NewPCG(uint64(seed), 0)) }

// from returns a stream in which some clients take turns.
func from(count, rate int, port uint16) *stream {
	return &stream{rate: rate, packet: func(n int) frame.Packet { return udp(nth(clients, int(port)<<8+n%count), port) }}
}

// repeating returns a stream of one packet.
func repeating(rate int, packet frame.Packet) *stream {
	return &stream{rate: rate, packet: func(int) frame.Packet { return packet }}
}

func forgedSource(random *rand.Rand, ipv6Wanted bool) netip.Addr {
	if ipv6Wanted {
		return ipv6(0x2a<<56|random.Uint64()>>8, 1)
	}
	return ipv4(0x20000000 + random.Uint32N(0x5f000000) + random.Uint32N(2)*0x60000000) // 32-126 and 128-222
}

// spoofed returns a stream with a random source in each packet.
func spoofed(rate int, packet frame.Packet) *stream {
	random := rand.New(rand.NewPCG(uint64(rate), uint64(packet.Port)))
	return &stream{rate: rate, packet: func(int) frame.Packet {
		packet.Source = forgedSource(random, packet.Destination.Is6())
		return packet
	}}
}

// twice makes a stream send each packet again after a while, on top of its rate.
func (b *box) twice(s *stream, apart time.Duration) *stream {
	s.then = func(p frame.Packet, _ control.Verdict) { b.after(apart, func() { b.send(p) }) }
	return s
}

// event is something that a sender does later.
type event struct {
	due time.Time
	do  func()
}

// after has play do something once a time has gone by.
func (b *box) after(wait time.Duration, do func()) {
	e := event{b.now.Add(wait), do}
	at, _ := slices.BinarySearchFunc(b.events, e, func(a, b event) int { return a.due.Compare(b.due) })
	b.events = slices.Insert(b.events, at, e)
}

func (b *box) advanceTo(at time.Time) {
	for len(b.events) > 0 && b.events[0].due.Before(at) {
		e := b.events[0]
		b.events, b.now = b.events[1:], e.due
		e.do()
	}
	b.now = at
}

// interleave has send take each stream's next packet when it is due, and returns how many passed.
func interleave(start, end time.Time, streams []*stream, send func(*stream)) (passed int) {
	for _, s := range streams {
		if s.outcome, s.due = (outcome{}), start; s.rate == 0 {
			s.due = end
		}
	}
	for {
		next := slices.MinFunc(streams, func(a, b *stream) int { return a.due.Compare(b.due) })
		if !next.due.Before(end) {
			break
		}
		send(next)
		next.total++
		next.due = next.due.Add(next.gap())
	}
	for _, s := range streams {
		passed += s.passed
	}
	return passed
}

// play sends the streams side by side, and returns how many of their packets passed.
func (b *box) play(length time.Duration, streams ...*stream) int {
	end := b.now.Add(length)
	defer b.advanceTo(end)
	return interleave(b.now, end, streams, func(s *stream) {
		b.advanceTo(s.due)
		packet := s.packet(s.total)
		v := b.send(packet)
		if s.count(!v.Drop); s.then != nil {
			s.then(packet, v)
		}
	})
}

// expectHeld checks what a shared bucket admitted in one overload.
func expectHeld(t testing.TB, passed, rate, burst int, length time.Duration) {
	t.Helper()
	if refilled := int(float64(rate) * length.Seconds()); passed < refilled || passed > refilled+burst {
		t.Errorf("%d packets passed, want %d and at most a burst of %d more", passed, refilled, burst)
	}
}

// visitors are clients that the host has never seen. Each sends one datagram,
// and sends it again from another port for as long as it is dropped.
type visitors struct {
	*stream
	served []outcome // by the first try, by the second, and so on
}

func (b *box) visitors(rate, tries int, wait time.Duration) *visitors {
	v := &visitors{served: make([]outcome, tries)}
	var follow func(p frame.Packet, passed bool, try int)
	follow = func(p frame.Packet, passed bool, try int) {
		switch v.served[try].count(passed); {
		case try+1 == tries:
		case passed:
			follow(p, true, try+1)
		default:
			p.SourcePort++
			b.after(wait, func() { follow(p, !b.send(p).Drop, try+1) })
		}
	}
	v.stream = &stream{
		rate: rate, poisson: seeded(rate), packet: func(n int) frame.Packet { return udp(nth(newcomers, n), 53) },
		then: func(p frame.Packet, verdict control.Verdict) { follow(p, !verdict.Drop, 0) },
	}
	return v
}

// crowd returns steady clients whose packets come at random. A quarter of the
// rate each is sent by clients at 0.1, 1, 10 and 100 packets a second.
func crowd(rate int) *stream {
	random := seeded(rate)
	return &stream{rate: rate, poisson: random, packet: func(int) frame.Packet {
		kind := random.IntN(4)
		count := max(rate/4*10/[]int{1, 10, 100, 1000}[kind], 1)
		return udp(nth(clients, kind<<20+random.IntN(count)), 53)
	}}
}
