package replay

import (
	"time"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/internal/observe/traffic"
	"github.com/xdplimit/xdplimit/policy"
)

// talkersListed is how many of the heaviest of each kind a report has.
const talkersListed = 5

// Report is what a policy did with a capture.
type Report struct {
	control.Counters
	Rules []Rule `json:"rules"` // in place of those of Counters
	// Unmatched is how fast the sources that matched no rule sent.
	Unmatched       *traffic.PerSource `json:"unmatched_per_source,omitempty"`
	Capture         Capture            `json:"capture"`
	Timeline        Timeline           `json:"timeline"`
	traffic.Talkers                    // with their mean rates over the whole capture
	traffic.Flood

	Policy *policy.Policy `json:"-"`
}

// Rule is what one rule did, and what it was offered.
type Rule struct {
	control.RuleTally
	PerSource *traffic.PerSource `json:"per_source,omitempty"`
	Queued    *Queued            `json:"queued,omitempty"`
}

// Queued is the packets that waited in a leaky bucket.
type Queued struct {
	Packets uint64 `json:"packets"`
	// Delay is in nanoseconds. Its median and 99th percentile are cut to three digits.
	Delay traffic.Spread `json:"delay_ns"`
}

// figures gathers what the program's own counters do not.
type figures struct {
	first    time.Time
	timeline Timeline
	rates    *traffic.SourceRates
	tally    *traffic.Tally
	delays   map[string]traffic.Histogram
	longest  map[string]time.Duration
}

func newFigures() *figures {
	return &figures{
		timeline: newTimeline(), rates: traffic.NewSourceRates(), tally: traffic.NewTally(),
		delays: map[string]traffic.Histogram{}, longest: map[string]time.Duration{},
	}
}

func (f *figures) add(sample *control.Sample, v *control.Verdict) {
	if f.first.IsZero() {
		f.first = sample.Time
	}
	f.timeline.add(sample.Time.Sub(f.first), v.Drop, v.Observed)
	counted := traffic.PacketOf(sample)
	f.rates.Add(&counted)
	f.tally.Add(&counted)
	if v.Delay > 0 {
		if f.delays[v.Rule] == nil {
			f.delays[v.Rule] = traffic.Histogram{}
		}
		f.delays[v.Rule][threeDigits(uint64(v.Delay))]++
		f.longest[v.Rule] = max(f.longest[v.Rule], v.Delay)
	}
}

// threeDigits bounds how many different delays there can be.
func threeDigits(n uint64) uint64 {
	unit := uint64(1)
	for n/unit >= 1000 {
		unit *= 10
	}
	return n / unit * unit
}

func (f *figures) report(capture Capture, counters *control.Counters, d *detector, p *policy.Policy) *Report {
	f.timeline.finish()
	r := &Report{Counters: *counters, Rules: []Rule{}, Unmatched: f.rates.Of(traffic.NoRule), Capture: capture, Timeline: f.timeline}
	over := max(capture.Last.Sub(capture.First), time.Second)
	r.Talkers = f.tally.Talkers(over, talkersListed)
	r.Flood, r.Policy = f.tally.Flood(p, over, d.signatures(), d.tracker.Clients.Model()), p
	r.Newcomers = f.rates.Newcomers() // the program counts them by the real clock
	for _, tally := range counters.Rules {
		rule := Rule{RuleTally: tally, PerSource: f.rates.Of(tally.Name)}
		if delays := f.delays[tally.Name]; delays != nil {
			rule.Queued = &Queued{delays.Total(), delays.Spread()}
			rule.Queued.Delay.Peak = uint64(f.longest[tally.Name])
		}
		r.Rules = append(r.Rules, rule)
	}
	return r
}
