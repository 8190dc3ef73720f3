package traffic

import (
	"time"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/internal/observe/clients"
	"github.com/xdplimit/xdplimit/internal/observe/impact"
	"github.com/xdplimit/xdplimit/maps"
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
	Clients    impact.Report       `json:"clients"`

	Verdicts
	LastSecond Verdicts                `json:"-"`
	Reasons    map[control.Reason]Rate `json:"reasons"`
	Rules      []Rule                  `json:"rules"` // and last NoRule, if it has seen traffic

	Ranks       map[maps.Rank]Admission `json:"ranks"`
	CookiesBack float64                 `json:"cookies_back_per_second"`

	Talkers
	Flood
	Sampling Sampling `json:"sampling"`
}

// Verdicts is traffic by verdict. What is observed has passed as well.
type Verdicts struct {
	Passed   Rate `json:"passed"`
	Dropped  Rate `json:"dropped"`
	Observed Rate `json:"observed"`
}

// Admission is how a rank fares in the shared buckets.
type Admission struct {
	Admitted float64 `json:"admitted_per_second"`
	Refused  float64 `json:"refused_per_second"`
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
	s.Ranks, s.CookiesBack = ranksBetween(first.status, status, over), perSecond(float64(status.CookiesBack-first.status.CookiesBack), over)
	s.Clients = m.impact.Sum().Report(impact.SettingOf(status, false))
	seen := NewTally()
	for _, r := range m.readings[1:] {
		seen.merge(r.tally)
	}
	s.Sampling = seen.sampling(packetsOf(status) - packetsOf(first.status))
	watched := time.Duration(float64(over) * (1 - s.Sampling.Lost))
	s.Talkers = seen.Talkers(watched, m.most)
	if len(status.Signatures) > 0 { // the agent's, which has watched for longer
		s.Flood = seen.Flood(status.Policy, watched, status.Signatures, clients.Read(m.limiter))
	} else {
		s.Flood = seen.Flood(status.Policy, watched, m.tracker.Signatures(), m.tracker.Clients.Model())
	}
	return s
}

func ranksBetween(before, after *control.Status, over time.Duration) map[maps.Rank]Admission {
	ranks := map[maps.Rank]Admission{}
	for rank, to := range after.Ranks {
		if from := before.Ranks[rank]; to != from {
			ranks[rank] = Admission{perSecond(float64(to.Admitted-from.Admitted), over), perSecond(float64(to.Refused-from.Refused), over)}
		}
	}
	return ranks
}

func packetsOf(s *control.Status) uint64 { return s.Passed.Packets + s.Dropped.Packets }

// sampling compares the samples with the packets that were counted meanwhile.
func (t *Tally) sampling(counted uint64) Sampling {
	// A smaller gap is chance, or packets between reading samples and reading counters.
	const fewestLost, leastShare = 100, 0.05
	s := Sampling{Samples: t.samples, OneIn: t.oneIn()}
	if t.samples == 0 {
		return s
	}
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
		if ruleOf(cell.Rule, cell.Reason) == NoRule {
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
