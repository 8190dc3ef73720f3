package datapath

import (
	"math/bits"
	"slices"
	"testing"
	"time"

	"github.com/xdplimit/xdplimit/bpf"
	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/internal/frame"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
	"github.com/xdplimit/xdplimit/maps"
)

const roundTrip = 20 * time.Millisecond

// diallers are new clients that connect as Linux does, and then make a request.
type diallers struct {
	*stream
	box        *box
	firewalled bool

	begun     int
	waits     []time.Duration // for the SYN that was accepted
	swallowed int             // answers of the real server that a firewall dropped
	requests  outcome         // whose five packets all passed
}

func (b *box) diallers(rate int, firewalled bool) *diallers {
	d, random := &diallers{box: b, firewalled: firewalled}, seeded(rate)
	d.stream = &stream{rate: rate, poisson: random, packet: func(int) frame.Packet {
		syn := tcp(forgedSource(random, false), 443, frame.SYN)
		syn.SourcePort, syn.Seq = uint16(random.Uint32()), random.Uint32()
		return syn
	}}
	d.then = func(syn frame.Packet, v control.Verdict) {
		d.begun++
		first := &dial{diallers: d, syn: syn, began: b.now}
		first.wall.letsOut(syn)
		first.hear(v)
	}
	return d
}

func (d *diallers) forget() { d.begun, d.waits, d.requests = 0, nil, outcome{} }

func (d *diallers) within(limit time.Duration) outcome {
	late := slices.DeleteFunc(slices.Clone(d.waits), func(wait time.Duration) bool { return wait <= limit })
	return outcome{d.begun, len(d.waits) - len(late)}
}

type dial struct {
	*diallers
	syn     frame.Packet
	wall    firewall
	began   time.Time
	retries int
}

// retryAfter sends the SYN again, unless something else has by then.
func (d *dial) retryAfter(wait time.Duration) {
	retries := d.retries
	d.box.after(wait, func() {
		if d.retries == retries {
			d.retries++
			d.wall.letsOut(d.syn)
			d.hear(d.box.send(d.syn))
		}
	})
}

func (d *dial) hear(v control.Verdict) {
	b := d.box
	if !v.Drop {
		if listeners := d.syn.Seq * 3; d.wall.letsIn(listeners, d.syn.Seq+1) || !d.firewalled {
			d.waits = append(d.waits, b.now.Sub(d.began))
			ack := with(d.syn, func(p *frame.Packet) { p.Flags = frame.ACK })
			b.after(roundTrip, func() { d.requests.count(b.offer(ack, 5, 0) == 5) })
			return
		}
		d.swallowed++
	}
	d.retryAfter(max(b.now.Sub(d.began).Round(time.Second), time.Second))
	if v.Answer == nil {
		return
	}
	answer, _ := read(v.Answer)
	reset := resetFor(d.syn, answer.ack)
	if d.firewalled && !d.wall.letsIn(answer.seq, answer.ack) {
		return
	}
	if d.wall.letsOut(reset) || !d.firewalled {
		b.after(roundTrip, func() { b.send(reset) })
	}
	if d.retries == 0 { // only a first SYN is repeated at once
		d.retryAfter(roundTrip + 5*time.Millisecond)
	}
}

// forgedTCP has random sources and source ports, as diallers do.
func forgedTCP(rate int, flags uint8) *stream {
	s, random := spoofed(rate, tcp(client4, 443, flags)), seeded(1)
	forge := s.packet
	s.packet = func(n int) frame.Packet {
		return with(forge(n), func(p *frame.Packet) { p.SourcePort, p.Seq = uint16(random.Uint32()), random.Uint32() })
	}
	return s
}

// forgingAnswers makes a flood follow each SYN with what a real client would send to a challenge, and when.
func (b *box) forgingAnswers(s *stream) *stream {
	s.then = func(syn frame.Packet, _ control.Verdict) {
		b.after(roundTrip, func() { b.send(resetFor(syn, syn.Seq)) })
		b.after(roundTrip+5*time.Millisecond, func() { b.send(syn) })
	}
	return s
}

const webCapacity = 1000

// besiege plays calm, and a flood until it has settled. It then counts the visitors that come in a second of it.
func (b *box) besiege(flood *stream, calm, afterwards time.Duration) (plain, firewalled *diallers) {
	b.startWithCapacity(webCapacity)
	plain, firewalled = b.diallers(30, false), b.diallers(31, true)
	b.play(calm, plain.stream, firewalled.stream)
	b.play(time.Second/10, plain.stream)
	b.play(time.Second/2, flood)
	plain.forget()
	firewalled.forget()
	b.play(time.Second, flood, plain.stream, firewalled.stream)
	b.play(afterwards, flood)
	return plain, firewalled
}

func TestNewVisitorsLoadTheirPageAtOnceUnderTCPFloods(t *testing.T) {
	b := newBox(t)
	rate := sized(10, 3) * webCapacity
	for _, calm := range sized([]time.Duration{5 * time.Second, 0}, []time.Duration{5 * time.Second}) {
		for i, flood := range []*stream{forgedTCP(rate, frame.SYN), forgedTCP(rate, frame.ACK), b.twice(forgedTCP(rate, frame.SYN), time.Second/10)} {
			b.subtest([]string{"SYNs", "ACKs", "SYNs sent twice"}[i]+" after calm of "+calm.String(), func(t *testing.T) {
				plain, firewalled := b.besiege(flood, calm, time.Second/10)
				plain.within(2*roundTrip).expectKept(t, "visitors")
				firewalled.within(2*roundTrip).expectKept(t, "visitors behind a firewall")
				plain.requests.plus(firewalled.requests).expectKept(t, "requests")
			})
		}
	}
}

// A firewall drops the reset to a real cookie, so nothing tells the visitors behind it from this flood.
func TestFloodThatForgesAnswersKeepsNoVisitorOutAndHangsNoFirewall(t *testing.T) {
	b := newBox(t)
	plain, firewalled := b.besiege(b.forgingAnswers(forgedTCP(sized(5, 2)*webCapacity, frame.SYN)), 5*time.Second, 2500*time.Millisecond)
	plain.within(1500*time.Millisecond).expectKept(t, "visitors")
	plain.requests.expectKept(t, "requests")
	t.Logf("within 1.5 s, %+v connected behind a firewall; at once, %+v without", firewalled.within(1500*time.Millisecond), plain.within(2*roundTrip))
	b.advanceTo(b.now.Add(10 * time.Second))
	if firewalled.swallowed > 0 || len(firewalled.waits) < firewalled.begun {
		t.Errorf("firewalls dropped %d real answers, and %d of %d visitors behind them connected", firewalled.swallowed, len(firewalled.waits), firewalled.begun)
	}
}

// provoker gets real cookies from a limiter that has no room, by answering challenges until that has plainly grown.
type provoker struct {
	t     *testing.T
	judge func(frame []byte, at time.Time) maps.Verdict
	now   time.Time
	sent  int
}

func (c *provoker) send(p frame.Packet) maps.Verdict {
	c.now = c.now.Add(20 * time.Microsecond)
	return c.judge(p.Bytes(), c.now)
}

func (c *provoker) answerTo(syn frame.Packet) (answer facts) {
	if v := c.send(syn); v.Answer != nil {
		readCookie(c.t, syn, v.Answer)
		answer, _ = read(v.Answer)
	}
	return answer
}

// next returns a SYN from a new source, which has been sent a real cookie.
func (c *provoker) next() (syn frame.Packet, answer facts) {
	c.t.Helper()
	for range 5000 {
		c.sent++
		random := seeded(c.sent)
		syn = tcp(forgedSource(random, c.sent%2 == 0), 443, frame.SYN)
		syn.SourcePort, syn.Seq = uint16(random.Uint32()), random.Uint32()
		c.send(syn)
		c.send(resetFor(syn, syn.Seq))
		if answer = c.answerTo(syn); answer.from.IsValid() && answer.ack != syn.Seq {
			return syn, answer
		}
	}
	c.t.Fatal("forged answers brought no real cookie")
	return syn, answer
}

func TestRealCookieIsSipHashOfTheFlowUnderTheHostsOwnKey(t *testing.T) {
	host := newLive(t, "capacity: [{rate: 1/day}]")
	keys, err := host.folder.Get("direct_cookie_key")
	testbed.Check(t, err)
	defer keys.Close()
	var key bpf.SipKey
	if testbed.Check(t, keys.Lookup(uint32(0), &key)); key.Words[0] == 0 || key.Words[1] == 0 {
		t.Fatalf("the key is %x", key.Words)
	}
	c := &provoker{t: t, judge: host.trials(), now: time.Unix(0, int64(maps.SystemClock{}.Now()))}
	for range 100 {
		syn, answer := c.next()
		f, _ := read(syn.Bytes())
		// The sequence number has the hash's high half as it lies in memory.
		if seq := bits.ReverseBytes32(uint32(cookieHash(key.Words, f) >> 32)); answer.seq != seq || answer.ack != realCookie(key.Words, f) {
			t.Fatalf("%+v was answered with %d and %d, want %d and %d", f, answer.seq, answer.ack, seq, realCookie(key.Words, f))
		}
	}
}

// A source that is proven gets no more cookies.
func TestRealCookieAllowsOneGuess(t *testing.T) {
	text := "capacity: [{rate: 1/day}]"
	b := newModelled(t, text, epoch)
	c := &provoker{t: t, now: b.now, judge: func(data []byte, at time.Time) maps.Verdict {
		b.now, b.buffer = at, data
		return b.compareFrame(b.model)
	}}
	for range 10 {
		for name, guess := range map[string]struct {
			errors []uint32
			proves bool
		}{
			"no reset": {}, "the right one": {[]uint32{0}, true}, "a wrong one": {[]uint32{1}, false},
			"a wrong one and then the right one": {[]uint32{1 << 14, 0}, false},
		} {
			syn, answer := c.next()
			for _, off := range guess.errors {
				c.send(resetFor(syn, answer.ack^off))
			}
			if proven := !c.answerTo(syn).from.IsValid(); proven != guess.proves {
				t.Errorf("after %s, %s is proven: %t", name, syn.Source, proven)
			}
		}
	}
}

func TestObserveModeAnswersNoSYNWhoseCookieWasLost(t *testing.T) {
	b := newBox(t)
	for _, text := range []string{"capacity: [{rate: 1/day}]", limited("{per: rule, rate: 1/day}")} {
		b.start(text)
		c := &provoker{t: t, now: b.now, judge: func(data []byte, at time.Time) maps.Verdict {
			b.now = at
			return b.run(data, len(data))
		}}
		syn, _ := c.next()
		b.apply("mode: observe\n" + text)
		if v := c.send(syn); v.Drop || v.Answer != nil {
			t.Errorf("observing %s, the SYN's verdict is %+v", text, v)
		}
	}
}
