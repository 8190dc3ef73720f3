package datapath

import (
	"testing"
	"time"

	"github.com/xdplimit/xdplimit/internal/frame"
	"github.com/xdplimit/xdplimit/internal/testbed"
	"github.com/xdplimit/xdplimit/maps"
	"github.com/xdplimit/xdplimit/policy"
)

func TestSignatureLowersARankUntilItLapses(t *testing.T) {
	b := newBox(t)
	b.start("capacity: [{rate: 200/s}]")
	shaped := func(p frame.Packet) frame.Packet { return with(p, func(p *frame.Packet) { p.HopLimit = 99 }) }
	signature := testbed.Policy(t, "rules: [{name: flood, ttl: 99}]").Rules[0].Conditions
	testbed.Check(t, b.SetSignatures([]policy.Conditions{signature}, b.now, 5*time.Second))
	known, flood, strangers := repeating(20, shaped(udp(client6, 53))), spoofed(sized(6000, 2000), shaped(udp(client4, 53))), spoofed(100, udp(client6, 53))
	b.play(2*time.Second, known)
	known.expectAtLeast(t, 100, "in calm, a client that matches")
	expectHeld(t, b.play(3*time.Second-1, flood, known, strangers), 200, 200, 3*time.Second-1)
	known.expectKept(t, "a known client that matches")
	strangers.expectKept(t, "strangers that do not match")
	b.expectRank(flood.packet(0), maps.Suspect)
	b.wait(1)
	b.expectRank(flood.packet(0), maps.Stranger)
}

func TestHoldLimitsOneServiceByRankUntilItLapses(t *testing.T) {
	b := newBox(t)
	b.start("capacity: auto")
	known, flood, other := from(5, 50, 53), spoofed(2000, udp(client4, 53)), spoofed(500, udp(client4, 54))
	b.play(2*time.Second, known)
	testbed.Check(t, b.SetHolds([]maps.Hold{{Protocol: policy.UDP, Port: 53, Rate: 200}}, b.now, 2*time.Second))
	b.play(2*time.Second, flood, known, other)
	expectHeld(t, flood.passed+known.passed, 200, 50, 2*time.Second)
	known.expectKept(t, "known clients")
	other.expectAtLeast(t, 100, "another service")
	b.play(time.Second/2, flood)
	flood.expectAtLeast(t, 100, "once the hold has lapsed, the flood")
}

// The hold that refused last is asked first. The agent steers by each one's counts.
func TestEachHoldRefusesAndCountsOnlyItsOwnService(t *testing.T) {
	c := newOneCPU(t, "capacity: auto")
	testbed.Check(t, c.SetHolds([]maps.Hold{{Protocol: policy.UDP, Port: 53, Rate: 200}, {Protocol: policy.UDP, Port: 54, Rate: 2000}}, time.Hour))
	floods := map[uint16]*stream{53: spoofed(20_000, udp(client4, 53)), 54: spoofed(4000, udp(client4, 54)), 55: spoofed(4000, udp(client4, 55))}
	c.play(2*time.Second, floods[53], floods[54], floods[55])
	floods[55].expectAtLeast(t, 100, "a service with no hold")
	holds, err := c.Holds()
	if err != nil || len(holds) != 2 {
		t.Fatalf("the holds are %+v, %v", holds, err)
	}
	for _, h := range holds {
		flood := floods[h.Port]
		expectHeld(t, flood.passed, int(h.Rate), int(h.Rate)/4, 2*time.Second)
		if int(h.Admitted) != flood.passed || int(h.Refused) != flood.sent-flood.passed {
			t.Errorf("the hold %+v let %d of %d packets in", h, flood.passed, flood.sent)
		}
	}
	for range 10 {
		if v := c.send(floods[53].packet(0)); v.Limit != nil {
			t.Fatalf("a hold's verdict is %+v, want it to name no limit of the policy", v)
		}
	}
}
