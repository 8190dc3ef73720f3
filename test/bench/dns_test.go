package bench

import (
	"fmt"
	"strings"
	"testing"

	"github.com/xdplimit/xdplimit/internal/base/dns"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
	"github.com/xdplimit/xdplimit/policy"
)

func queriesFor(tb testing.TB, text string) load {
	name, err := dns.ParseName(text)
	testbed.Check(tb, err)
	return load{sources: 1 << 10, cpus: 1, payload: string(dns.Question{Name: name, Type: dns.A}.Query(1))}
}

// BenchmarkDropByName is what a drop by name costs more than one by port.
func BenchmarkDropByName(b *testing.B) {
	for _, c := range []struct {
		what, name string
		names      int
	}{
		{"usual", "k3x9q2m7.example.com", 10}, {"usual", "k3x9q2m7.example.com", 100_000},
		{"longest", strings.Repeat("x.", 121) + "example.com", 100_000},
	} {
		b.Run(fmt.Sprintf("%s/names=%d", c.what, c.names), func(b *testing.B) {
			r, l := newRig(b), queriesFor(b, c.name)
			names := make([]dns.Name, c.names)
			for i := range names {
				names[i], _ = dns.ParseName(fmt.Sprintf("zone-%d.com", i))
			}
			names[0], _ = dns.ParseName("example.com")
			p := parse(b, "rules: [{name: zones, dns_name: a, action: drop}]")
			p.Rules[0].DNSNames = policy.NamesOf(names...)
			byName := r.attach(p)
			ns := r.measure(subject{program: r.limiter(parse(b, "rules: [{name: port, ports: [53], action: drop}]")), load: l},
				subject{program: byName.program, load: l})
			if counters, err := byName.Counters(); err != nil || counters.Reasons["within"].Packets > 0 {
				b.Errorf("not every query was dropped: %v", err)
			}
			report(b, ns[0], "by-port-ns", ns[1], "by-name-ns", ns[1]-ns[0], "added-ns")
		})
	}
}

// BenchmarkRankedQueries is what a flood at the DNS port costs a policy with no DNS key, beside one at another port.
func BenchmarkRankedQueries(b *testing.B) {
	r := newRig(b)
	under := func(l load) subject {
		return subject{program: r.limiter(parse(b, "capacity: [{rate: 100k/s}]")), load: l}
	}
	ns := r.measure(under(load{sources: 1 << 10, cpus: 1, port: 54}), under(load{sources: 1 << 10, cpus: 1}), under(queriesFor(b, "k3x9q2m7.example.com")))
	report(b, ns[0], "other-port-ns", ns[1]-ns[0], "junk-added-ns", ns[2]-ns[0], "query-added-ns")
}
