package fleet

import (
	"errors"
	"time"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/maps"
	"github.com/xdplimit/xdplimit/policy"
)

// sampleRate is what the agent can read in a second within its share of a core.
const sampleRate = 8000

func flowOf(c control.Cell) flow {
	return flow{
		rule: c.Rule, admitted: c.Reason == maps.Within, refusedBy: c.Reason.Per(), cookie: c.Reason.IsAnswer(),
		observed: c.Observed, packets: c.Packets, bytes: c.Bytes,
	}
}

// traffic feeds a budget from a limiter: counters for the common buckets, and
// samples for sources. It reads neither unless the policy needs it.
type traffic struct {
	limiter *control.Limiter
	budget  budget

	policy  *policy.Policy
	counted map[control.Cell]control.Cell // the last reading of each cell, by its name
	watcher *control.Watcher
}

// measure ends a round.
func (t *traffic) measure() error {
	live, err := t.limiter.Policy()
	if err != nil {
		return err
	}
	if live != t.policy {
		t.policy = live
		t.budget.follow(live)
	}
	err = errors.Join(t.count(), t.sample())
	t.budget.endRound(time.Now())
	return err
}

func (t *traffic) count() error {
	before := t.counted
	t.counted = nil
	if len(t.budget.common) == 0 {
		return nil
	}
	counters, err := t.limiter.Counters()
	if err != nil {
		return err
	}
	t.counted = map[control.Cell]control.Cell{}
	for _, cell := range counters.Cells {
		name := control.Cell{Rule: cell.Rule, Reason: cell.Reason, Observed: cell.Observed}
		t.counted[name] = cell
		if last := before[name]; before != nil && cell.Packets > last.Packets && cell.Bytes > last.Bytes {
			cell.Packets, cell.Bytes = cell.Packets-last.Packets, cell.Bytes-last.Bytes
			t.budget.count(flowOf(cell))
		}
	}
	return nil
}

func (t *traffic) sample() (err error) {
	if !t.budget.sources.wanted() {
		t.close()
		return nil
	}
	if t.watcher == nil {
		t.watcher, err = t.limiter.Watch(control.Interest{Rate: sampleRate})
		return err
	}
	err = t.watcher.Read(func(s control.Sample) {
		weight := uint64(s.Weight)
		cell := control.Cell{Rule: s.Rule, Reason: s.Reason, Observed: s.Observed, Packets: weight, Bytes: weight * uint64(s.Length)}
		t.budget.sources.sample(s.Source, s.Destination, flowOf(cell))
	})
	if err != nil {
		t.close()
	}
	return err
}

func (t *traffic) close() {
	if t.watcher != nil {
		t.watcher.Close()
		t.watcher = nil
	}
}
