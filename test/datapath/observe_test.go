package datapath

import (
	"net/netip"
	"testing"

	"github.com/xdplimit/xdplimit/maps"
)

func TestObservedDenialIsNoWayPastAnEnforcedRule(t *testing.T) {
	b := newBox(t)
	b.start("mode: observe\ndeny: [198.51.100.0/24]\nrules: [{name: default, mode: enforce, limits: [{rate: 3/day}]}]")
	packet := udp(netip.MustParseAddr("198.51.100.7"), 53)
	if v := b.send(packet); v.Reason != maps.Deny || !v.Observed || v.Rule != "" {
		t.Errorf("the first packet got %+v, want an observed denial under no rule", v)
	}
	b.expectPassed(packet, 10, 2)
	b.expect(packet, maps.Source)
}
