package traffic

import (
	"time"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/policy"
)

// Snapshot is the traffic of the last few seconds.
type Snapshot struct {
	Time       time.Time           `json:"time"`
	Seconds    float64             `json:"seconds"`
	Interfaces []control.Interface `json:"interfaces"`
	Mode       policy.Mode         `json:"mode"`
	Shed       policy.Priority     `json:"shed,omitempty"`
	Overloaded []policy.LimitID    `json:"overloaded,omitempty"`

	Verdicts
	LastSecond Verdicts                `json:"-"`
	Reasons    map[control.Reason]Rate `json:"reasons"`
	Rules      []Rule                  `json:"rules"` // and last NoRule, if it has seen traffic

	Sources  []Talker `json:"sources"`
	Subnets  []Talker `json:"subnets"`
	Ports    []Talker `json:"ports"`
	Sampling Sampling `json:"sampling"`
}

// Verdicts is traffic by verdict. What is observed has passed as well.
type Verdicts struct {
	Passed   Rate `json:"passed"`
	Dropped  Rate `json:"dropped"`
	Observed Rate `json:"observed"`
}

// Rule is the traffic of one rule. PerSource covers all the time since the monitor started.
type Rule struct {
	Name string `json:"name"`
	Verdicts
	PerSource *PerSource `json:"per_source,omitempty"`
}

// Sampling says what the talkers rest on.
type Sampling struct {
	Samples uint64  `json:"samples"`
	OneIn   float64 `json:"one_in"` // 1 if every packet was seen
	// Lost is the share of samples that came faster than they were read. The
	// talkers' rates make up for it; the rates per source do not.
	Lost float64 `json:"lost"`
}

func (m *Monitor) snapshot() *Snapshot {
	first, previous, last := m.readings[0], m.readings[len(m.readings)-2], m.readings[len(m.readings)-1]
	over, status := last.at.Sub(first.at), last.status
	s := &Snapshot{
		Time: last.at, Seconds: over.Round(time.Millisecond).Seconds(),
		Interfaces: status.Interfaces, Mode: status.Mode, Shed: status.Shed, Overloaded: status.Overloaded,
		Verdicts:   verdictsBetween(&first.status.Tally, &status.Tally, over),
		LastSecond: verdictsBetween(&previous.status.Tally, &status.Tally, last.at.Sub(previous.at)),
		Reasons:    map[control.Reason]Rate{}, Rules: m.rules(first.status, status, over),
	}
	for reason, count := range status.Reasons {
		if before := first.status.Reasons[reason]; count.Packets > before.Packets {
			s.Reasons[reason] = rateBetween(before, count, over)
		}
	}
	seen := newTally()
	for _, r := range m.readings[1:] {
		seen.merge(r.tally)
	}
	s.Sampling = seen.sampling(packetsOf(status) - packetsOf(first.status))
	watched := time.Duration(float64(over) * (1 - s.Sampling.Lost))
	s.Sources = talkers(seen.sources, watched, s.Sampling.OneIn, m.most)
	s.Subnets = talkers(seen.subnets, watched, s.Sampling.OneIn, m.most)
	s.Ports = talkers(seen.ports, watched, s.Sampling.OneIn, m.most)
	return s
}

func packetsOf(s *control.Status) uint64 { return s.Passed.Packets + s.Dropped.Packets }

// sampling compares the samples with the packets that were counted meanwhile.
func (t *tally) sampling(counted uint64) Sampling {
	// A smaller gap is chance, or packets between reading samples and reading counters.
	const fewestLost, leastShare = 100, 0.05
	s := Sampling{Samples: t.samples, OneIn: 1}
	if t.samples == 0 {
		return s
	}
	s.OneIn = float64(t.packets) / float64(t.samples)
	if lost := 1 - float64(t.packets)/float64(counted); counted > t.packets+fewestLost && lost > leastShare {
		s.Lost = lost
	}
	return s
}

func (m *Monitor) rules(before, after *control.Status, over time.Duration) []Rule {
	from, to := talliesByRule(before), talliesByRule(after)
	rule := func(name string) Rule {
		from, to := from[name], to[name]
		return Rule{name, verdictsBetween(&from, &to, over), m.rates.Of(name)}
	}
	rules := []Rule{}
	for _, r := range after.Rules {
		rules = append(rules, rule(r.Name))
	}
	if unmatched := rule(NoRule); unmatched.PerSource != nil {
		rules = append(rules, unmatched)
	}
	return rules
}

func talliesByRule(s *control.Status) map[string]control.Tally {
	tallies := map[string]control.Tally{NoRule: Unmatched(&s.Counters)}
	for _, r := range s.Rules {
		tallies[r.Name] = r.Tally
	}
	return tallies
}

// Unmatched returns the traffic that reached the rules and matched none.
func Unmatched(c *control.Counters) (t control.Tally) {
	for _, cell := range c.Cells {
		if RuleOf(cell.Rule, cell.Reason) == NoRule {
			t.Add(cell)
		}
	}
	return t
}

func verdictsBetween(before, after *control.Tally, over time.Duration) Verdicts {
	return Verdicts{
		rateBetween(before.Passed, after.Passed, over),
		rateBetween(before.Dropped, after.Dropped, over),
		rateBetween(before.Observed, after.Observed, over),
	}
}

func rateBetween(before, after control.Count, over time.Duration) Rate {
	return rateOf(after.Packets-min(before.Packets, after.Packets), after.Bytes-min(before.Bytes, after.Bytes), over)
}
