package metrics

import (
	"slices"
	"testing"

	"github.com/xdplimit/xdplimit/internal/testing/testbed"
	"github.com/xdplimit/xdplimit/maps"
)

func TestObservingRuleHasSeriesForTheHostsDrops(t *testing.T) {
	outcomes := possibleOutcomes(testbed.Policy(t, "{capacity: [1k/s], rules: [{name: dns, mode: observe, limits: [10/s]}]}"))
	for _, want := range []outcome{{"dns", false, maps.Source}, {"dns", true, maps.Capacity}, {"dns", true, maps.Shed}} {
		if !slices.Contains(outcomes, want) {
			t.Errorf("no series for %+v", want)
		}
	}
}
