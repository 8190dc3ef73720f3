package agent

import "time"

const (
	// An episode ends after a calm this long, so a pulsing flood is one episode.
	calm = 30 * time.Second
	// While it lasts, it is reported this often.
	reminder = time.Minute
)

type phase string

const (
	began  phase = "began"
	goesOn phase = "goes on"
	ended  phase = "ended"
)

// episode turns a condition that is sampled often into a few reports.
type episode struct {
	start, lastActive, lastReport time.Time
	total                         uint64
}

type report struct {
	phase  phase
	lasted time.Duration
	total  uint64 // since it began
}

// step takes one sample, with what was counted since the last, and returns what there is to report, or nil.
func (e *episode) step(now time.Time, active bool, count uint64) *report {
	switch {
	case e.start.IsZero() && !active:
		return nil
	case e.start.IsZero():
		*e = episode{start: now, lastActive: now, lastReport: now, total: count}
		return &report{began, 0, count}
	case active:
		e.lastActive, e.total = now, e.total+count
		if now.Sub(e.lastReport) >= reminder {
			e.lastReport = now
			return &report{goesOn, now.Sub(e.start), e.total}
		}
	case now.Sub(e.lastActive) >= calm:
		r := &report{ended, e.lastActive.Sub(e.start) + period, e.total}
		*e = episode{}
		return r
	}
	return nil
}
