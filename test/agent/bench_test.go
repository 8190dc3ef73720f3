package agent

import (
	"fmt"
	"net/netip"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/xdplimit/xdplimit/internal/demo/lab"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
)

// BenchmarkAgent reports what the agent's process costs under a spoofed flood,
// with one scrape in each round.
func BenchmarkAgent(b *testing.B) {
	const limits = "capacity: [{rate: 10k/s}]\nrules:\n"
	const perSource = "  - {name: default, limits: [{rate: 1000/s}]}\n"
	var million, rules strings.Builder
	for i := range 1_000_000 {
		fmt.Fprintln(&million, netip.AddrFrom4([4]byte{100, byte(i >> 15), byte(i >> 7), byte(i << 1)}))
	}
	for i := range 255 {
		fmt.Fprintf(&rules, "  - {name: port%d, ports: [%[1]d], limits: [{per: rule, rate: 1000/s}]}\n", 1000+i)
	}
	list := writeFile(b, filepath.Join(b.TempDir(), "million.txt"), million.String())

	for _, c := range []struct{ name, policy string }{
		{"one rule", limits + perSource},
		{"a million list entries", "deny: [{file: " + list + "}]\n" + limits + perSource},
		{"256 rules", limits + rules.String() + perSource},
	} {
		b.Run(c.name, func(b *testing.B) {
			const round = 15 * time.Second
			host, flooder := testbed.Pair(b)
			agent := startAgent(b, host, "eth0", "--policy", policyFile(b, c.policy))
			agent.reload()
			agent.awaitLog("applied the policy file")
			time.Sleep(time.Second) // for the reload to finish

			cpu, resident := agent.metric("process_cpu_seconds_total"), 0.0
			for b.Loop() {
				flooder.Blast(b, lab.Flood{Packet: flooder.UDP(host.Host, 9000), Sources: lab.Forged4, Rate: 200_000, For: round})
				resident = max(resident, agent.metric("process_resident_memory_bytes"))
			}
			b.ReportMetric(100*(agent.metric("process_cpu_seconds_total")-cpu)/b.Elapsed().Seconds(), "%core")
			b.ReportMetric(resident/(1<<20), "MiB")
			b.ReportMetric(0, "ns/op")
		})
	}
}
