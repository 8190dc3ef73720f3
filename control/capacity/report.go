package capacity

import (
	"time"

	"github.com/xdplimit/xdplimit/control"
)

const (
	// Lease is how long holds outlast an agent that dies.
	Lease = 3 * time.Second
	// ReportEvery is the longest time between an agent's reports.
	ReportEvery = 2 * time.Second

	note = "capacity"
)

// Report is what the agent leaves with the limiter, for status to show.
type Report struct {
	Time    time.Time `json:"time"`
	Holds   []Hold    `json:"holds"`
	Problem string    `json:"problem,omitempty"` // why it cannot watch the host
}

// Publish stores the report.
func (r Report) Publish(l *control.Limiter) error { return l.WriteNote(note, r) }

// LiveReport returns the report of a running agent, or nil if none is at work.
func LiveReport(l *control.Limiter, status *control.Status) *Report {
	var r Report
	if !status.Policy.AutoCapacity || l.ReadNote(note, &r) != nil || time.Since(r.Time).Abs() > ReportEvery+Lease {
		return nil
	}
	if len(status.Holds) == 0 { // they have lapsed, or ended since the report
		r.Holds = []Hold{}
	}
	return &r
}
