package fleet

import (
	"math"
	"net/netip"
	"testing"

	"github.com/xdplimit/xdplimit/internal/testing/redisbed"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
)

func dial(t testing.TB, url, name string) *Fleet {
	t.Helper()
	f, err := Dial(url, name)
	testbed.Check(t, err)
	t.Cleanup(func() { f.Close() })
	return f
}

// newFleet returns a fleet in a Redis of its own.
func newFleet(t testing.TB) (*Fleet, *redisbed.Server) {
	t.Helper()
	server := redisbed.Start(t)
	return dial(t, server.URL(), DefaultName), server
}

func near(t testing.TB, what string, got, want, tolerance float64) {
	t.Helper()
	if !(math.Abs(got-want) <= tolerance) {
		t.Errorf("%s is %.4g, want %.4g ± %.2g", what, got, want, tolerance)
	}
}

func sourcesOf(addresses ...string) (sources []netip.Prefix) {
	for _, text := range addresses {
		address := netip.MustParseAddr(text)
		sources = append(sources, netip.PrefixFrom(address, min(address.BitLen(), 64)))
	}
	return sources
}
