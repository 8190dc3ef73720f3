package fleet_test

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/xdplimit/xdplimit/internal/lab"
	"github.com/xdplimit/xdplimit/internal/testbed"
)

// BenchmarkSpreading times a change from the start of its command until no
// server lets a packet through.
func BenchmarkSpreading(b *testing.B) {
	for name, spread := range map[string]func(*rig, int) time.Duration{"ban": (*rig).spreadingOfBan, "policy": (*rig).spreadingOfPolicy} {
		b.Run(name, func(b *testing.B) {
			r := startRig(b, noLimits)
			var times []time.Duration
			for n := range 20 {
				time.Sleep(rand.N(250 * time.Millisecond)) // so as not to keep step with the exchanges
				times = append(times, spread(r, n))
			}
			slices.Sort(times)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(float64(times[len(times)/2].Milliseconds()), "median-ms")
			b.ReportMetric(float64(slices.Max(times).Milliseconds()), "worst-ms")
		})
	}
}

// BenchmarkMember measures one agent that shares a per-source limit, under 100k
// packets a second. Another host gets 20k from the same sources.
func BenchmarkMember(b *testing.B) {
	const length = 10 * time.Second
	for name, sources := range map[string]netip.Prefix{"forged": lab.Forged4, "botnet": netip.MustParsePrefix("10.0.0.0/22")} {
		b.Run(name, func(b *testing.B) {
			r := startRig(b, perSource)
			s := r.servers[0]
			s.sink.Close()
			r.servers[1].sink.Close()
			r.offerFrom(sources, 100_000/limit, 20_000/limit)
			time.Sleep(2 * time.Second)
			before := s.agentCPU()
			time.Sleep(length)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(100*float64(s.agentCPU()-before)/float64(length), "cpu-%")
			b.ReportMetric(s.agentMemory(), "MiB")
		})
	}
}

func (s *server) agentCPU() time.Duration {
	var user, system int64 // in hundredths of a second
	_, err := fmt.Sscan(strings.Join(strings.Fields(s.agentFile("stat"))[13:15], " "), &user, &system)
	testbed.Check(s.rig.t, err)
	return time.Duration(user+system) * 10 * time.Millisecond
}

// agentMemory returns the most that has been resident, in MiB.
func (s *server) agentMemory() (kib float64) {
	_, rest, _ := strings.Cut(s.agentFile("status"), "VmHWM:")
	_, err := fmt.Sscan(rest, &kib)
	testbed.Check(s.rig.t, err)
	return kib / 1024
}

func (s *server) agentFile(name string) string {
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/%s", s.agent.Process.Pid, name))
	testbed.Check(s.rig.t, err)
	return string(text)
}
