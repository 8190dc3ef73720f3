package datapath

import (
	"net/netip"
	"testing"
	"time"

	"github.com/xdplimit/xdplimit/internal/frame"
	"github.com/xdplimit/xdplimit/maps"
)

// datagram returns the fragments of one, each in a frame of 1000 bytes.
func datagram(source netip.Addr, sourcePort uint16, id, fragments int) (pieces []frame.Packet) {
	for i := range fragments {
		p := ofLength(udp(source, 5000), 1000)
		p.SourcePort, p.Fragment = sourcePort, frame.Fragment{ID: uint16(id), Offset: 936 * i, More: i < fragments-1}
		pieces = append(pieces, p)
	}
	return pieces
}

func (b *box) sendAll(packets []frame.Packet) (passed int) {
	for _, p := range packets {
		passed += b.offer(p, 1, 0)
	}
	return passed
}

const dropReflections = "rules: [{name: ldap, source_ports: [389], action: drop}, {name: ours, ports: [5000]}, {name: rest, action: drop}]"

func TestLaterFragmentsFollowTheirFirst(t *testing.T) {
	b := newBox(t)
	b.start(dropReflections)
	for id := range sized(2000, 100) {
		reflected, wanted := datagram(nth(flooders, id%8), 389, 2*id, 3), datagram(nth(flooders, id%8), 53, 2*id+1, 3)
		for _, i := range []int{0, 2, 1} {
			if v := b.expect(reflected[i], maps.Action); v.Rule != "ldap" {
				t.Fatalf("fragment %d of a reflected answer got %+v", i, v)
			}
			b.expect(wanted[i], maps.Within)
		}
	}
}

func TestFirstFragmentOpensTheWayOnlyForItsOwnDatagram(t *testing.T) {
	b := newBox(t)
	b.start(dropReflections)
	for _, source := range []netip.Addr{client4, client6} {
		pieces := datagram(source, 53, 7, 2)
		b.expect(pieces[0], maps.Within)
		b.expect(with(pieces[1], func(p *frame.Packet) { p.Fragment.ID++ }), maps.Action)
		b.expect(with(pieces[1], func(p *frame.Packet) { p.Source = p.Source.Next() }), maps.Action)
		b.expect(with(pieces[1], func(p *frame.Packet) { p.Destination = p.Destination.Next() }), maps.Action)
		b.expectPassed(pieces[1], 200, 128)

		b.expect(pieces[0], maps.Within)
		b.wait(fragmentsForgotten)
		b.expect(pieces[1], maps.Action)
	}
}

func TestReorderedFragmentsPassButAFloodOfLoneOnesDoesNot(t *testing.T) {
	b := newBox(t)
	b.start("rules: [{name: ldap, source_ports: [389], action: drop}]")
	for id := range 100 {
		pieces := datagram(nth(clients, id%4), 53, id, 3)
		if passed := b.sendAll([]frame.Packet{pieces[2], pieces[1], pieces[0]}); passed != 3 {
			t.Errorf("%d fragments passed of a datagram that came backwards", passed)
		}
	}
	b.wait(time.Second)
	lone := datagram(client4, 389, 1000, 2)[1]
	b.expectPassed(lone, 300, 200)
	b.expect(lone, maps.Fragment)
	b.wait(time.Second)
	expectNear(t, "forged lone fragments passed in a second", b.play(time.Second, spoofed(sized(20_000, 6000), lone)), 2000+2000, 0.01)
	if passed := b.sendAll(datagram(client6, 53, 1, 3)); passed != 3 {
		t.Errorf("after that flood, %d of 3 fragments passed that came in order", passed)
	}
}

func TestDatagramPassesWholeAndIsPaidInFull(t *testing.T) {
	b := newBox(t)
	const seconds, perSecond, fragments = 30, 10, 7
	limits := []string{"per: source", "algorithm: sliding-window", "algorithm: fixed-window", "algorithm: leaky-bucket", "per: rule", "per: subnet"}
	for _, rate := range []string{"10/s", "10000B/s"} {
		for _, limit := range limits[:sized(len(limits), 2)] {
			b.start(limited("{sources: 100, rate: " + rate + ", " + limit + "}"))
			total := 0
			for id := range seconds * 10 {
				passed := b.sendAll(datagram(client4, 53, id, fragments))
				if total += passed; passed%fragments != 0 {
					t.Fatalf("%s, %s: %d of a datagram's %d fragments passed", rate, limit, passed, fragments)
				}
				b.wait(time.Second / 10)
			}
			least, most := seconds*perSecond*9/10, (seconds+1)*perSecond+fragments
			if limit == "algorithm: sliding-window" { // it forgets its last datagram's excess with the window
				least, most = seconds*2*fragments, seconds*2*fragments
			}
			if total < least || total > most {
				t.Errorf("%s, %s: %d fragments passed in %d s, want %d to %d", rate, limit, total, seconds, least, most)
			}
		}
	}
}

// Later fragments follow their first, so one that was control traffic would bring a hundred more.
func TestControlTrafficFromAfarBringsNoFragmentsIn(t *testing.T) {
	b := newBox(t)
	for _, text := range []string{dropEverything, `deny: [0.0.0.0/0, "::/0"]`} {
		b.start(text)
		for _, p := range []frame.Packet{udp(client4, 68), udp(client6, 546), tooBig, icmp(client6, 2, 0)} {
			b.wait(time.Second)
			p.Fragment, p.Length = frame.Fragment{ID: 1, More: true}, 1000
			b.send(p)
			p.Fragment.Offset = 1480
			b.expectPassed(p, 200, 0)
		}
	}
}
