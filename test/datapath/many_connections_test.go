package datapath

import (
	"net/netip"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/xdplimit/xdplimit/internal/frame"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
	"github.com/xdplimit/xdplimit/maps"
	"github.com/xdplimit/xdplimit/policy"
)

// A host with 24 GiB has 300,000 here, and a smaller one its share of those.
func TestAsManyConnectionsAsTheHostCanHaveAreRemembered(t *testing.T) {
	var machine unix.Sysinfo_t
	testbed.Check(t, unix.Sysinfo(&machine))
	open := make([]maps.Connection, min(machine.Totalram*uint64(machine.Unit)/(80<<10), 300_000))
	local := netip.MustParseAddrPort("192.0.2.1:40000")
	for i := range open {
		open[i] = maps.Connection{Protocol: policy.TCP, Local: local, Peer: netip.AddrPortFrom(ipv4(100<<24|uint32(i)), 443), OpenedHere: true}
	}
	host := newLive(t, "rules: [{name: all, protocol: tcp, action: drop}]")
	m, err := host.folder.Open()
	testbed.Check(t, err)
	defer m.Close()
	testbed.Check(t, m.Adopt(open))

	isDropped := func(peer netip.AddrPort) bool {
		packet := frame.TCP(peer.Addr(), local.Addr(), local.Port(), frame.ACK)
		packet.SourcePort = peer.Port()
		return host.repeat(packet.Bytes(), 1)
	}
	if !isDropped(netip.MustParseAddrPort("198.51.100.1:443")) {
		t.Fatal("a packet of no connection passed")
	}
	forgotten := 0
	for _, c := range open {
		if isDropped(c.Peer) {
			forgotten++
		}
	}
	t.Logf("%d of %d were forgotten", forgotten, len(open))
	if forgotten > len(open)/1000 {
		t.Error("that is more than chance explains")
	}
}
