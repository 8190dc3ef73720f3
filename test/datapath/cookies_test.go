package datapath

import (
	"bytes"
	"encoding/binary"
	"net/netip"
	"slices"
	"testing"
	"time"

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

func TestChallengeIsASoundSYNACKThatAcknowledgesTheClientsOwnNumber(t *testing.T) {
	b := newBox(t)
	b.startExhausted()
	random := seeded(1)
	for n := range sized(2000, 200) {
		syn := tcp(forgedSource(random, n%2 == 0), 443, frame.SYN|pick[uint8](random, 0, 0xc0))
		syn.SourceMAC, syn.DestinationMAC = frame.MAC{2, 1, 2, 3, 4, 5}, frame.MAC{6, 7, 8, 9, 10, 11}
		syn.SourcePort, syn.Seq = uint16(random.Uint32()), pick(random, 0, 1<<32-1, random.Uint32(), random.Uint32())
		syn.VLANs, syn.Payload = []uint16{10, 20, 30}[:random.IntN(4)], make([]byte, pick(random, 0, 20))
		if got := readCookie(t, syn, b.expect(syn, maps.Cookie).Answer); got != syn.Seq {
			t.Fatalf("the answer to SYN %d acknowledges %d", syn.Seq, got)
		}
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

func TestStrayTCPKeepsOutNoConnectionAndNoOtherService(t *testing.T) {
	b := newBox(t)
	b.start("capacity: [{rate: 100/s}]")
	b.expect(tcp(client6, 443, frame.SYN), maps.Within)
	b.expectRank(tcp(client6, 443, frame.ACK), maps.Established)
	strangers, open := spoofed(50, udp(client4, 53)), repeating(30, tcp(client6, 443, frame.ACK))
	b.play(3*time.Second, strangers, open)
	b.play(2*time.Second, spoofed(2000, tcp(client4, 443, frame.ACK)), strangers, open)
	strangers.expectKept(t, "under forged ACKs, strangers")
	open.expectKept(t, "the open connection")
}
