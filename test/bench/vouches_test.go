package bench

import (
	"fmt"
	"net/netip"
	"testing"
	"time"

	"github.com/xdplimit/xdplimit/internal/testing/testbed"
	"github.com/xdplimit/xdplimit/maps"
)

// BenchmarkVouches is what vouches add to the drop of a forged packet.
func BenchmarkVouches(b *testing.B) {
	for _, count := range []int{10_000, 100_000, maps.MaxBans} {
		b.Run(fmt.Sprint("vouches=", count), func(b *testing.B) {
			r, l := newRig(b), load{sources: spoofed, cpus: 1}
			p := parse(b, "capacity: [{rate: 10k/s}]")
			var sources []netip.Prefix
			for _, entry := range randomAddresses(false)[:count] {
				sources = append(sources, maps.SourceOf(entry.From()))
			}
			vouching := r.attach(p)
			testbed.Check(b, vouching.Vouch(sources, "", time.Hour))
			ns := r.measure(subject{program: r.limiter(p), load: l}, subject{program: vouching.program, load: l})
			report(b, ns[0], "without-ns", ns[1], "with-ns", ns[1]-ns[0], "added-ns")
		})
	}
}
