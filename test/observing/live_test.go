package observing

import (
	"fmt"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/procfs"

	"github.com/xdplimit/xdplimit/internal/demo/lab"
	"github.com/xdplimit/xdplimit/internal/frame"
	"github.com/xdplimit/xdplimit/internal/observe/signature"
	"github.com/xdplimit/xdplimit/internal/observe/traffic"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
)

// stage plays scripts over veth to a server with a capacity.
type stage struct {
	testing.TB
	server, client *testbed.Host
	wire           *lab.Wire
	sink           *lab.Sink
	seed           uint64
	logFile        string // the agent's
}

func newStage(t testing.TB) *stage {
	s := &stage{TB: t, seed: *seed << 32, logFile: filepath.Join(t.TempDir(), "log")}
	s.server, s.client = testbed.Pair(t)
	s.server.Run(t, "attach", "eth0", "--capacity", fmt.Sprint(capacity, "/s"))
	var err error
	s.wire, err = s.client.Wire(lab.Interface)
	testbed.Check(t, err)
	t.Cleanup(s.wire.Close)
	s.sink = s.server.Listen(t, 7777)
	return s
}

func (s *stage) startAgent() *lab.Cmd {
	log, err := os.Create(s.logFile)
	testbed.Check(s, err)
	defer log.Close()
	agent := s.server.Xdplimit(s, "agent")
	agent.Stderr = log
	testbed.Check(s, agent.Start())
	s.Cleanup(func() { _, _ = agent.Process.Kill(), agent.Wait() })
	return agent
}

// play sends visitors and a flood for a time, and returns the share of the
// visitors' datagrams that arrived. A sender that is held up does not catch up,
// since a burst of visitors would overflow the bucket by itself.
func (s *stage) play(flood []sender, length time.Duration) float64 {
	s.seed++
	events := script(s.seed, flooded(flood, 0, length)...)
	start := time.Now()
	for _, e := range events {
		early := time.Until(start.Add(e.at))
		if time.Sleep(early); early < -20*time.Millisecond {
			start = start.Add(-early)
		}
		if err := s.wire.Send(s.client.Address(s.server.Host, e.Packet).Bytes()); err != nil {
			s.Error(err)
			break
		}
	}
	arrived, sent, served := s.sink.Take(), 0, 0
	for _, e := range events {
		if e.isReal() && e.Protocol == frame.ProtocolUDP {
			sent, served = sent+1, served+min(arrived[e.Source], 1)
		}
	}
	return float64(served) / float64(sent)
}

func (s *stage) signatures() signature.List {
	var status struct{ Signatures signature.List }
	s.server.JSON(s, &status, "status")
	return status.Signatures
}

// expectOnlyAsHex looks for a signature's payload in all that the agent shows.
func (s *stage) expectOnlyAsHex(payload string) {
	s.Helper()
	log, err := os.ReadFile(s.logFile)
	testbed.Check(s, err)
	_, metrics := s.server.Request(s, http.MethodGet, "http://127.0.0.1:9842/metrics")
	shown := s.server.Run(s, "status") + string(log) + metrics
	if strings.Contains(shown, payload) || !strings.Contains(shown, fmt.Sprintf("%x", payload)) || !strings.Contains(metrics, "signatures") {
		s.Errorf("want %q only as hex in:\n%s", payload, shown)
	}
}

func TestTheAgentShowsSignaturesThatLapseWithIt(t *testing.T) {
	t.Parallel()
	s, flood := newStage(t), floods["three at once"]
	agent := s.startAgent()
	testbed.Eventually(t, "a signature for each flood", func() bool {
		s.play(flood, time.Second)
		status := s.server.Run(t, "status")
		return strings.Contains(status, "source port 53, 123, 389") && strings.Contains(status, "length 512") && len(s.signatures()) >= len(flood)
	})
	s.expectOnlyAsHex("BOT!")

	testbed.Check(t, agent.Process.Kill())
	testbed.Eventually(t, "the signatures to lapse", func() bool {
		time.Sleep(time.Second)
		return len(s.signatures()) == 0
	})
}

func TestTopsCommandsDropAFloodWithNoAgent(t *testing.T) {
	t.Parallel()
	s, flood := newStage(t), floods["reflected"]
	var top traffic.Snapshot
	testbed.Eventually(t, "top to find a signature", func() bool {
		played := make(chan float64)
		go func() { played <- s.play(nil, 3*time.Second) + s.play(flood, 3*time.Second) }()
		defer func() { <-played }()
		s.server.JSON(t, &top, "top", "--window", "5s")
		return len(top.Drops) > 0 && strings.Contains(top.Drops[0].Command, "53,123,389")
	})
	if top.Destinations[0].Name != "192.0.2.1" || len(top.SourcePorts) < 3 || len(s.signatures()) > 0 {
		t.Errorf("it lists %+v and %+v, and %v hold", top.Destinations, top.SourcePorts, s.signatures())
	}
	s.server.Run(t, strings.Fields(top.Drops[0].Command)[1:]...)
	testbed.Eventually(t, "99% of the visitors to get in", func() bool { return s.play(flood, time.Second) >= 0.99 })
}

// BenchmarkSignatures reports what the agent costs under each flood.
func BenchmarkSignatures(b *testing.B) {
	all := maps.Clone(floods)
	all["look-alikes"] = []sender{lookAlikes}
	for _, name := range slices.Sorted(maps.Keys(all)) {
		b.Run(name, func(b *testing.B) {
			s := newStage(b)
			agent, err := procfs.NewProc(s.startAgent().Process.Pid)
			testbed.Check(b, err)
			cpu := func() float64 {
				stat, err := agent.Stat()
				testbed.Check(b, err)
				return stat.CPUTime()
			}
			s.play(nil, 2*onset)
			before, start := cpu(), time.Now()
			s.play(all[name], reaction)
			for b.Loop() {
				s.play(all[name], 10*time.Second)
			}
			b.ReportMetric(100*(cpu()-before)/time.Since(start).Seconds(), "%core")
			b.ReportMetric(0, "ns/op")
		})
	}
}
