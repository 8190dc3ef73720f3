package observing

import (
	"net"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/internal/demo/lab"
	"github.com/xdplimit/xdplimit/internal/frame"
	"github.com/xdplimit/xdplimit/internal/observe/why"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
)

const everyReason = `
allow: [198.51.100.1]
deny: [{file: drop.txt}, "3fff:bad::/32"]
rules:
  - {name: ntp, protocol: udp, source_ports: [123], action: drop}
  - {name: minor, ports: [1], priority: low}
  - {name: each, ports: [2], limits: [{rate: 2/day}]}
  - {name: near, ports: [3], limits: [{per: subnet, rate: 2/day, algorithm: sliding-window}]}
  - {name: all, ports: [4], limits: [{per: rule, rate: 1/day}]}
  - {name: strict, ports: [5], limits: [{rate: 1/day}], ban: {after: 2, within: 1h, for: 2h}}
  - {name: trial, ports: [6], mode: observe, action: drop}
  - {name: opening, protocol: tcp, ports: [7], syn: true, action: drop}
  - {name: ping, protocol: icmp, action: drop}
  - {name: other-address, to: [192.0.2.99], action: drop}
`

func (s *scene) why(question string) (a why.Answer) {
	s.t.Helper()
	s.server.JSON(s.t, &a, strings.Fields("why "+question)...)
	return a
}

// expectAgreement asks, sends the packet that the answer describes, and reads
// the real verdict from the counters.
func (s *scene) expectAgreement(question string, reason control.Reason, words ...string) {
	s.t.Helper()
	before := s.counters().Reasons[reason]
	a := s.why(question)
	if a.Reason != reason || (a.Verdict == "drop") != (reason.Drops() && !a.Observed) {
		s.t.Errorf("why %s: got %+v, want %s", question, a, reason)
		return
	}
	expectWords(s.t, s.run("why "+question), append(words, a.Verdict+" ("+string(reason)+")")...)
	counted := s.counters()
	if counted.Reasons[reason] != before {
		s.t.Errorf("why %s was counted", question)
	}
	s.send(s.packetOf(a.Packet), 1)
	var after control.Counters
	testbed.Eventually(s.t, "the packet of "+question+" to count as "+string(reason), func() bool {
		after = s.counters()
		return after.Reasons[reason].Packets > before.Packets
	})
	if dropped := after.Dropped.Packets > counted.Dropped.Packets; dropped != (a.Verdict == "drop") {
		s.t.Errorf("why %s said %s, but dropped is %v", question, a.Verdict, dropped)
	}
}

func (s *scene) packetOf(p why.Packet) frame.Packet {
	packet := frame.Packet{
		Source: p.Source, Destination: p.Destination, Protocol: uint8(p.Protocol),
		SourcePort: p.SourcePort, Port: p.Port, Flags: frame.ACK, Type: 128, Length: 14 + p.Length,
	}
	if p.SYN {
		packet.Flags = frame.SYN
	}
	return s.client.Address(s.server.Host, packet)
}

func (s *scene) spend(packet frame.Packet, count int, reason control.Reason) {
	before := s.counters().Reasons[reason]
	s.send(packet, count)
	testbed.Eventually(s.t, string(reason), func() bool { return s.counters().Reasons[reason] != before })
}

func newSceneOfEveryReason(t *testing.T) *scene {
	s := newScene(t)
	testbed.Check(t, s.client.Set("ipv6/conf/eth0/disable_ipv6", "1")) // or its multicast reports count as control
	s.save("drop.txt", "203.0.113.0/24\n")
	return s.attach(everyReason)
}

func TestWhyAgreesWithListsBansAndRules(t *testing.T) {
	t.Parallel()
	s := newSceneOfEveryReason(t)
	s.run("ban 198.51.100.2 --for 1h")
	s.run("ban 3fff:1::1 --for -1")
	s.run("shed low")
	s.expectAgreement("198.51.100.1", "allow", "allow list holds 198.51.100.1")
	s.expectAgreement("203.0.113.9", "deny", "203.0.113.0/24, from "+s.path("drop.txt"), "deny --remove 203.0.113.9")
	s.expectAgreement("3fff:bad::9", "deny", "3fff:bad::/32")
	s.expectAgreement("203.0.113.9 --port 68", "control")
	s.expectAgreement("198.51.100.2", "ban", "whole host until", "unban 198.51.100.2")
	s.expectAgreement("3fff:1::/64", "ban", "3fff:1::/64 is banned from the whole host with no end")
	s.expectAgreement("198.51.100.3 --source-port 123", "action", "Rule ntp matches (udp source port 123)")
	s.expectAgreement("198.51.100.3 --port 1", "shed", "shed off")
	s.expectAgreement("198.51.100.3 --port 6", "action", "Observe mode")
	s.expectAgreement("198.51.100.3 --port 7", "action", "tcp syn")
	s.expectAgreement("198.51.100.3 --port 7 --syn=false", "within", "No rule matches")
	s.expectAgreement("3fff:2::1 --protocol icmp", "action", "icmpv6 from", "Rule ping")
	s.expectAgreement("198.51.100.3 --to 192.0.2.99", "action", "Rule other-address")
}

func TestWhyAgreesWithLimits(t *testing.T) {
	t.Parallel()
	s := newSceneOfEveryReason(t)
	// The limit is two a day, and each of these asks forty times.
	s.expectAgreement("198.51.100.3 --port 2", "within", "every limit has room: 2/day per source")
	s.expectAgreement("198.51.100.3 --port 2", "within")
	s.expectAgreement("198.51.100.3 --port 2", "source", "198.51.100.3 has used up the limit of 2/day per source", "set each --rate")
	s.spend(s.udp("198.51.100.4", 3), 3, "subnet")
	s.expectAgreement("198.51.100.5 --port 3", "subnet", "198.51.100.0/24 has used up", "set near --per subnet")
	s.spend(s.udp("198.51.100.4", 4), 3, "rule")
	s.expectAgreement("3fff:2::1 --port 4 --protocol udp", "rule", "all its sources together", "stranger")
	s.spend(s.udp("198.51.100.6", 5), 9, "ban")
	s.expectAgreement("198.51.100.6 --port 5", "ban", "Rule strict has banned 198.51.100.6 until")
	if until := time.Until(s.why("198.51.100.6 --port 5").Ban.Until); until < 110*time.Minute || until > 2*time.Hour {
		t.Errorf("a ban of two hours ends in %v", until)
	}
	expectWords(t, s.run("why 198.51.100.6"), "pass (within)", "Rule strict has banned", "Rule near matches")

	s.run("set --capacity 5/day")
	s.spend(s.udp("198.51.100.7", 9), 9, "capacity")
	s.expectAgreement("198.51.100.8 --port 9", "capacity", "used up the limit of capacity 5/day")
}

func TestWhyKnowsAReply(t *testing.T) {
	t.Parallel()
	s := newScene(t).attach("rules: [{name: closed, action: drop}]")
	s.server.In(t, func() error {
		conn, err := net.DialUDP("udp", &net.UDPAddr{Port: 45000}, net.UDPAddrFromAddrPort(netip.AddrPortFrom(s.client.IPv4, 53)))
		if err == nil {
			t.Cleanup(func() { conn.Close() })
			_, err = conn.Write([]byte("question"))
		}
		return err
	})
	s.expectAgreement("192.0.2.2 --source-port 53 --port 45000", "reply", "this host opened")
	s.expectAgreement("192.0.2.2 --source-port 53 --port 45001", "action")
}

// Between two batches of packets, a bucket this fast has room again.
func TestWhySeesAFloodOverAFastLimit(t *testing.T) {
	s := newScene(t).attach("rules: [{name: default, limits: [{rate: 5000/s, burst: 500}]}]")
	s.client.StartFlood(t, lab.Flood{Packet: s.udp("198.51.100.3", 9), For: time.Minute})
	testbed.Eventually(t, "why to say that the flood is mostly dropped", func() bool {
		a := s.why("198.51.100.3 --port 9")
		return a.Reason == "source" && a.Refused >= 0.8 && len(a.Limits) == 1
	})
}
