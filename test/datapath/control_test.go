package datapath

import (
	"testing"
	"time"

	"github.com/xdplimit/xdplimit/internal/frame"
	"github.com/xdplimit/xdplimit/maps"
)

const (
	igmp, ospf, vrrp = 2, 89, 112
	dropEverything   = "rules: [{name: all, action: drop}]"
)

func onLink(p frame.Packet) frame.Packet {
	p.HopLimit = 255
	return p
}

func ofProtocol(protocol uint8, source, destination string) frame.Packet {
	return frame.Packet{Source: address(source), Destination: address(destination), Protocol: protocol, HopLimit: 1, Payload: make([]byte, 24)}
}

// One packet of each kind that has a budget of its own.
var (
	neighbour = onLink(icmp(address("fe80::1"), 135, 0))
	listener  = with(icmp(address("fe80::1"), 143, 0), func(p *frame.Packet) {
		p.Destination, p.HopLimit, p.Extensions = address("ff02::16"), 1, []uint8{frame.HopByHop}
	})
	dhcp   = with(udp(address("0.0.0.0"), 68), func(p *frame.Packet) { p.SourcePort = 67 })
	tooBig = icmp(client4, 3, 4)
	advert = onLink(ofProtocol(vrrp, "192.0.2.2", "224.0.0.18"))
	hello  = ofProtocol(ospf, "192.0.2.2", "224.0.0.5")
)

func TestWhatIsControlTraffic(t *testing.T) {
	b := newBox(t)
	control := []frame.Packet{
		neighbour, listener, dhcp, tooBig, advert, hello, icmp(client6, 2, 0), icmp(address("fe80::1"), 130, 0),
		onLink(icmp(client6, 133, 0)), onLink(icmp(client6, 134, 0)), onLink(icmp(client6, 136, 0)),
		udp(client4, 67), udp(client6, 546), udp(client6, 547),
		with(ofProtocol(igmp, "192.0.2.2", "224.0.0.1"), func(p *frame.Packet) { p.Options = []byte{0x94, 4, 0, 0} }),
		onLink(udp(client4, 3784)), onLink(tcp(client6, 179, frame.SYN)), ofProtocol(ospf, "fe80::1", "ff02::5"),
	}
	ordinary := []frame.Packet{
		icmp(client6, 135, 0), icmp(client4, 3, 3), icmp(client4, 8, 0), onLink(icmp(client6, 128, 0)),
		onLink(icmp(client4, 135, 0)), icmp(client6, 3, 4), tcp(client4, 68, frame.SYN), udp(client6, 68), udp(client4, 546),
		with(udp(client4, 53), func(p *frame.Packet) { p.SourcePort = 67 }),
		// These are control traffic only on the link.
		icmp(client6, 130, 0), udp(client4, 3784), tcp(client6, 179, frame.SYN), udp(client4, 520),
		ofProtocol(igmp, "198.51.100.7", "192.0.2.1"), ofProtocol(vrrp, "198.51.100.7", "192.0.2.1"),
	}
	for text, reason := range map[string]maps.Reason{dropEverything: maps.Action, `deny: [0.0.0.0/0, "::/0"]`: maps.Deny} {
		b.start(text)
		for _, p := range control {
			b.expect(p, maps.Control)
		}
		for _, p := range ordinary {
			b.expect(p, reason)
		}
	}
}

func TestEachKindOfControlTrafficHasItsOwnBudgets(t *testing.T) {
	b := newBox(t)
	b.start("deny: [203.0.113.1, 3fff::1]\n" + dropEverything)
	const offered = 400
	for _, p := range []frame.Packet{neighbour, listener, dhcp, tooBig, advert, hello} {
		denied := p
		if denied.Source = address("3fff::1"); p.Source.Is4() {
			denied.Source = address("203.0.113.1")
		}
		b.expectPassed(denied, offered, 50)
		b.expectPassed(p, offered, 200)
		b.expect(denied, maps.Deny)
		b.expect(p, maps.Action)
	}
	b.wait(time.Second)
	b.expect(neighbour, maps.Control)
}

func TestDHCPIsOrdinaryOnlyWhereARuleNamesItsPort(t *testing.T) {
	b := newBox(t)
	b.start("rules: [{name: server, ports: [67], limits: [{rate: 2/s}]}, {name: low, ports: [1-1023], action: drop}]")
	b.expectPassed(udp(client4, 67), 10, 2)
	b.expect(dhcp, maps.Control)
	b.expect(udp(client6, 546), maps.Control)
}

func TestOrderOfDecisions(t *testing.T) {
	b := newBox(t)
	b.start("allow: [10.0.0.1]\ndeny: [10.0.0.0/30]\n" + dropEverything)
	allowed, denied, banned := address("10.0.0.1"), address("10.0.0.2"), address("10.0.0.4")
	b.ban(time.Minute, allowed, denied, banned)
	for source, want := range map[string][3]maps.Reason{
		allowed.String(): {maps.Allow, maps.Allow, maps.Allow},
		denied.String():  {maps.Malformed, maps.Control, maps.Deny},
		banned.String():  {maps.Malformed, maps.Control, maps.Banned},
		"10.0.0.5":       {maps.Malformed, maps.Control, maps.Action},
	} {
		broken := patched(udp(address(source), 53).Bytes(), ipv4LengthAt, 21)
		if got := b.run(broken, len(broken)).Reason; got != want[0] {
			t.Errorf("a broken packet from %s got %s, want %s", source, got, want[0])
		}
		b.expect(icmp(address(source), 3, 4), want[1])
		b.expect(udp(address(source), 53), want[2])
	}
}
