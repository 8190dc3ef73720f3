package bans

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/internal/demo/lab"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
)

// server is a host with a limiter that limits nothing, and a client beside it.
type server struct {
	*testbed.Host
	t      testing.TB
	client *testbed.Host
	sink   *lab.Sink
}

func newServer(t testing.TB) *server {
	host, client := testbed.Pair(t)
	host.Run(t, "attach", "eth0", "--rate", "1M/s")
	return &server{host, t, client, host.Listen(t, 53)}
}

func (s *server) write(text string) string {
	path := filepath.Join(s.t.TempDir(), "file")
	testbed.Check(s.t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// run runs a command that must end with a status and print a text.
func (s *server) run(status int, line, text string) {
	s.t.Helper()
	if got := s.Try(s.t, strings.Fields(line)...); got.Status != status || !strings.Contains(got.Stdout+got.Stderr, text) {
		s.t.Fatalf("%s: got %+v, want status %d and %q", line, got, status, text)
	}
}

func (s *server) bans() (lines []string) {
	var bans []control.Ban
	s.JSON(s.t, &bans, "bans")
	for _, b := range bans {
		lines = append(lines, strings.TrimSpace(fmt.Sprint(b.Source, " ", b.Tag)))
	}
	return lines
}

func (s *server) wantBans(want ...string) {
	s.t.Helper()
	if got := s.bans(); !slices.Equal(got, want) {
		s.t.Fatalf("the bans are %q, want %q", got, want)
	}
}

func (s *server) wantHeard(source string, want bool) {
	s.t.Helper()
	packet := s.client.UDP(s.Host.Host, 53)
	if packet.Source = netip.MustParseAddr(source); packet.Source.Is6() {
		packet.Destination = s.IPv6
	}
	testbed.Check(s.t, s.client.Send(packet.Bytes()))
	if got := s.sink.Take()[packet.Source] > 0; got != want {
		s.t.Errorf("a datagram from %s arrived: %t, want %t", source, got, want)
	}
}

func TestWhatAnArgumentBans(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	for argument, want := range map[string][]string{
		"198.51.100.0/24":           {"198.51.100.0/24"},
		"198.51.100.3-198.51.100.5": {"198.51.100.3/32", "198.51.100.4/31"},
		"::ffff:198.51.100.7":       {"198.51.100.7/32"},
		"2001:db8:7::7":             {"2001:db8:7::/64"},
		"2001:db8:7::7/128":         {"2001:db8:7::7/128"},
		"2001:db8:7::/112":          {"2001:db8:7::/112"},
		"64:ff9b::198.51.100.7":     {"64:ff9b::c633:6407/128"},
		"64:ff9b:1::7,fe80::7":      {"64:ff9b:1::7/128", "fe80::7/128"},

		"--file=" + s.write("10.0.0.2\n10.0.0.3\n10.1.0.0/16\n2001:db8:7::7\n"): {"10.0.0.2/32", "10.0.0.3/32", "10.1.0.0/16", "2001:db8:7::/64"},
	} {
		s.run(0, "ban "+argument, "banned for at least 10m")
		if got := s.bans(); !slices.Equal(slices.Sorted(slices.Values(got)), want) {
			t.Errorf("%s bans %q, want %q", argument, got, want)
		}
		s.run(0, "unban "+argument, "no longer banned")
		s.wantBans()
	}
}

func TestTagsAndPrefixesInTheCommands(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	s.run(0, "ban 198.51.100.7 --tag week --for 7d", "198.51.100.7 (tag week): banned for at least 7d")
	s.run(0, "ban 198.51.100.7 2001:db8:7::/48 --tag hour --for 1h --json", `"until": "`)
	s.run(0, "ban 198.51.100.7 203.0.113.0/24 --for -1 --json", `"203.0.113.0/24"`)
	s.run(0, "bans", "TAG")
	s.wantHeard("203.0.113.255", false)
	s.wantHeard("2001:db8:7:ffff::1", false)
	s.wantHeard("2001:db8:8::1", true)

	s.run(0, "unban 198.51.100.7 --tag hour", "198.51.100.7 (tag week) is still in force")
	s.run(0, "unban 203.0.113.9", "The ban of 203.0.113.0/24 is still in force")
	s.wantBans("198.51.100.7/32", "198.51.100.7/32 week", "203.0.113.0/24", "2001:db8:7::/48 hour")
	s.wantHeard("198.51.100.7", false)

	for line, text := range map[string]string{
		"unban --tag week": "--all", "unban --all 198.51.100.7": "--all", "unban --all --tag=": "cannot be a tag",
		"ban 198.51.100.8 --tag \x1b[2J": `"\x1b[2J" cannot be a tag`, "ban 198.51.100.8 --tag " + strings.Repeat("x", 41): "40 bytes",
	} {
		s.run(2, line, text)
	}
	s.run(0, "unban 198.51.100.7 --json", `"lifted": 2`)
	s.wantHeard("198.51.100.7", true)
	s.run(0, "unban 0.0.0.0/0", "no longer banned")
	s.wantBans("2001:db8:7::/48 hour")
	s.run(0, "ban 198.51.100.7", "")
	s.run(0, "unban --all --tag hour", "lifted 1 ban")
	s.wantBans("198.51.100.7/32")
	s.run(0, "unban --all", "all sources: lifted 1 ban")
	s.wantBans()
}

func TestUnbansOfNeighboursLeaveAWiderBan(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	s.run(0, "ban 198.51.100.0/24 198.51.100.6/31 198.51.100.6 198.51.100.7 203.0.113.9", "")
	s.run(0, "unban 198.51.100.7 198.51.100.6", "lifted 2 bans")
	s.wantBans("198.51.100.0/24", "198.51.100.6/31", "203.0.113.9/32")
	s.run(0, "unban 198.51.100.128/25 198.51.100.0/25 198.51.100.0/30", "lifted 1 ban")
	s.wantBans("198.51.100.0/24", "203.0.113.9/32")
}

func TestAPrefixPassesTheGuardAndLiftsAutomaticBans(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	s.Exec(t, "ip route add default via 192.0.2.200")
	s.run(1, "ban 0.0.0.0/0", "gateway")
	s.run(1, "ban 198.51.100.7 192.0.2.128/25", "a ban of 192.0.2.128/25")
	s.wantBans()

	s.Run(t, "apply", s.write("rules: [{name: dns, ports: [53], limits: [{rate: 1/day}], ban: {after: 2, within: 1m, for: 1h}}]"))
	s.client.Blast(t, lab.Flood{Packet: s.client.UDP(s.Host.Host, 53), Count: 10})
	s.run(0, "unban --all --tag dns", "lifted 0 bans")
	s.wantBans("192.0.2.2/32")
	s.run(0, "unban 192.0.2.0/24 --json", `"lifted": 1`)
	s.wantBans()
}
