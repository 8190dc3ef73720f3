package agent

import (
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/internal/observe/impact"
)

// impactSeconds is the time that the metrics on clients cover. It spans a usual scrape interval, and a flood's short pauses.
const impactSeconds = 15

// impactMeter follows how clients fare.
type impactMeter struct {
	window impact.Window
	report atomic.Pointer[impact.Report] // scrapes read it; nil while there is no limiter
}

// add returns the counts since the last call.
func (m *impactMeter) add(limiter *control.Limiter, status *control.Status, flooded bool) impact.Counts {
	second := m.window.Add(impact.Read(limiter, &status.Counters), impactSeconds)
	m.report.Store(new(m.window.Sum().Report(impact.SettingOf(status, flooded))))
	return second
}

func (m *impactMeter) reset() {
	m.window = impact.Window{}
	m.report.Store(nil)
}

var (
	clientsServed = prometheus.NewDesc("xdplimit_clients_served_ratio",
		"The estimated fraction of real clients' packets that shared buckets lately admitted. Absent where that cannot be told.", []string{"clients"}, nil)
	floodDropped = prometheus.NewDesc("xdplimit_flood_dropped_ratio",
		"The estimated fraction of the flood that was lately dropped. Absent without an overload.", nil, nil)
	actionNeeded = prometheus.NewDesc("xdplimit_action_needed",
		`Whether clients may be hurt, and "xdplimit status" says what to do.`, nil, nil)
)

func (m *impactMeter) collect(series chan<- prometheus.Metric) {
	r := m.report.Load()
	if r == nil {
		return
	}
	put := func(desc *prometheus.Desc, value *float64, labels ...string) {
		if value != nil {
			series <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, *value, labels...)
		}
	}
	needed := 0.0
	if r.Hurt {
		needed = 1
	}
	put(clientsServed, r.Regular, "regular")
	put(clientsServed, r.New, "new")
	put(floodDropped, r.FloodDropped)
	put(actionNeeded, &needed)
}
