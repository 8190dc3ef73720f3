package datapath

import (
	"bytes"
	"encoding/binary"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/internal/frame"
	"github.com/xdplimit/xdplimit/maps"
)

// startExhausted leaves the host's capacity with no room for any rank.
func (b *box) startExhausted() {
	b.start("capacity: [{rate: 1/day}]")
	b.send(udp(client4, 53))
}

func checksumHolds(parts ...[]byte) bool {
	sum := 0
	for word := range slices.Chunk(slices.Concat(parts...), 2) {
		sum += be16(word)
	}
	return sum%0xffff == 0
}

// readCookie checks an answer as the SYN's sender would, and returns the number that it acknowledges.
func readCookie(t testing.TB, syn frame.Packet, answer []byte) uint32 {
	t.Helper()
	sent := syn.Bytes()
	_, at := frame.SkipTags(sent)
	if len(answer) != len(sent) || !bytes.Equal(answer[:at], slices.Concat(sent[6:12], sent[:6], sent[12:at])) {
		t.Fatalf("the answer to %x is %x, want as long a frame with the same tags, sent back", sent, answer)
	}
	f, reason := read(answer)
	if reason != "" || f.from != syn.Destination || f.to != syn.Source || f.sourcePort != syn.Port || f.port != syn.SourcePort {
		t.Fatalf("the answer to %+v reads as %+v %s", syn, f, reason)
	}
	header, claimed := 40, 40+be16(answer[at+4:])
	if syn.Source.Is4() {
		header, claimed = 20, be16(answer[at+2:])
	}
	segment := answer[at+header:][:20]
	if claimed != header+20 || segment[12] != 5<<4 || segment[13] != frame.SYN|frame.ACK {
		t.Fatalf("%x is no bare SYN-ACK", answer)
	}
	if syn.Source.Is4() && !checksumHolds(answer[at:][:header]) ||
		!checksumHolds(f.from.AsSlice(), f.to.AsSlice(), []byte{0, frame.ProtocolTCP, 0, 20}, segment) {
		t.Fatalf("%x has a wrong checksum", answer)
	}
	acknowledged := binary.BigEndian.Uint32(segment[8:])
	if behind := syn.Seq - acknowledged; behind >= 1<<15 {
		t.Fatalf("the answer to SYN %d acknowledges %d, want a little less, which provokes a reset", syn.Seq, acknowledged)
	}
	return acknowledged
}

func resetFor(syn frame.Packet, acknowledged uint32) frame.Packet {
	syn.Flags, syn.Seq = frame.RST, acknowledged
	return syn
}

func TestCookieIsASoundSYNACK(t *testing.T) {
	b := newBox(t)
	b.startExhausted()
	random := seeded(1)
	for n := range sized(2000, 200) {
		syn := tcp(forgedSource(random, n%2 == 0), 443, frame.SYN|pick[uint8](random, 0, 0xc0))
		syn.SourceMAC, syn.DestinationMAC = frame.MAC{2, 1, 2, 3, 4, 5}, frame.MAC{6, 7, 8, 9, 10, 11}
		syn.SourcePort, syn.Seq = uint16(random.Uint32()), pick(random, 0, 1<<32-1, random.Uint32(), random.Uint32())
		syn.VLANs, syn.Payload = []uint16{10, 20, 30}[:random.IntN(4)], make([]byte, pick(random, 0, 20))
		readCookie(t, syn, b.expect(syn, maps.Cookie).Answer)
	}
}

func TestWhatGetsNoCookie(t *testing.T) {
	b := newBox(t)
	b.startExhausted()
	for n, edit := range []func(*frame.Packet){
		func(p *frame.Packet) { p.Flags |= frame.ACK },
		func(p *frame.Packet) { p.Flags |= frame.FIN },
		func(p *frame.Packet) { p.Options = make([]byte, 4) },
		func(p *frame.Packet) { p.Fragment = frame.Fragment{ID: 1, More: true} },
		func(p *frame.Packet) { p.Payload = make([]byte, 500) },
		func(p *frame.Packet) { p.Source = address("127.0.0.1") },
		func(p *frame.Packet) { p.Source = address("224.0.0.1") },
		func(p *frame.Packet) { p.Destination = address("255.255.255.255") },
		func(p *frame.Packet) { p.Source, p.Destination = address("ff02::1"), server6 },
		func(p *frame.Packet) { p.DestinationMAC[0] = 1 },
	} {
		syn := with(tcp(nth(clients, 4*n), 443, frame.SYN), edit)
		if v := b.send(syn); !v.Drop || v.Answer != nil {
			t.Errorf("%+v got %+v, want a silent drop", syn, v)
		}
	}
	b.start(limited("{rate: 1/day}"))
	b.send(udp(client4, 53))
	b.expect(tcp(client4, 443, frame.SYN), maps.Source)

	b.start("mode: observe\ncapacity: [{rate: 1/day}]")
	b.expectPassed(tcp(client4, 443, frame.SYN), 10, 10)
}

func TestOnlyTheRightResetProvesASource(t *testing.T) {
	b := newBox(t)
	b.startExhausted()
	for n, c := range []struct {
		edit func(*frame.Packet)
		rank maps.Rank
	}{
		{func(*frame.Packet) {}, maps.Returning},
		{func(p *frame.Packet) { p.Seq++ }, maps.Stranger},
		{func(p *frame.Packet) { p.SourcePort++ }, maps.Stranger},
		{func(p *frame.Packet) { p.Flags = frame.ACK }, maps.Stranger},
	} {
		for _, source := range []netip.Addr{nth(clients, 4*n), nth(clients, 4*n+3)} {
			syn, before := tcp(source, 443, frame.SYN), b.counters().CookiesBack
			b.send(with(resetFor(syn, readCookie(t, syn, b.expect(syn, maps.Cookie).Answer)), c.edit))
			b.expectRank(syn, c.rank) // no time has gone by, so this is no retry
			if counted := b.counters().CookiesBack > before; counted != (c.rank == maps.Returning) {
				t.Errorf("reset %d from %s: counted is %t", n, source, counted)
			}
		}
	}
}

func (b *box) cookies(count int, source func(n int) netip.Addr) (answered int) {
	for n := range count {
		if b.send(tcp(source(n), 443, frame.SYN)).Answer != nil {
			answered++
		}
	}
	return answered
}

func TestForgedVictimGetsFewCookies(t *testing.T) {
	b := newBox(t)
	b.startExhausted()
	for _, victim := range []func(n int) netip.Addr{
		func(n int) netip.Addr { return ipv4(0xcb007100 | uint32(n)%256) }, inOneSubnet,
	} {
		expectNear(t, "cookies at once for one subnet", b.cookies(1000, victim), 200, 0)
		b.wait(time.Second / 2)
		expectNear(t, "cookies half a second later", b.cookies(1000, victim), 100, 0)
	}
}

func TestCookiesHaveABudgetInWhichRetriesGoFirst(t *testing.T) {
	b := newBox(t)
	b.startExhausted()
	random := seeded(2)
	forged := func(int) netip.Addr { return forgedSource(random, false) }
	b.expect(tcp(client6, 443, frame.SYN), maps.Cookie)
	b.wait(time.Second)
	expectNear(t, "cookies at once", b.cookies(11_000, forged), 10_000, 0.002)
	b.wait(5 * time.Millisecond)
	expectNear(t, "cookies 5 ms later", b.cookies(2000, forged), 1000, 0.02)
	b.expect(tcp(nth(clients, 3), 443, frame.SYN), maps.Capacity)
	b.expect(tcp(client6, 443, frame.SYN), maps.Cookie)
}

// browsers returns new clients that each try once, answer a cookie as Linux does, and then
// make a request. The outcome counts those whose SYN and five more packets all passed.
func (b *box) browsers(rate int, loaded *outcome) *stream {
	const roundTrip = 20 * time.Millisecond
	request := func(syn frame.Packet, accepted bool) {
		syn.Flags = frame.ACK
		b.after(roundTrip, func() { loaded.count(accepted && b.offer(syn, 5, 0) == 5) })
	}
	return &stream{
		rate: rate, poisson: seeded(rate), packet: func(n int) frame.Packet { return tcp(nth(newcomers, n), 443, frame.SYN) },
		then: func(syn frame.Packet, v control.Verdict) {
			if v.Answer == nil {
				request(syn, !v.Drop)
				return
			}
			reset := resetFor(syn, readCookie(b.t, syn, v.Answer))
			b.after(roundTrip, func() { b.send(reset) })
			b.after(roundTrip+5*time.Millisecond, func() { request(syn, !b.send(syn).Drop) })
		},
	}
}

func TestNewVisitorsLoadTheirPageUnderTCPFloods(t *testing.T) {
	b := newBox(t)
	capacity := sized(600, 300)
	flood := func(flags uint8) *stream { return spoofed(sized(50, 10)*capacity, tcp(client4, 443, flags)) }
	for name, flood := range map[string]*stream{
		"SYNs": flood(frame.SYN), "ACKs": flood(frame.ACK), "SYNs sent twice": b.twice(flood(frame.SYN), time.Second/10),
	} {
		b.startWithCapacity(capacity)
		var loaded outcome
		b.play(time.Second/4, flood)
		b.play(sized(2*time.Second, time.Second/2), flood, b.browsers(capacity/20, &loaded))
		b.play(time.Second/10, flood)
		loaded.expectKept(t, "under forged "+name+", visitors")
	}
}

func TestOpenConnectionsGoFirstAndStrayTCPLast(t *testing.T) {
	b := newBox(t)
	b.start("capacity: [{rate: 100/s}]")
	b.expect(tcp(client6, 443, frame.SYN), maps.Within)
	b.expectRank(tcp(client6, 443, frame.ACK), maps.Established)
	for n, flags := range []uint8{frame.ACK, frame.SYN | frame.ACK, frame.RST, 0} {
		b.expectRank(tcp(nth(flooders, n), 443, flags), maps.Suspect)
	}
	strangers, open := spoofed(50, udp(client4, 53)), repeating(30, tcp(client6, 443, frame.ACK))
	b.play(2*time.Second, spoofed(2000, tcp(client4, 443, frame.ACK)), strangers, open)
	strangers.expectKept(t, "under forged ACKs, strangers")
	open.expectKept(t, "the open connection")
}
