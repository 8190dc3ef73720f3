package worlds

import (
	"testing"
	"time"

	"github.com/xdplimit/xdplimit/internal/testing/testbed"
)

func TestOtherZonesOutlastRandomSubdomains(t *testing.T) {
	testbed.RequireRoot(t)
	com, mixed := []string{"com"}, []string{"co.uk", "com"}
	for name, c := range map[string]struct {
		flood Subdomains
		load  float64
	}{
		"a small zone":         {Subdomains{10, 200, com, 1, 0.02, 1}, 500},
		"a busy server":        {Subdomains{10, 200, com, 1, 0.02, 1}, 800},
		"one of two zones":     {Subdomains{10, 1, com, 1, 0.5, 1}, 500},
		"the main zone":        {Subdomains{10, 20, com, 1, 0.8, 1}, 500},
		"under co.uk":          {Subdomains{10, 200, mixed, 1, 0.02, 1}, 500},
		"five zones":           {Subdomains{10, 200, com, 5, 0.1, 1}, 500},
		"a third of resolvers": {Subdomains{10, 200, com, 1, 0.02, 0.3}, 500},
		"a mild flood":         {Subdomains{1.5, 200, com, 1, 0.02, 1}, 500},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r, err := Judge(&World{
				Name: name, Seed: 1, Capacity: 1000, Buffer: 100 * time.Millisecond, Clock: 1000 * time.Hour,
				Calm: 15 * time.Second, Length: 8 * time.Second, Classes: []Class{c.flood.Resolvers(c.load)},
			})
			testbed.Check(t, err)
			kept := r.Limited.Classes[0].Kept.Ratio()
			t.Logf("other zones kept %s%%, and %s%% with no limiter", percent(kept), percent(r.Bare.Classes[0].Kept.Ratio()))
			if kept < whole {
				t.Fail()
			}
		})
	}
}
