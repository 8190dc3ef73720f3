package observing

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/xdplimit/xdplimit/internal/demo/lab"
	"github.com/xdplimit/xdplimit/internal/frame"
	"github.com/xdplimit/xdplimit/internal/observe/traffic"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
)

// from makes a sender's packets come from so many real clients.
func from(clients int, s sender) sender {
	return func(d dice) []frame.Packet {
		packets := s(d)
		packets[0].Source = netip.AddrFrom4([4]byte{11, 0, 0, byte(d.IntN(clients))})
		return packets
	}
}

// asking sends forged queries for names under example.com.
func asking(label func(dice) string) sender {
	return func(d dice) []frame.Packet {
		p, name := d.datagram(d.address4(10)), label(d)
		p.Port = 53
		p.Payload = fmt.Appendf(d.bytes(2), "\x01\x00\x00\x01\x00\x00\x00\x00\x00\x00%c%s\x07example\x03com\x00\x00\x01\x00\x01", len(name), name)
		return one(p)
	}
}

var (
	usualNames       = asking(func(d dice) string { return []string{"www", "mail", "api"}[d.IntN(3)] })
	randomSubdomains = asking(func(d dice) string { return fmt.Sprintf("%x", d.bytes(4)) })
)

// ticks are a game's packets, which are nearly all alike.
func ticks(d dice) []frame.Packet {
	p := d.datagram(d.address4(11))
	if d.IntN(25) > 0 {
		p.Payload = []byte("tick 0123456789")
	}
	return one(p)
}

func TestNoCommandIsOfferedThatHitsRealClients(t *testing.T) {
	t.Parallel()
	sometimesLong := func(d dice) []frame.Packet {
		if d.IntN(25) == 0 {
			return oneLength(512)(d)
		}
		return players(d)
	}
	for name, c := range map[string]struct {
		clients, flood sender
		onset          time.Duration
		want           string
	}{
		"a flood that stands out":      {from(20, players), onePrefix, onset, "--payload 1b5b324aff --for 10m"},
		"reflectors":                   {from(20, players), reflected, onset, "drop --protocol udp --source-ports 53,123,389 --for 10m"},
		"no signature":                 {from(20, players), lookAlikes, onset, ""},
		"no signature and no calm":     {from(20, ticks), ticks, 0, ""},
		"no calm":                      {players, oneLength(512), 0, "too little calm traffic"},
		"what clients sometimes send":  {from(20, sometimesLong), oneLength(512), onset, "real clients send that too"},
		"random subdomains":            {from(20, usualNames), randomSubdomains, onset, "ordinary DNS names"},
		"the same, via real resolvers": {from(20, usualNames), from(20, randomSubdomains), onset, "real clients send that too"},
		"bots behind clients' NATs":    {from(20, players), from(20, onePrefix), onset, "real clients send that too"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			end := c.onset + 2*time.Second
			events := script(*seed, stream{c.clients, realRate, 0, end}, stream{c.flood, floodRate / 2, c.onset, end})
			s := newScene(t)
			text := s.run("replay --capacity 200/s " + s.save("flood.pcap", captureOf(t, events).String()))
			if expectWords(t, strings.ReplaceAll(text, "#", ""), c.want); strings.Contains(text, "xdplimit drop") != strings.Contains(c.want, "--for") {
				t.Errorf("got:\n%s", text)
			}
		})
	}
}

func TestReplayOfACalmCaptureSaysNoWordOfAFlood(t *testing.T) {
	t.Parallel()
	const end = 3 * time.Second
	others := func(d dice) []frame.Packet {
		p := d.datagram(d.address4(11))
		p.Port = 9000
		return one(p)
	}
	for name, streams := range map[string][]stream{
		"a busy game":         {{from(40, ticks), 1200, 0, end}, {others, 50, 0, end}},
		"many light clients":  {{ticks, 3000, 0, end}, {others, 50, 0, end}},
		"a match that starts": {{from(40, players), 200, 0, end}, {from(40, ticks), 3000, 2 * time.Second, end + time.Second}},
	} {
		s := newScene(t)
		file := s.save("calm.pcap", captureOf(t, script(*seed, streams...)).String())
		for _, flags := range []string{"", " --rate 1000/s --capacity 100k/s"} {
			if text := s.run("replay " + file + flags); strings.Contains(text, "flood") || strings.Contains(text, "xdplimit drop") {
				t.Errorf("%s%s:\n%s", name, flags, text)
			}
		}
	}
}

func (s *stage) harmOf(conditions string) string {
	return s.server.Try(s, strings.Fields("drop --dry-run --for 1m "+conditions)...).Stderr
}

func TestTheAgentLearnsClientsForStatusAndDrop(t *testing.T) {
	t.Parallel()
	s := newStage(t)
	s.startAgent()
	testbed.Eventually(t, "the agent to learn the calm", func() bool {
		s.play(nil, time.Second)
		return strings.Contains(s.harmOf("--ports 7777,443"), "100% of known clients' traffic")
	})
	expectWords(t, s.harmOf("--source-ports 123"), "matches 0% of known clients' traffic")
	s.play(nil, 2*time.Second)
	var status traffic.Flood
	testbed.Eventually(t, "status to offer a command", func() bool {
		s.play(floods["one prefix"], time.Second)
		s.server.JSON(t, &status, "status")
		return len(status.Drops) > 0
	})
	expectWords(t, s.server.Run(t, "status"), "--payload 1b5b324aff --for 10m")
}

func TestWithNoAgentDropGoesByTheClientsThatTheProgramKnows(t *testing.T) {
	t.Parallel()
	s := newStage(t)
	expectWords(t, s.harmOf("--ports 7777"), "No known client has been seen")
	s.client.StartFlood(t, lab.Flood{Packet: s.client.UDP(s.server.Host, 7777), Rate: 50, For: time.Minute})
	testbed.Eventually(t, "the client to be known", func() bool { return strings.Contains(s.harmOf("--ports 7777"), "100% of known clients' traffic") })
}
