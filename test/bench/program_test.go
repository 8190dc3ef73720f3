package bench

import (
	"fmt"
	"strings"
	"testing"
)

// BenchmarkAlgorithms is each per-source algorithm, refusing most of 1k sources' packets.
func BenchmarkAlgorithms(b *testing.B) {
	for _, algorithm := range []string{"token-bucket", "fixed-window", "sliding-window, slices: 2", "sliding-window, slices: 60"} {
		b.Run(strings.ReplaceAll(algorithm, ", slices: ", "/slices="), func(b *testing.B) {
			r, l := newRig(b), load{sources: 1 << 10, cpus: 1}
			p := parse(b, "rules: [{name: default, limits: [{rate: 1000/s, algorithm: "+algorithm+"}]}]")
			ns := r.measure(subject{program: r.Lru, load: l}, subject{program: r.limiter(p), load: l})
			report(b, ns[0], "lru-ns", ns[1], "xdplimit-ns", ns[0]/ns[1], "x-lru")
		})
	}
}

// BenchmarkRules is the last of 256 port rules against the only one.
func BenchmarkRules(b *testing.B) {
	const port = 2000
	r := newRig(b)
	lastOf := func(count int) subject {
		text := "rules:\n"
		for i := count - 1; i >= 0; i-- {
			text += fmt.Sprintf("  - {name: port-%d, ports: [%[1]d], limits: [{rate: 1000/s, sources: 10k}]}\n", port+i)
		}
		return subject{program: r.limiter(parse(b, text)), load: load{sources: 1 << 10, cpus: 1, port: port}}
	}
	ns := r.measure(lastOf(1), lastOf(256))
	report(b, ns[0], "only-ns", ns[1], "last-ns", 100*(ns[1]/ns[0]-1), "%-more")
}

// BenchmarkList is what a million denied addresses add for other sources.
func BenchmarkList(b *testing.B) {
	for _, ipv6 := range []bool{false, true} {
		for _, sources := range []int{1 << 10, spoofed} {
			b.Run(fmt.Sprintf("ipv6=%t/sources=%d", ipv6, sources), func(b *testing.B) {
				r, l := newRig(b), load{sources: sources, cpus: 1, ipv6: ipv6}
				ns := r.measure(subject{program: r.limiter(parse(b, perSource)), load: l},
					subject{program: r.limiter(denyingMillion(parse(b, perSource), ipv6)), load: l})
				report(b, ns[0], "without-ns", ns[1], "with-ns", ns[1]-ns[0], "added-ns")
			})
		}
	}
}

// A DNS packet meets a list, the rules, and four limits, two of them ranked.
const dnsServer = `
capacity: [{rate: 200k/s}]
rules:
  - {name: peers, from: [192.0.2.0/28, "2001:db8:0:1::/64"], priority: high, limits: [{per: rule, rate: 5k/s}]}
  - {name: udp, protocol: udp, ports: [53], limits: [{rate: 100/s, burst: 200}, {rate: 1Mbit/s}, {per: subnet, rate: 2k/s}]}
  - {name: tcp, protocol: tcp, ports: [53], limits: [{rate: 1000/s}]}
  - {name: default, priority: low, limits: [{rate: 1000/s}]}
`

// BenchmarkWholePolicy is a DNS server with a million denied addresses, under a spoofed flood.
func BenchmarkWholePolicy(b *testing.B) {
	r, l := newRig(b), load{sources: spoofed, cpus: 1}
	ns := r.measure(subject{program: r.Lru, load: l}, subject{program: r.limiter(denyingMillion(parse(b, dnsServer), false)), load: l})
	report(b, ns[0], "lru-ns", ns[1], "xdplimit-ns", ns[0]/ns[1], "x-lru")
}

// BenchmarkTwoCPUs is the work that two CPUs do on one bucket, against one's.
// The empty program shows what the machine itself allows.
func BenchmarkTwoCPUs(b *testing.B) {
	for _, c := range []struct {
		name, policy string
		sources      int
	}{
		{"empty", "", 1},
		{"source/dropping", perSource, 1},
		{"source/admitting", "rules: [{name: default, limits: [{rate: 100M/s}]}]", 1},
		{"capacity/dropping", "capacity: [{rate: 200k/s}]", spoofed},
		{"capacity/dropping-one", "capacity: [{rate: 200k/s}]", 1},
		{"capacity/admitting", "capacity: [{rate: 100M/s}]", 1 << 10},
	} {
		b.Run(c.name, func(b *testing.B) {
			r := newRig(b)
			program := r.Empty
			if c.policy != "" {
				program = r.limiter(parse(b, c.policy))
			}
			ns := r.measure(subject{program: program, load: load{sources: c.sources, cpus: 1}},
				subject{program: program, load: load{sources: c.sources, cpus: 2}})
			report(b, ns[0], "one-ns", ns[1], "two-ns", 2*ns[0]/ns[1], "x-one")
		})
	}
}
