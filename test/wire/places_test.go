package wire_test

import (
	"fmt"
	"net/netip"
	"testing"

	"github.com/xdplimit/xdplimit/internal/demo/lab"
	"github.com/xdplimit/xdplimit/internal/frame"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
)

// place is where a site's sockets are, and how their packets reach the wire.
type place struct {
	name  string
	build func(*site)
}

var (
	onHost      = place{"host", func(*site) {}}
	generic     = place{"generic", func(s *site) { s.xdp = "generic" }}
	container   = place{"container", func(s *site) { s.addContainer("") }}
	zoned       = place{"zone", func(s *site) { s.addContainer("ct zone set 7") }}
	routed      = place{"routed", (*site).addRouted}
	bridged     = place{"bridged", (*site).addGuest}
	onBridge    = place{"bound-to-bridge", (*site).moveToBridge}
	otherWayOut = place{"other-way-out", (*site).addWayOut}

	usualPlaces = []place{onHost, container, routed, bridged}
	allPlaces   = []place{onHost, generic, container, zoned, routed, bridged, onBridge, otherWayOut}
)

func addAddresses(t testing.TB, n *lab.Namespace, link string, addresses ...string) {
	t.Helper()
	for _, address := range addresses {
		testbed.Check(t, n.AddAddress(link, netip.MustParsePrefix(address)))
	}
}

// hostBehind returns a host that a router reaches by "inside", in an IPv4 /24 and
// an IPv6 /64 that are given without their last number.
func hostBehind(t testing.TB, router *testbed.Host, net4, net6 string) *testbed.Host {
	t.Helper()
	h := &lab.Host{Namespace: testbed.Namespace(t), MAC: router.MAC, IPv4: netip.MustParseAddr(net4 + "2"), IPv6: netip.MustParseAddr(net6 + "2")}
	testbed.Check(t, lab.Veth(router.Namespace, "inside", h.Namespace, "eth0"))
	addAddresses(t, router.Namespace, "inside", net4+"1/24", net6+"1/64")
	addAddresses(t, h.Namespace, "eth0", net4+"2/24", net6+"2/64")
	routeThrough(t, h.Namespace, h.IPv4.Prev(), h.IPv6.Prev())
	testbed.Check(t, router.Set("ipv4/ip_forward", "1"))
	testbed.Check(t, router.Set("ipv6/conf/all/forwarding", "1"))
	return &testbed.Host{Host: h}
}

// addContainer publishes ports 80, 5060 and 61000, and masquerades.
func (s *site) addContainer(raw string) {
	s.inner = hostBehind(s.t, s.host, "172.17.0.", "fd17::")
	s.inner.IPv4, s.inner.IPv6 = s.host.IPv4, s.host.IPv6
	nft(s.t, s.host, `table inet nat {
		chain first { type filter hook prerouting priority raw
			`+raw+`
		}
		chain in { type nat hook prerouting priority dstnat
			iifname eth0 meta l4proto { tcp, udp } th dport { 80, 5060, 61000 } dnat ip to 172.17.0.2
			iifname eth0 meta l4proto { tcp, udp } th dport { 80, 5060, 61000 } dnat ip6 to fd17::2
		}
		chain out { type nat hook postrouting priority srcnat; oifname eth0 masquerade; }
	}`)
}

func (s *site) addRouted() {
	s.inner = hostBehind(s.t, s.host, "198.51.100.", "2001:db8:1::")
	s.peer.Exec(s.t, "ip route add 198.51.100.0/24 via "+s.host.IPv4.String(), "ip route add 2001:db8:1::/64 via "+s.host.IPv6.String())
}

func (s *site) moveToBridge() {
	s.host.Exec(s.t, "ip address flush dev eth0", "ip link add br0 up address 02:00:00:00:00:01 type bridge mcast_snooping 0",
		"ip link set eth0 master br0")
	addAddresses(s.t, s.host.Namespace, "br0", s.host.IPv4.String()+"/24", s.host.IPv6.String()+"/48")
	routeThrough(s.t, s.host.Namespace, s.peer.IPv4, s.peer.IPv6)
	s.device = "br0"
}

// addGuest bridges a guest, of which the host has neither a socket nor a conntrack entry.
func (s *site) addGuest() {
	s.moveToBridge()
	guest := &lab.Host{Namespace: testbed.Namespace(s.t), MAC: frame.MAC{2, 5: 9}, IPv4: netip.MustParseAddr("192.0.2.9"), IPv6: netip.MustParseAddr("2001:db8:0:9::1")}
	s.inner, s.device = &testbed.Host{Host: guest}, ""
	testbed.Check(s.t, lab.Veth(s.host.Namespace, "tap0", guest.Namespace, "eth0"))
	s.host.Exec(s.t, "ip link set tap0 master br0")
	s.inner.Exec(s.t, "ip link set eth0 address 02:00:00:00:00:09")
	addAddresses(s.t, guest.Namespace, "eth0", "192.0.2.9/24", "2001:db8:0:9::1/48")
	routeThrough(s.t, guest.Namespace, s.peer.IPv4, s.peer.IPv6)
}

// addWayOut makes the host send by eth1, while it still receives by eth0.
func (s *site) addWayOut() {
	testbed.Check(s.t, lab.Veth(s.host.Namespace, "eth1", s.peer.Namespace, "eth1"))
	addAddresses(s.t, s.host.Namespace, "eth1", "203.0.113.1/24", "fd01::1/64")
	addAddresses(s.t, s.peer.Namespace, "eth1", "203.0.113.2/24", "fd01::2/64")
	for i, gateway := range []string{"203.0.113.2", "fd01::2"} {
		r := s.routes()[i]
		s.host.Exec(s.t, "ip route replace default via "+gateway, fmt.Sprintf("ip route add %s via %s src %s", r.peer, gateway, r.inner))
		s.peer.Exec(s.t, fmt.Sprintf("ip neighbour replace %s lladdr 02:00:00:00:00:01 dev eth0", r.inner))
	}
}
