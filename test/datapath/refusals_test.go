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

func TestRefusalIsNotHeldAgainstOtherPackets(t *testing.T) {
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
		"a known source":             {"capacity: [{rate: 100/s}]", udp(client4, 53), udp(client6, 53)},
	} {
		b.subtest(name, func(*testing.T) {
			b.start(c.policy)
			b.offer(c.spared, 3, time.Second)
			b.exhaust(c.flood)
			b.expect(c.spared, maps.Within)
		})
	}
}

// Such a limit refuses a packet whatever its rank.
func TestRefusalByALimitWithNoRanksCountsForNone(t *testing.T) {
	b := newBox(t)
	for _, limit := range []string{"{rate: 5/s}", "{per: rule, rate: 5/s, algorithm: fixed-window}"} {
		b.start("capacity: [{rate: 1000/s}]\n" + limited(limit))
		before := b.ranked()
		b.expectPassed(udp(client4, 53), 20, 5)
		if after := b.ranked(); after != before.plus(outcome{5, 5}) {
			t.Errorf("under %s the ranks went from %+v to %+v, want 5 more admitted and no more refused", limit, before, after)
		}
	}
}

func (b *box) ranked() (all outcome) {
	for _, r := range b.counters().Ranks {
		all = all.plus(outcome{int(r.Admitted + r.Refused), int(r.Admitted)})
	}
	return all
}
