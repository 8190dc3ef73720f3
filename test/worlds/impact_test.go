package worlds

import (
	"cmp"
	"fmt"
	"math"
	"testing"
	"time"

	"github.com/xdplimit/xdplimit/internal/observe/impact"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
)

// reporter reads the program each second of the flood, as the agent does.
type reporter struct {
	*program
	next   time.Duration
	window impact.Window
}

func (r *reporter) Judge(frame []byte, length int, clock time.Duration) (bool, []byte) {
	for clock >= r.next {
		r.read()
	}
	return r.program.Judge(frame, length, clock)
}

func (r *reporter) read() {
	counters, err := r.sandbox.Counters()
	kinds, kindsErr := r.sandbox.KindCounts()
	r.err = cmp.Or(r.err, err, kindsErr)
	r.window.Add(impact.Reading{At: time.Unix(0, int64(r.next)), Counters: counters, Kinds: kinds}, math.MaxInt)
	r.next += time.Second
}

// passed returns what the limiter let through of regular clients' packets, and of the others'.
func passed(w *World, o *Outcome) (regular, others Share) {
	for i := range w.Classes {
		if w.isSteady(&w.Classes[i]) {
			regular = regular.plus(o.Classes[i].Passed)
		} else {
			others = others.plus(o.Classes[i].Passed)
		}
	}
	return regular, others
}

// checkReport holds what the limiter says of a world to what happened in it.
func checkReport(t testing.TB, w *World) (report impact.Report, floodError float64) {
	p, err := newProgram(w)
	testbed.Check(t, err)
	defer func() { testbed.Check(t, cmp.Or(p.err, p.sandbox.Close())) }()
	r := &reporter{program: p, next: w.Clock + w.scoredFrom()}
	outcome := w.Play(r)
	r.read()
	report = r.window.Sum().Report(impact.Setting{})
	regular, others := passed(w, outcome)
	truth := fmt.Sprintf("world %s: regular clients got %s%%, new ones %s%% and the flood %s%%, and it says: %s",
		w.Name, percent(regular.Ratio()), percent(others.Ratio()), percent(outcome.Flood.Passed.Ratio()), report.Summary)
	t.Log(truth)
	for figure, got := range map[*float64]Share{report.Regular: regular, report.New: others} {
		if figure != nil && got.All > 0 && math.Abs(*figure-got.Ratio()) > 0.1 {
			t.Error("over 10 points off in", truth)
		}
	}
	if report.Action == "" && min(regular.Ratio(), others.Ratio()) < 0.95 {
		t.Error("all is not well in", truth)
	}
	if report.FloodDropped != nil && w.Late == 0 && w.Flood != nil {
		floodError = math.Abs(1 - *report.FloodDropped - outcome.Flood.Passed.Ratio())
	}
	return report, floodError
}

func TestReportOnClients(t *testing.T) {
	testbed.RequireRoot(t)
	// A flood at another port, and two that look like the clients in all ways, of which the last was there from the start.
	for seed, wantAction := range map[uint64]bool{3: false, 20: true, 31: true} {
		report, floodError := checkReport(t, Generate(seed))
		if (report.Action != "") != wantAction || (report.New == nil) != wantAction || floodError > 0.1 {
			t.Errorf("world %d: %s %s", seed, report.Summary, report.Action)
		}
	}
}

func BenchmarkReportOnClients(b *testing.B) {
	testbed.RequireRoot(b)
	var floods, told, calming, floodOff float64
	for _, w := range choose(b, cmp.Or(*chosen, "1-200")) {
		report, floodError := checkReport(quiet{b}, w)
		count := func(counter *float64, applies bool) {
			if applies && w.Flood != nil {
				*counter++
			}
		}
		count(&floods, true)
		count(&told, report.New != nil)
		count(&calming, report.Action == "")
		count(&floodOff, floodError > 0.1)
	}
	fmt.Printf("Of %.0f floods, %.0f have a figure for new clients, and %.0f nothing to do. The flood's figure is over 10 points off in %.0f.\n",
		floods, told, calming, floodOff)
}

// quiet keeps a benchmark's few lines of log for its errors.
type quiet struct{ testing.TB }

func (quiet) Log(...any) {}

// rebooter puts a new program in place, with a clock that starts again, a second into the flood.
type rebooter struct {
	*program
	at, shift time.Duration
}

func (r *rebooter) Judge(frame []byte, length int, clock time.Duration) (bool, []byte) {
	if r.shift == 0 && clock >= r.at {
		const bootTakes = 7 * time.Second
		r.shift = bootTakes - clock
		rebooted, err := r.sandbox.Reboot(time.Unix(0, int64(clock)), time.Unix(0, int64(bootTakes)))
		if r.err = cmp.Or(r.err, err); err == nil {
			r.err, r.sandbox = cmp.Or(r.err, r.sandbox.Close()), rebooted
		}
	}
	return r.program.Judge(frame, length, clock+r.shift)
}

// keptAfterReboot returns the share of steady clients' packets that passed, leaving out TCP connections, which a reboot ends.
func keptAfterReboot(t testing.TB, w *World) (kept Share) {
	p, err := newProgram(w)
	testbed.Check(t, err)
	outcome := w.Play(&rebooter{program: p, at: w.Clock + w.scoredFrom() + time.Second})
	testbed.Check(t, cmp.Or(p.err, p.sandbox.Close()))
	for i, class := range w.Classes {
		if class.Standing == Steady && w.Late == 0 {
			kept = kept.plus(outcome.Classes[i].Passed)
		}
	}
	if kept.Ratio() < 0.99 {
		t.Errorf("world %s: known clients kept %s%% through a reboot: %s", w.Name, percent(kept.Ratio()), w)
	}
	return kept
}

func TestKnownClientsKeepTheirPlaceThroughAReboot(t *testing.T) {
	testbed.RequireRoot(t)
	if kept := keptAfterReboot(t, Generate(20)); kept.All == 0 {
		t.Error("the world has no known client")
	}
}

func BenchmarkReboot(b *testing.B) {
	testbed.RequireRoot(b)
	worst := 1.0
	for _, w := range choose(b, cmp.Or(*chosen, "1-100")) {
		worst = min(worst, keptAfterReboot(b, w).Ratio())
	}
	b.ReportMetric(100*worst, "%-kept-at-worst")
}
