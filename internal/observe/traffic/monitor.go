package traffic

import (
	"context"
	"time"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/internal/observe/impact"
	"github.com/xdplimit/xdplimit/internal/observe/signature"
)

// MaxWindow is the longest time that a Monitor averages over.
const MaxWindow = time.Minute

// Monitor follows a running limiter. Totals come from its counters, and are
// exact. Everything about addresses, ports and signatures comes from samples.
type Monitor struct {
	limiter *control.Limiter
	watcher *control.Watcher
	window  int // in seconds
	most    int
	rates   *SourceRates
	tracker *signature.Tracker
	impact  impact.Window
	start   time.Time
	// readings bound the seconds of the window, and each but the first has the
	// tally of the second that it ends.
	readings []reading
}

type reading struct {
	at     time.Time
	status *control.Status
	tally  *Tally
}

// NewMonitor starts sampling. Its snapshots average over a window of whole
// seconds, and list at most so many talkers of each kind.
func NewMonitor(limiter *control.Limiter, window time.Duration, most int) (*Monitor, error) {
	watcher, err := limiter.Watch(control.Interest{})
	if err != nil {
		return nil, err
	}
	m := &Monitor{limiter: limiter, watcher: watcher, window: int(window / time.Second), most: most, rates: NewSourceRates()}
	// The samples taken so far belong to no second.
	if err = watcher.Read(func(control.Sample) {}); err == nil {
		err = m.read(NewTally())
	}
	if err != nil {
		_ = watcher.Close() // the first error says more
		return nil, err
	}
	m.start = m.readings[0].at
	m.tracker = signature.NewTracker(m.start)
	return m, nil
}

// Close stops sampling.
func (m *Monitor) Close() error { return m.watcher.Close() }

// ForgetRates starts each rule's rates per source anew.
func (m *Monitor) ForgetRates() { m.rates = NewSourceRates() }

// Next watches for a second, and returns the window that ends with it.
func (m *Monitor) Next(ctx context.Context) (*Snapshot, error) {
	t := NewTally()
	// Seconds count from the start, so that the first is whole and setting the date splits none.
	start := time.Now().Round(0).Add(-time.Since(m.start))
	visit := func(s control.Sample) {
		p := PacketOf(&s)
		p.Time = time.Unix(0, 0).Add(s.Time.Sub(start))
		t.Add(&p)
		m.rates.Add(&p)
		m.tracker.Add(&s)
	}
	for into := signature.Period; into <= time.Second; into += signature.Period {
		if err := m.watchUntil(ctx, m.readings[len(m.readings)-1].at.Add(into), visit); err != nil {
			return nil, err
		}
		m.tracker.Step(time.Now())
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if err := m.read(t); err != nil {
		return nil, err
	}
	t.trim()
	return m.snapshot(), nil
}

func (m *Monitor) watchUntil(ctx context.Context, end time.Time, visit func(control.Sample)) (err error) {
	ctx, cancel := context.WithDeadline(ctx, end)
	defer cancel()
	for done := false; !done; done = err != nil || ctx.Err() != nil {
		err = poll(ctx, m.limiter, m.watcher, visit)
	}
	return err
}

// Window watches for a whole window, and returns it.
func (m *Monitor) Window(ctx context.Context) (s *Snapshot, err error) {
	for i := 0; i < m.window && err == nil; i++ {
		s, err = m.Next(ctx)
	}
	return s, err
}

func (m *Monitor) read(t *Tally) error {
	at := time.Now()
	status, err := m.limiter.Status()
	if err != nil {
		return orDetached(m.limiter, err)
	}
	m.impact.Add(impact.Read(m.limiter, &status.Counters), m.window)
	m.readings = append(m.readings[max(0, len(m.readings)-m.window):], reading{at, status, t})
	return nil
}
