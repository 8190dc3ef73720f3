package observing

import (
	"context"
	"fmt"
	"math"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/xdplimit/xdplimit/internal/demo/lab"
	"github.com/xdplimit/xdplimit/internal/observe/traffic"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
)

const (
	background = 100_000
	mixLength  = 250
)

// startMix sends, as fast as it can, rounds in which each of ten sources has a
// fixed share, and the background takes turns at the rest. So their true rates
// follow from the exact total, however the sender is held up.
func (s *scene) startMix() (shares map[string]float64) {
	shares = map[string]float64{}
	var round [][]byte
	for i := range 10 {
		source := fmt.Sprint("203.0.113.", i+1)
		shares[source] = float64(8+i) / mixLength
		round = append(round, slices.Repeat([][]byte{s.udp(source, 53).Bytes()}, 8+i)...)
	}
	heavy, light := len(round), s.udp("10.0.0.0", 9)
	round = append(round, make([][]byte, mixLength-heavy)...)
	wire, err := s.client.Wire(lab.Interface)
	testbed.Check(s.t, err)
	ctx, stop := context.WithTimeout(context.Background(), 2*time.Minute)
	var sending sync.WaitGroup
	s.t.Cleanup(func() { stop(); sending.Wait(); wire.Close() })
	sending.Go(func() {
		for n := 0; ctx.Err() == nil; {
			for i := heavy; i < mixLength; i, n = i+1, (n+1)%background {
				light.Source = netip.AddrFrom4([4]byte{10, byte(n >> 16), byte(n >> 8), byte(n)})
				round[i] = light.Append(round[i][:0])
			}
			if err := wire.Send(round...); err != nil {
				s.t.Error(err)
				return
			}
		}
	})
	return shares
}

func TestTopFindsTheTenHeaviestAmong100kSources(t *testing.T) {
	s := newScene(t).attach("rules: [{name: dns, ports: [53], limits: [{rate: 10/s}]}, {name: closed, action: drop}]")
	shares := s.startMix()
	var top traffic.Snapshot
	for _, window := range []string{"4s", "15s", "60s"} { // a busy machine sends too little in the first
		if s.server.JSON(t, &top, "top", "--once", "--window", window, "--rows", "20"); top.Sampling.Samples > 60_000 {
			break
		}
	}
	total, worst := top.Passed.Packets+top.Dropped.Packets, 0.0
	if len(top.Sources) < len(shares) {
		t.Fatalf("it lists %+v", top.Sources)
	}
	for _, source := range top.Sources[:len(shares)] {
		worst = max(worst, math.Abs(source.Packets/(shares[source.Name]*total)-1))
	}
	t.Logf("at %.0f packets a second and with %+v, the worst rate is out by %.1f%%", total, top.Sampling, 100*worst)
	if worst > 0.1 {
		t.Errorf("of %.0f packets a second, it gives %+v; the shares are %v", total, top.Sources, shares)
	}
	if top.Subnets[0].Name != "203.0.113.0/24" || len(top.Ports) < 2 || math.Abs(top.Ports[0].Packets/total-0.5) > 0.05 {
		t.Errorf("it lists %+v and %+v", top.Subnets, top.Ports)
	}
	if dns := top.Rules[0]; dns.PerSource.Sources != 10 || math.Abs(dns.Dropped.Packets/total-0.5) > 0.05 {
		t.Errorf("the rule has %+v and %+v", dns, dns.PerSource)
	}
}

func TestTopOnceAndInAPipeShowsUnmatchedTraffic(t *testing.T) {
	t.Parallel()
	s := newScene(t).attach("capacity: [{rate: 1M/s}]")
	s.client.StartFlood(t, lab.Flood{Packet: s.udp("3fff:0:0:7::1", 9), Rate: 200, For: time.Minute})
	expectWords(t, s.run("top --window 2s"), "on eth0 (native)", "(no rule)", "3fff:0:0:7::/64", "3fff::/48", "udp/9", "Saw every packet.")
}

// terminal is a tmux of its own, with one window.
type terminal struct {
	*scene
	socket string
}

func (s *scene) openTerminal(command string) terminal {
	term := terminal{s, s.path("tmux")}
	server := s.server.Command("tmux", "-uD", "-f", "/dev/null", "-S", term.socket)
	server.Env = append(s.server.Environ(), "SHELL=/bin/sh")
	testbed.Check(s.t, server.Start())
	testbed.Eventually(s.t, "tmux to listen", func() bool { return s.server.Command("tmux", "-NS", term.socket, "list-sessions").Run() == nil })
	term.tmux("new-session", "-dx80", "-y24", testbed.Binary(s.t)+" "+command+`; echo "exit status $?"; read _`)
	return term
}

func (term terminal) tmux(args ...string) string {
	out, err := term.server.Command("tmux", append([]string{"-uNS", term.socket}, args...)...).CombinedOutput()
	if err != nil {
		term.t.Fatalf("tmux %v: %v: %s", args, err, out)
	}
	return string(out)
}

func (term terminal) await(texts ...string) {
	term.t.Helper()
	testbed.Eventually(term.t, fmt.Sprintf("%q on the screen", texts), func() bool {
		screen := term.tmux("capture-pane", "-p")
		return !slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(screen, text) })
	})
}

func TestTopInATerminal(t *testing.T) {
	t.Parallel()
	s := newScene(t).attach("rules: [{name: dns, ports: [53], limits: [{rate: 10/s}]}]")
	s.client.StartFlood(t, lab.Flood{Packet: s.udp("198.51.100.7", 53), Rate: 200, For: time.Minute})
	term := s.openTerminal("top")
	term.await("eth0 (native)", "█", "dns", "198.51.100.7", "198.51.100.0/24", "udp/53", "q quit")
	term.tmux("send-keys", "b", "p")
	term.await("BIT/s", "PAUSED")
	term.tmux("resize-window", "-x30", "-y7")
	term.await("198.51.100.7")
	term.tmux("send-keys", "q")
	term.await("exit status 0")
}

func TestTopLeavesTheTerminalWhenTheLimiterGoes(t *testing.T) {
	t.Parallel()
	s := newScene(t).attach("rules: []")
	term := s.openTerminal("top")
	term.await("q quit")
	s.run("detach")
	term.await("exit status 3")
}
