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

	"github.com/xdplimit/xdplimit/internal/demo/lab"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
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

// BenchmarkBanAmongMany times "fleet ban" until all hosts have the ban, and counts the
// CPU time that Redis and one agent spend on it, with no other bans and with 49,000.
func BenchmarkBanAmongMany(b *testing.B) {
	r := startRig(b, noLimits)
	measure := func(first int) (median time.Duration, redisCPU, agentCPU float64) {
		const count = 40
		var times []time.Duration
		redis, agent := r.redis.Info("used_cpu_user")+r.redis.Info("used_cpu_sys"), r.servers[0].agentCPU()
		for n := range count {
			time.Sleep(rand.N(250 * time.Millisecond))
			start := time.Now()
			r.run(0, "on 3 hosts", "ban", fmt.Sprintf("10.1.0.%d", first+n))
			times = append(times, time.Since(start))
		}
		slices.Sort(times)
		redis = r.redis.Info("used_cpu_user") + r.redis.Info("used_cpu_sys") - redis
		return times[count/2], 1000 * redis / count, 1000 * (r.servers[0].agentCPU() - agent).Seconds() / count
	}
	none, redisNone, agentNone := measure(0)
	var list strings.Builder
	for i := range 49_000 {
		fmt.Fprintf(&list, "11.%d.%d.1\n", i>>8, i&255)
	}
	r.run(0, "on 3 hosts", "ban", "--file", r.write(list.String()), "--for", "1h")
	r.exchanges(12)
	many, redisMany, agentMany := measure(100)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(none.Milliseconds()), "none-ms")
	b.ReportMetric(float64(many)/float64(none), "ratio")
	b.ReportMetric(redisMany/redisNone, "redis-cpu-ratio")
	b.ReportMetric(agentMany/agentNone, "agent-cpu-ratio")
	b.ReportMetric(r.servers[0].agentMemory(), "MiB")
}
