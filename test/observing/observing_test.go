// Package observing tests replay, top, why and capture as a user runs them, on
// real traffic over veth.
package observing

import (
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/internal/frame"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
)

// scene is a server with a limiter, and a client that sends as anybody.
type scene struct {
	t              *testing.T
	server, client *testbed.Host
	dir            string
}

func newScene(t *testing.T) *scene {
	s := &scene{t: t, dir: t.TempDir()}
	s.server, s.client = testbed.Pair(t)
	return s
}

func (s *scene) attach(policy string) *scene {
	s.run("attach eth0 --policy " + s.save("policy.yaml", policy))
	return s
}

func (s *scene) path(name string) string { return filepath.Join(s.dir, name) }

func (s *scene) save(name, content string) string {
	testbed.Check(s.t, os.WriteFile(s.path(name), []byte(content), 0o600))
	return s.path(name)
}

func (s *scene) run(command string) string {
	s.t.Helper()
	return s.server.Run(s.t, strings.Fields(command)...)
}

func (s *scene) counters() (c control.Counters) {
	s.server.JSON(s.t, &c, "status")
	return c
}

// udp describes a datagram of 100 bytes to the server.
func (s *scene) udp(source string, port uint16) frame.Packet {
	packet := frame.Packet{Source: netip.MustParseAddr(source), Protocol: frame.ProtocolUDP, SourcePort: 40000, Port: port, Length: 100}
	return s.client.Address(s.server.Host, packet)
}

func (s *scene) send(packet frame.Packet, count int) {
	frames := make([][]byte, count)
	for i := range frames {
		frames[i] = packet.Bytes()
	}
	testbed.Check(s.t, s.client.Send(frames...))
}

// expectWords looks for phrases in a text, wherever its lines break.
func expectWords(t *testing.T, text string, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(strings.Join(strings.Fields(text), " "), phrase) {
			t.Errorf("%q is not in:\n%s", phrase, text)
		}
	}
}

func TestMistakesGiveOneLineAndTheirExitStatus(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	text, earlier := s.save("notes.txt", "these are no packets, but only words"), s.save("earlier", "kept")
	for command, want := range map[string]struct {
		status int
		words  string
	}{
		"top --once":                                   {3, "attach"},
		"why 192.0.2.9":                                {3, "attach"},
		"capture -w " + earlier:                        {3, "attach"},
		"capture":                                      {2, "-w FILE"},
		"capture -w - --count 0":                       {2, `"0"`},
		"top --window 90s":                             {2, "1s to 60s"},
		"top --rows 5000":                              {2, "at most 1000"},
		"why example.org":                              {2, "is not an address"},
		"why 192.0.2.0/24":                             {2, "such as 192.0.2.1"},
		"why 192.0.2.9 --port 70000":                   {2, "70000"},
		"why 192.0.2.9 --to 2001:db8::1":               {2, "two IPv4 or two IPv6"},
		"why 192.0.2.9 --port 1 --protocol icmp":       {2, "only tcp and udp have ports"},
		"why 192.0.2.9 --syn --protocol udp":           {2, "only tcp has syn"},
		"replay " + s.dir:                              {2, "is a directory"},
		"replay " + s.path("absent"):                   {2, "no such file"},
		"replay - --local nobody":                      {2, `--local "nobody"`},
		"replay - --json --verdicts -":                 {2, "give --verdicts a file"},
		"replay --verdicts " + earlier + " " + text:    {2, "notes.txt: not a pcap or pcapng capture"},
		"replay --verdicts " + earlier + " " + earlier: {2, "would overwrite an input"},
	} {
		got := s.server.Try(t, strings.Fields(command)...)
		if got.Status != want.status || got.Stdout != "" || strings.Count(got.Stderr, "\n") != 1 || !strings.Contains(got.Stderr, want.words) {
			t.Errorf("%s: got %+v, want %+v", command, got, want)
		}
	}
	if content, _ := os.ReadFile(earlier); string(content) != "kept" {
		t.Errorf("a command that failed left %q in its output file", content)
	}
}
