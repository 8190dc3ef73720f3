package datapath

import (
	"net/netip"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/xdplimit/xdplimit/internal/frame"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
	"github.com/xdplimit/xdplimit/maps"
)

func TestSomeIPv6AddressesAreSourcesOfTheirOwn(t *testing.T) {
	b := newBox(t)
	b.start("rules: [{name: default, limits: [{rate: 1/day}], ban: {after: 1, within: 1s, for: 1h}}]")
	for prefix, neighbour := range map[string]maps.Reason{
		"64:ff9b::": maps.Within, "64:ff9b:1:2::": maps.Within, "::ffff:": maps.Within, "fe80::": maps.Within, "febf::": maps.Within,
		"64:ff9b:2::": maps.Banned, "fec0::": maps.Banned, "2001:db8::": maps.Banned,
	} {
		packet := frame.UDP(address(prefix+"c633:6407"), server6, 53)
		b.expectPassed(packet, 2, 1)
		b.expect(packet, maps.Banned)
		packet.Source = packet.Source.Next()
		b.expect(packet, neighbour)
	}
}

func TestClientsBehindNAT64AreNoCrowdOfOne(t *testing.T) {
	b := newBox(t)
	b.start("capacity: [{rate: 6000/s}]\n" + limited("{rate: 1000/s}, {per: subnet, rate: 3000/s}"))
	translated := &stream{rate: 5000, packet: func(n int) frame.Packet { return udp(ipv6(0x64ff9b<<32, 0xc6000007+uint64(n%500)<<8), 53) }}
	b.play(sized(3*time.Second, 1200*time.Millisecond), translated)
	translated.expectAtLeast(t, 100, "500 clients in calm")
	b.play(time.Second/2, spoofed(sized(50_000, 10_000), udp(client6, 53)), translated)
	translated.expectKept(t, "500 clients in a flood")
}

func TestRemoteSendersCannotUseUpAControlBudget(t *testing.T) {
	b := newBox(t)
	host := maps.Host{Subnets: []netip.Prefix{netip.MustParsePrefix("192.0.2.0/24"), netip.MustParsePrefix("2001:db8::/64")}}
	router4, router6 := address("192.0.2.254"), address("2001:db8::fe")
	fromAfar := func(p frame.Packet) frame.Packet {
		p.Destination, p.HopLimit = serverFor(p.Source), 60
		return p
	}
	controlPackets := []frame.Packet{
		dhcp, listener, advert, hello, neighbour, udp(router4, 68), udp(router6, 546), icmp(router6, 2, 0),
		tcp(router4, 179, frame.SYN), udp(router6, 3784), ofProtocol(vrrp, "192.0.2.254", "192.0.2.1"),
	}
	for _, text := range sized([]string{dropEverything, "capacity: [{rate: 100/s}]"}, []string{dropEverything}) {
		b.start("")
		testbed.Check(t, b.Commit(maps.Setting{Policy: testbed.Policy(t, text), Host: host}, b.now, 0))
		for _, p := range controlPackets {
			own := repeating(20, p)
			b.play(time.Second/2, spoofed(sized(4000, 1000), fromAfar(p)), own)
			own.expectAtLeast(t, 100, "beside remote senders, the router at "+p.Source.String())
		}
	}
}

// An address in the subnet can be forged from afar, but a hop limit of 255 cannot.
func TestForgedNeighboursCannotUseUpTheLinksControlBudget(t *testing.T) {
	b := newBox(t)
	b.start("")
	host := maps.Host{Subnets: []netip.Prefix{netip.MustParsePrefix("192.0.2.0/24")}}
	testbed.Check(t, b.Commit(maps.Setting{Policy: testbed.Policy(t, dropEverything), Host: host}, b.now, 0))
	b.expectPassed(ofProtocol(vrrp, "192.0.2.2", "192.0.2.1"), 300, 200)
	b.expect(advert, maps.Control)
}

func TestOperatorLogsInUnderFloodsOfDNSAndSYNs(t *testing.T) {
	b := newBox(t)
	text, err := os.ReadFile("../../examples/dns.yaml")
	testbed.Check(t, err)
	b.start(strings.Replace(string(text), "capacity: auto", "capacity: [{rate: 3000/s}]", 1))
	operator := repeating(1, tcp(client4, 22, frame.SYN))
	b.play(3*time.Second, operator)
	b.wait(5 * time.Minute)
	operator.rate = 10
	resolvers := from(50, 1000, 53)
	b.play(2*time.Second, resolvers)
	b.play(sized(3*time.Second, time.Second), spoofed(sized(10_000, 4000), udp(client4, 53)), spoofed(sized(30_000, 4000), tcp(client4, 22, frame.SYN)), resolvers, operator)
	operator.expectAtLeast(t, 100, "the known operator")
	resolvers.expectKept(t, "known resolvers")
}

func TestObservedFloodAtAnAdminPortGetsOnlyItsBudget(t *testing.T) {
	b := newBox(t)
	b.start("capacity: [{rate: 2000/s}]\nrules: [{name: ssh, ports: [22], mode: observe, limits: [{per: rule, rate: 10/s}]}]")
	known := from(10, 900, 53)
	b.play(3*time.Second, known)
	expectHeld(t, b.play(2*time.Second, spoofed(sized(8000, 3000), tcp(client4, 22, frame.SYN)), known), 2000, 2000, 2*time.Second)
	known.expectKept(t, "known clients")
}

func TestFewSourcesOnOneRuleDoNotShrinkTheHostsMemory(t *testing.T) {
	b := newBox(t)
	b.start("capacity: [{rate: 2000/s}]\nrules: [{name: ping, protocol: icmp, limits: [{per: rule, rate: 10/s, sources: 100}]}]")
	known := from(1000, 1000, 53)
	b.play(2*time.Second, known)
	b.wait(time.Second)
	for n := range 1000 {
		b.expectRank(known.packet(n), maps.Known)
	}
}

func TestSYNFalseMatchesOnlyOtherTCP(t *testing.T) {
	b := newBox(t)
	b.start("rules: [{name: rest, ports: [443], syn: false, action: drop}]")
	for _, source := range []netip.Addr{client4, client6} {
		b.expect(tcp(source, 443, frame.ACK), maps.Action)
		b.expect(tcp(source, 443, frame.SYN|frame.ACK), maps.Action)
		b.expect(tcp(source, 443, frame.SYN), maps.Within)
		b.expect(udp(source, 443), maps.Within)
	}
}
