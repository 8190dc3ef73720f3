package observing

import (
	"bytes"
	"flag"
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"github.com/gopacket/gopacket/pcapgo"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/internal/observe/replay"
	"github.com/xdplimit/xdplimit/internal/page"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
	"github.com/xdplimit/xdplimit/policy"
)

var seed = flag.Uint64("seed", 1, "of the traffic in the tests of signatures")

const (
	capacity  = 200
	realRate  = capacity / 2
	floodRate = 30 * capacity
	guarded   = "capacity: [200/s]\n"

	onset    = 3 * time.Second
	reaction = 3 * time.Second
)

var floods = map[string][]sender{
	"one length":    {oneLength(512)},
	"one TTL":       {oneTTL},
	"one prefix":    {onePrefix},
	"reflected":     {reflected},
	"odd flags":     {oddFlags},
	"bots":          {bots},
	"three at once": {oneLength(512), reflected, bots},
	"three others":  {oneTTL, onePrefix, oddFlags},
}

// flooded is visitors throughout, and senders that share the flood's rate from a time on.
func flooded(senders []sender, from, to time.Duration) []stream {
	streams := []stream{{visitors, realRate, 0, to}}
	for _, s := range senders {
		streams = append(streams, stream{s, floodRate / len(senders), from, to})
	}
	return streams
}

func captureOf(t testing.TB, events []event) *bytes.Buffer {
	var file bytes.Buffer
	w := pcapgo.NewWriterNanos(&file)
	testbed.Check(t, w.WriteFileHeader(128, layers.LinkTypeEthernet))
	var data []byte
	for _, e := range events {
		if !e.Destination.IsValid() {
			e.Destination = map[bool]netip.Addr{true: victim4, false: victim6}[e.Source.Is4()]
		}
		data = e.Append(data[:0])
		info := gopacket.CaptureInfo{Timestamp: time.Unix(1.7e9, 0).Add(e.at), CaptureLength: min(len(data), 128), Length: len(data)}
		testbed.Check(t, w.WritePacket(info, data[:info.CaptureLength]))
	}
	return &file
}

var victim4, victim6 = netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("2001:db8::1")

// replayed returns the report, and the share of real clients' packets that passed from a time on.
func replayed(t testing.TB, policy string, events []event, from time.Duration) (*replay.Report, float64) {
	t.Helper()
	var sent, passed float64
	report, err := replay.Run(t.Context(), captureOf(t, events), replay.Options{
		Policy: testbed.Policy(t, policy),
		Each: func(number uint64, v control.Verdict) error {
			if e := &events[number-1]; e.isReal() && e.at >= from {
				if sent++; !v.Drop {
					passed++
				}
			}
			return nil
		},
	})
	testbed.Check(t, err)
	return report, passed / sent
}

func expectSignatures(t *testing.T, events []event, count int) {
	t.Helper()
	if report, _ := replayed(t, guarded, events, 0); len(report.Signatures) < count {
		t.Errorf("it found %d signatures, want %d: %v", len(report.Signatures), count, report.Drops)
	}
}

func TestEachFloodGetsItsSignature(t *testing.T) {
	t.Parallel()
	for name, senders := range floods {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			expectSignatures(t, script(*seed, flooded(senders, onset, onset+reaction)...), len(senders))
		})
	}
}

// Growth needs more packets to show than a signature does, so all rates are ten times those of the other tests.
func TestNewClientsGetInAtTheirFirstTry(t *testing.T) {
	t.Parallel()
	const times, settling = 10, time.Second / 2
	for name, senders := range floods {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			streams := flooded(senders, onset, onset+2*settling)
			for i := range streams {
				streams[i].rate *= times
			}
			text := fmt.Sprintf("capacity: [%d/s]", times*capacity)
			least := 0.99
			if name == "three at once" {
				least = 0.8 // two of them make first tries grow at the clients' port, and the third is spread thinly over all others
			}
			if _, share := replayed(t, text, script(*seed, streams...), onset+settling); !(share >= least) {
				t.Errorf("%.1f%% passed", 100*share)
			}
		})
	}
}

func TestSignaturesAreFoundInTheMidstOfAFlood(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"three at once", "three others"} {
		expectSignatures(t, script(*seed, flooded(floods[name], 0, reaction)...), 3)
	}
}

func TestSignaturesFollowAFloodThatChanges(t *testing.T) {
	t.Parallel()
	const change = onset + 2*time.Second
	streams := append(flooded([]sender{onePrefix}, change, change+reaction), stream{oneLength(300), floodRate, onset, change})
	expectSignatures(t, script(*seed, streams...), 2)
}

// The gentle start must not be learnt as what real clients send.
func TestSignaturesAreFoundAfterARamp(t *testing.T) {
	t.Parallel()
	const start, peak = 8 * time.Second, 12 * time.Second
	streams := []stream{{players, 10, 0, peak + 2*reaction}, {pings, floodRate / 2, peak, peak + 2*reaction}, {large, floodRate / 2, peak, peak + 2*reaction}}
	for at := start; at < peak; at += time.Second {
		streams = append(streams, stream{large, 40, at, peak})
	}
	expectSignatures(t, script(*seed, streams...), 2)
}

func TestCrowdsAndLookAlikesGetNoSignature(t *testing.T) {
	t.Parallel()
	const each = 3 * time.Second
	crowds := []sender{lookAlikes, players, browsers, visitors}
	for _, start := range []time.Duration{0, onset} {
		streams := []stream{{visitors, realRate, 0, start + each*time.Duration(len(crowds))}}
		for i, crowd := range crowds {
			from := start + each*time.Duration(i)
			streams = append(streams, stream{crowd, 10 * capacity, from, from + each})
		}
		if report, _ := replayed(t, guarded, script(*seed, streams...), 0); len(report.Signatures) > 0 || report.Dropped.Packets == 0 {
			t.Errorf("from %v on it dropped %d, and found %v", start, report.Dropped.Packets, report.Drops)
		}
	}
}

// Greetings are one packet in thirty in calm, and nearly all of a crowd's.
func TestACrowdsGreetingIsNoSignature(t *testing.T) {
	t.Parallel()
	var events []event
	for _, hello := range script(*seed, stream{greeters, 5, 0, 8 * time.Second}) {
		events = append(events, hello)
		for _, e := range script(uint64(hello.at), stream{players, 30, hello.at + 1, hello.at + time.Second}) {
			e.Source = hello.Source
			events = append(events, e)
		}
	}
	events = inOrder(append(events, script(*seed+1, stream{greeters, 10 * capacity, 6 * time.Second, 9 * time.Second})...))
	if report, _ := replayed(t, guarded, events, 0); len(report.Signatures) > 0 {
		t.Errorf("it found %v", report.Drops)
	}
}

func TestTheFloodedOneOfManyDestinationsIsNamed(t *testing.T) {
	t.Parallel()
	events := script(*seed, append(flooded([]sender{oneLength(512)}, onset, onset+4*time.Second), stream{players, 1000, 0, onset + 4*time.Second})...)
	for i := range events {
		if e := &events[i]; e.isReal() && e.Source.Is4() {
			e.Destination = netip.AddrFrom4([4]byte{192, 0, 2, e.Source.As4()[3]})
		}
	}
	report, share := replayed(t, "rules: [{name: guests, limits: [{per: destination, rate: 500/s}]}]", events, onset+reaction)
	expectWords(t, page.Join(report.Signatures, func(c policy.Conditions) string { return c.DropCommand() }), "--to 192.0.2.1 --ports 7777 --length 512")
	if share < 0.99 || report.Destinations[0].Name != "192.0.2.1" {
		t.Errorf("%.1f%% passed, and it lists %v", 100*share, report.Destinations)
	}
}

func TestReplayWithNoPolicyShowsTheFloodAndAdvises(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	file := s.save("flood.pcap", captureOf(t, script(*seed, flooded(floods["one prefix"], onset, onset+2*time.Second)...)).String())
	text := s.run("replay " + file)
	expectWords(t, text, "destination: 192.0.2.1", "xdplimit drop --protocol udp --ports 7777 --payload 1b5b324aff --for 10m", "xdplimit set --capacity RATE")
	if strings.Contains(text, "\x1b") {
		t.Errorf("payload bytes are in %q", text)
	}
	var report struct{ Signatures []map[string]any }
	if s.server.JSON(t, &report, "replay", file); fmt.Sprint(report.Signatures) != "[map[payload:map[hex:1b5b324aff offset:0] ports:[7777] protocol:udp]]" {
		t.Errorf("the JSON has %v", report.Signatures)
	}
}
