package metrics

import (
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
	"github.com/xdplimit/xdplimit/policy"
)

func TestPressureShowsDestinationsAndAutomaticCapacity(t *testing.T) {
	status := &control.Status{
		Policy:     testbed.Policy(t, "{capacity: auto, rules: [{name: dns, limits: [{per: destination, rate: 10/s}]}]}"),
		Overloaded: []policy.LimitID{{Rule: "dns", Per: policy.PerDestination, Unit: policy.Packets}},
	}
	registry := prometheus.NewRegistry()
	registry.MustRegister(prometheus.CollectorFunc(func(series chan<- prometheus.Metric) { scrape(series).pressure(status) }))
	families, err := registry.Gather()
	testbed.Check(t, err)
	got := map[string]float64{}
	for _, family := range families {
		for _, series := range family.GetMetric() {
			name := family.GetName()
			for _, label := range series.GetLabel() {
				name += " " + label.GetValue()
			}
			got[strings.TrimSpace(name)] = series.GetGauge().GetValue()
		}
	}
	if got["xdplimit_overload destination dns"] != 1 || got["xdplimit_capacity_auto"] != 1 {
		t.Errorf("the series are %v", got)
	}
}
