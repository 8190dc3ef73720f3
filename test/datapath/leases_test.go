package datapath

import (
	"testing"
	"time"

	"github.com/xdplimit/xdplimit/internal/testbed"
	"github.com/xdplimit/xdplimit/maps"
	"github.com/xdplimit/xdplimit/policy"
)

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

// The hold that refused last is asked first, which must not matter to another service.
func TestEachHoldRefusesOnlyItsOwnService(t *testing.T) {
	b := newBox(t)
	b.start("capacity: auto")
	holds := []maps.Hold{{Protocol: policy.UDP, Port: 53, Rate: 200}, {Protocol: policy.UDP, Port: 54, Rate: 2000}}
	testbed.Check(t, b.SetHolds(holds, b.now, time.Hour))
	floods := map[uint16]*stream{53: spoofed(20_000, udp(client4, 53)), 54: spoofed(4000, udp(client4, 54)), 55: spoofed(4000, udp(client4, 55))}
	b.play(2*time.Second, floods[53], floods[54], floods[55])
	floods[55].expectAtLeast(t, 100, "a service with no hold")
	for _, h := range holds {
		expectHeld(t, floods[h.Port].passed, int(h.Rate), int(h.Rate)/4, 2*time.Second)
	}
	for range 10 {
		if v := b.send(floods[53].packet(0)); v.Limit != nil {
			t.Fatalf("a hold's verdict is %+v, want it to name no limit of the policy", v)
		}
	}
}
