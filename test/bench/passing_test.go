package bench

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/xdplimit/xdplimit/internal/testing/testbed"
	"github.com/xdplimit/xdplimit/policy"
)

// roomy gives every limit of a policy the highest rate that it can have.
func roomy(p *policy.Policy) *policy.Policy {
	widen := func(limits []policy.Limit) {
		for i := range limits {
			l := &limits[i]
			l.Rate.Count, l.Rate.Period, l.Burst = policy.MaxPacketRate, time.Second, 0
			if l.Rate.Unit == policy.Bytes {
				l.Rate.Count *= 400
			}
		}
	}
	widen(p.Capacity)
	for _, rule := range p.Rules {
		widen(rule.Limits)
	}
	return p
}

// BenchmarkPassing is an ordinary day: the same packets as in BenchmarkFloods, with room for all of them.
func BenchmarkPassing(b *testing.B) {
	for _, f := range floods {
		if !slices.Contains([]string{"rate", "auto", "customers", "dns", "game", "web-syn"}, f.name) {
			continue
		}
		for _, sources := range []int{1 << 10, 1 << 16, 1 << 20} {
			b.Run(fmt.Sprintf("%s/sources=%d", f.name, sources), func(b *testing.B) {
				r, l := newRig(b), f.packets
				l.sources, l.cpus = sources, 1
				a := r.attach(roomy(f.load(b)))
				ns := r.measure(subject{program: a.program, load: l}, subject{program: r.Lru, load: l.plain()}, subject{program: r.Empty, load: l})
				counters, err := a.Counters()
				if testbed.Check(b, err); counters.Dropped.Packets > 0 {
					b.Errorf("%d packets were dropped", counters.Dropped.Packets)
				}
				report(b, ns[0]-ns[2], "above-empty-ns", ns[1]/ns[0], "x-lru")
			})
		}
	}
}
