package wire_test

import (
	"bytes"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/xdplimit/xdplimit/internal/demo/lab"
	"github.com/xdplimit/xdplimit/internal/frame"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
)

const (
	capacity  = 200
	floodRate = 50 * capacity
)

// echoThroughAFlood opens connections, starts a flood of datagrams, SYNs and ACKs, and then
// limits it. It returns the most packets that one of them had to send again.
func echoThroughAFlood(s *site, limit func()) (resent uint32) {
	serve(listenTCP(s.t, s.inner, 80, nil), sendAsked)
	var conns []net.Conn
	for _, r := range s.routes() {
		conns = append(conns, dialWith(s.t, s.peer, net.Dialer{}, "tcp", r.atInner(80)))
		fetch(s.t, conns[len(conns)-1], 1)
	}
	r := s.routes()[0]
	s.forge(r.udp(4000, 9000), floodRate/2)
	s.forge(frame.TCP(r.peer, r.inner, 80, frame.SYN), floodRate/4)
	s.forge(r.junkACK(4000, 80), floodRate/4)
	limit()
	s.awaitDrops()
	for range 50 {
		for _, conn := range conns {
			fetch(s.t, conn, 1)
		}
		time.Sleep(30 * time.Millisecond) // to use at most two thirds of the capacity
	}
	for _, conn := range conns {
		resent = max(resent, tcpInfo(s.t, conn).Total_retrans)
	}
	return resent
}

func TestOpenConnectionsLoseNothingWhenCapacityIsSet(t *testing.T) {
	eachSite(t, append([]place{otherWayOut}, usualPlaces...), func(t *testing.T, s *site) {
		s.attach("--rate 1000/s")
		if resent := echoThroughAFlood(s, func() { s.run(fmt.Sprint("set --capacity ", capacity)) }); resent > 0 {
			t.Errorf("%d packets were sent again", resent)
		}
	})
}

func TestOpenConnectionsSurviveAnAttachInMidFlood(t *testing.T) {
	eachSite(t, usualPlaces, func(t *testing.T, s *site) {
		// Without a socket or conntrack, the host learns of an idle connection only by a retry.
		allowed := uint32(1)
		if s.inner.IPv4 == s.host.IPv4 {
			allowed = 0
		}
		if resent := echoThroughAFlood(s, func() { s.attach(fmt.Sprint("--capacity ", capacity)) }); resent > allowed {
			t.Errorf("%d packets were sent again, want at most %d", resent, allowed)
		}
	})
}

// wantAllToArrive sends each packet so many times, at 50 a second.
func (s *site) wantAllToArrive(packets map[string]frame.Packet, times int) {
	s.t.Helper()
	arrivals := newTap(s.t, s.host)
	wire, err := s.peer.Wire(lab.Interface)
	testbed.Check(s.t, err)
	defer wire.Close()
	for range times {
		for name, packet := range packets {
			packet.Payload = []byte("<" + name + ">")
			testbed.Check(s.t, wire.Send(s.peer.Address(s.host.Host, packet).Bytes()))
		}
		time.Sleep(20 * time.Millisecond)
	}
	incoming := slices.DeleteFunc(arrivals.take(), func(data []byte) bool { return frame.MAC(data) != s.host.MAC })
	arrived := bytes.Join(incoming, nil)
	for name := range packets {
		if got := bytes.Count(arrived, []byte("<"+name+">")); got != times {
			s.t.Errorf("%s: %d of %d arrived", name, got, times)
		}
	}
}

func packetOf(from, to string, protocol, ttl uint8) frame.Packet {
	return frame.Packet{Source: netip.MustParseAddr(from), Destination: netip.MustParseAddr(to), Protocol: protocol, HopLimit: ttl}
}

func TestRoutersAreHeardInAFlood(t *testing.T) {
	const vrrp, ospf = 112, 89
	t.Parallel()
	s := newSite(t, onHost)
	s.attachPolicy(exampleWithCapacity(t, "dns.yaml", fmt.Sprint(capacity)))
	s.forge(s.routes()[0].udp(4000, 53), floodRate)
	s.forge(packetOf("10.0.0.1", "192.0.2.1", vrrp, 254), 1000)
	s.forge(packetOf("10.0.0.1", "192.0.2.1", ospf, 1), 1000)
	s.awaitDrops()
	tagged := packetOf("198.51.100.2", "224.0.0.18", vrrp, 255)
	tagged.VLANs = []uint16{10}
	s.wantAllToArrive(map[string]frame.Packet{
		"VRRP":          packetOf("192.0.2.2", "224.0.0.18", vrrp, 255),
		"unicast VRRP":  packetOf("192.0.2.2", "192.0.2.1", vrrp, 255),
		"VRRP in IPv6":  packetOf("fe80::2", "ff02::12", vrrp, 255),
		"tagged VRRP":   tagged,
		"OSPF hello":    packetOf("192.0.2.2", "224.0.0.5", ospf, 1),
		"unicast OSPF":  packetOf("192.0.2.2", "192.0.2.1", ospf, 1),
		"OSPF for IPv6": packetOf("fe80::2", "ff02::5", ospf, 1),
	}, 30)
}

func TestRemoteHostsCannotDrownTheRoutersDHCPOrMLD(t *testing.T) {
	t.Parallel()
	s := newSite(t, onHost)
	s.attachPolicy(closed)
	v4, v6 := s.routes()[0], s.routes()[1]
	query := frame.ICMP(netip.MustParseAddr("fe80::2"), netip.MustParseAddr("ff02::1"), 130, 0)
	query.HopLimit, query.Extensions = 1, []uint8{frame.HopByHop}
	for _, remote := range []frame.Packet{v4.udp(67, 68), v6.udp(547, 546), frame.ICMP(v6.peer, v6.inner, 130, 0)} {
		s.forge(remote, 2000)
	}
	s.awaitDrops()
	s.wantAllToArrive(map[string]frame.Packet{
		"DHCP":           v4.udp(67, 68),
		"broadcast DHCP": route{netip.MustParseAddr("255.255.255.255"), v4.peer}.udp(67, 68),
		"DHCPv6":         route{v6.inner, query.Source}.udp(547, 546),
		"MLD":            query,
	}, 50)
}

func TestExamplesKeepATunnelAheadOfForgedStrangers(t *testing.T) {
	t.Parallel()
	for example, port := range map[string]uint16{"dns.yaml": 53, "game.yaml": 7777, "web.yaml": 443, "proxy.yaml": 9000} {
		t.Run(example, func(t *testing.T) {
			t.Parallel()
			s := newSite(t, onHost)
			listenUDP(t, s.host, 51820)
			s.attachPolicy(exampleWithCapacity(t, example, fmt.Sprint(capacity)))
			tunnel := map[string]frame.Packet{"WireGuard": s.routes()[0].udp(51820, 51820)}
			s.wantAllToArrive(tunnel, 75)
			s.forge(s.routes()[0].udp(4000, port), floodRate)
			s.awaitDrops()
			s.wantAllToArrive(tunnel, 50)
		})
	}
}

func TestFloodAtOneCustomerSparesTheOthers(t *testing.T) {
	t.Parallel()
	s := newSite(t, routed)
	s.attach("--policy ../../examples/customers.yaml")
	s.run(fmt.Sprint("set connections --per destination --rate ", capacity))
	s.forge(frame.TCP(s.peer.IPv4, s.inner.IPv4, 80, frame.SYN), floodRate)
	s.awaitDrops()
	s.wantAllToArrive(map[string]frame.Packet{"a neighbour's SYN": frame.TCP(s.peer.IPv4, s.inner.IPv4.Next(), 80, frame.SYN)}, 50)
}
