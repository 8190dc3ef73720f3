package datapath

import (
	"testing"
	"time"

	"github.com/xdplimit/xdplimit/internal/frame"
	"github.com/xdplimit/xdplimit/maps"
)

// exhaust sends a packet from new sources, with the clock stopped, until a hundred have been refused.
func (b *box) exhaust(p frame.Packet) {
	for forged, refused := spoofed(1, p), 0; refused < 100; {
		if b.send(forged.packet(0)).Drop {
			refused++
		}
	}
}

// A CPU remembers a refusal while its clock stands still. Each packet here differs in a way that matters.
func TestRefusalIsNotHeldAgainstOtherPacketsOfItsMoment(t *testing.T) {
	b := newBox(t)
	to := func(server string) frame.Packet {
		source := client4
		if address(server).Is6() {
			source = client6
		}
		return with(udp(source, 53), func(p *frame.Packet) { p.Destination = address(server) })
	}
	const perDestination = "rules: [{name: default, limits: [{per: destination, rate: 100/s, ipv6_prefix: 128}]}]"
	for name, c := range map[string]struct {
		policy        string
		flood, spared frame.Packet
	}{
		"another destination":        {perDestination, to("192.0.2.1"), to("192.0.2.2")},
		"another in the same /64":    {perDestination, to("2001:db8::1"), to("2001:db8::2")},
		"the same bits, but as IPv6": {perDestination, to("32.1.13.184"), to("2001:db8::")},
		"a higher priority":          {"capacity: [{rate: 100/s}]\nrules: [{name: bulk, ports: [80], priority: low}]", udp(client4, 80), udp(client4, 53)},
	} {
		b.subtest(name, func(*testing.T) {
			b.start(c.policy)
			b.expect(c.spared, maps.Within)
			b.exhaust(c.flood)
			b.expect(c.spared, maps.Within)
		})
	}
	b.subtest("a smaller packet", func(*testing.T) {
		b.start("capacity: [{rate: 8Mbit/s, burst: 10kB}]")
		b.exhaust(ofLength(udp(client4, 53), 1500))
		b.expect(udp(client4, 53), maps.Within)
	})
	b.subtest("a known source", func(*testing.T) {
		b.start("capacity: [{rate: 100/s}]")
		b.offer(udp(client6, 53), 3, time.Second)
		b.exhaust(udp(client4, 53))
		b.expect(udp(client6, 53), maps.Within)
	})
	b.subtest("one that has the reserve", func(t *testing.T) {
		b.start("capacity: [{rate: 200/s}]")
		known := from(180, 90, 53)
		b.play(10*time.Second, known)
		b.send(udp(client6, 53))
		b.wait(time.Second / 2)
		for n := range 180 {
			if v := b.send(known.packet(n)); v.Drop && v.Rank == maps.Known {
				b.expect(udp(client6, 53), maps.Within)
				return
			}
		}
		t.Error("no known source was refused")
	})
	b.subtest("a later one", func(*testing.T) {
		b.start("capacity: [{rate: 100/s}]")
		b.exhaust(udp(client4, 53))
		b.wait(time.Second / 5)
		b.expect(udp(client4, 53), maps.Within)
	})
}

// Such a limit refuses a packet whatever its rank.
func TestRefusalByALimitWithNoRanksCountsForNone(t *testing.T) {
	b := newBox(t)
	for _, limit := range []string{"{rate: 5/s}", "{per: rule, rate: 5/s, algorithm: fixed-window}"} {
		b.start("capacity: [{rate: 1000/s}]\n" + limited(limit))
		before := b.counters().Ranks["stranger"]
		b.expectPassed(udp(client4, 53), 20, 5)
		if after := b.counters().Ranks["stranger"]; after.Admitted != before.Admitted+5 || after.Refused != before.Refused {
			t.Errorf("under %s the strangers went from %+v to %+v, want 5 more admitted and no more refused", limit, before, after)
		}
	}
}
