package page

import (
	"strings"
	"time"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/internal/observe/impact"
)

// readImpact watches for a moment, but only in an overload, so that status is otherwise quick.
func readImpact(l *control.Limiter, status *control.Status) (impact.Report, error) {
	const watchFor = 500 * time.Millisecond
	setting := impact.SettingOf(status, false)
	if len(status.Overloaded) == 0 {
		return impact.Counts{}.Report(setting), nil
	}
	first := impact.Read(l, &status.Counters)
	time.Sleep(watchFor)
	counters, err := l.Counters()
	if err != nil {
		return impact.Report{}, err
	}
	return impact.Between(first, impact.Read(l, counters)).Report(setting), nil
}

// completeImpact keeps the first line from saying that there is nothing to do, if the rest of the page says otherwise.
func (r *StatusReport) completeImpact() {
	switch c := &r.Clients; {
	case c.Action != "":
	case r.Policy.AutoCapacity && r.AutoCapacity == nil:
		c.Summary, c.Action = c.Facts(), `The automatic capacity protects nothing until you start "xdplimit agent".`
	case len(r.Advice) > 0:
		c.Summary = c.Facts() + " See the notes below."
	}
}

// impactLines says how clients fare, and then what to do about it, if anything.
func impactLines(r *impact.Report, colour Palette, width int) (lines []string) {
	if r == nil {
		return nil
	}
	add := func(text string, paint func(string) string) {
		for line := range strings.Lines(wrap(Safe(text), width)) {
			lines = append(lines, paint(strings.TrimSuffix(line, "\n")))
		}
	}
	if r.Action == "" {
		add(r.Summary, colour.Green)
	} else {
		add(r.Summary, colour.Yellow)
		add(r.Action, colour.Yellow)
	}
	return lines
}
