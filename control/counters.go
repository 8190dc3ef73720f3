package control

import (
	"github.com/xdplimit/xdplimit/maps"
	"github.com/xdplimit/xdplimit/policy"
)

// Count is an amount of traffic.
type Count struct {
	Packets uint64 `json:"packets"`
	Bytes   uint64 `json:"bytes"`
}

func (c *Count) add(cell Cell) {
	c.Packets += cell.Packets
	c.Bytes += cell.Bytes
}

// Tally is traffic by verdict and by reason. What observe mode would have
// dropped counts as passed, as observed, and under the reason for the drop.
type Tally struct {
	Passed   Count            `json:"passed"`
	Dropped  Count            `json:"dropped"`
	Observed Count            `json:"observed"`
	Reasons  map[Reason]Count `json:"reasons"`
}

// Add counts a cell.
func (t *Tally) Add(cell Cell) {
	if cell.Observed {
		t.Observed.add(cell)
	}
	if cell.Reason.Drops() && !cell.Observed {
		t.Dropped.add(cell)
	} else {
		t.Passed.add(cell)
	}
	if t.Reasons == nil {
		t.Reasons = map[Reason]Count{}
	}
	count := t.Reasons[cell.Reason]
	count.add(cell)
	t.Reasons[cell.Reason] = count
}

// RuleTally is the traffic that one rule matched.
type RuleTally struct {
	Name string `json:"name"`
	Tally
}

// Counters is all that the limiter has counted. Nothing in it goes back.
type Counters struct {
	Mode policy.Mode `json:"mode"`
	Tally
	Rules []RuleTally `json:"rules"` // of the policy in force, in its order
	maps.Pressure
	Queue maps.QueueCounts `json:"queue,omitzero"`

	// Cells is the same traffic in full detail, with rules that have gone.
	Cells []Cell `json:"-"`
}

func readCounters(m *maps.Maps, live *maps.Live) (*Counters, error) {
	c := &Counters{Mode: live.Policy.Mode, Rules: make([]RuleTally, len(live.Policy.Rules))}
	c.Reasons = map[Reason]Count{} // so that JSON has {} and not null
	var err error
	if c.Cells, err = m.Cells(live.Manifest); err != nil {
		return nil, err
	}
	byName := map[string]*RuleTally{}
	for i, rule := range live.Policy.Rules {
		c.Rules[i] = RuleTally{rule.Name, Tally{Reasons: map[Reason]Count{}}}
		byName[rule.Name] = &c.Rules[i]
	}
	for _, cell := range c.Cells {
		c.Add(cell)
		if rule := byName[cell.Rule]; rule != nil {
			rule.Add(cell)
		}
	}
	if c.Queue, err = m.QueueCounts(); err != nil {
		return nil, err
	}
	c.Pressure, err = m.Pressure()
	return c, err
}

// Counters reads the counters, with a system call for each rule.
func (l *Limiter) Counters() (*Counters, error) {
	live, err := l.live()
	if err != nil {
		return nil, err
	}
	return readCounters(l.maps, live)
}
