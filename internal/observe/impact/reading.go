package impact

import (
	"math"
	"time"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/maps"
)

// Reading is the limiter's counts at one moment.
type Reading struct {
	At       time.Time
	Counters *control.Counters
	Kinds    *maps.KindCounts
}

// Read adds to counters that were just read. If the kinds cannot be read, the answer will be "cannot tell".
func Read(l *control.Limiter, counters *control.Counters) Reading {
	kinds, err := l.Plumbing().KindCounts()
	if err != nil {
		kinds = nil
	}
	return Reading{time.Now(), counters, kinds}
}

// Counts is what became of the packets of some time. Counts can be added up.
type Counts struct {
	// These two are exact. They leave out what always passes, such as replies.
	All      Part    `json:"all,omitzero"`
	Overload float64 `json:"overload,omitempty"` // refusals by buckets that many sources share

	// The rest are estimates.
	Regular Part `json:"regular,omitzero"`
	New     Part `json:"new,omitzero"` // its refusals are a bound
	Flood   Part `json:"flood,omitzero"`
	Unknown Part `json:"unknown,omitzero"` // there was too little calm to say what is real, or the limit ranks nothing
}

// Part is some packets, and how many of them were refused. What is only observed counts as refused.
type Part struct {
	Packets float64 `json:"packets"`
	Refused float64 `json:"refused"`
}

// Loss is the share that was refused.
func (p Part) Loss() float64 {
	if p.Packets == 0 {
		return 0
	}
	return min(p.Refused/p.Packets, 1)
}

func (p *Part) add(more Part) { p.Packets, p.Refused = p.Packets+more.Packets, p.Refused+more.Refused }

func (c *Counts) estimates() []*Part { return []*Part{&c.Regular, &c.New, &c.Flood, &c.Unknown} }

// Add adds the counts of another time.
func (c *Counts) Add(more Counts) {
	c.All.add(more.All)
	c.Overload += more.Overload
	for i, part := range more.estimates() {
		c.estimates()[i].add(*part)
	}
}

// Between returns what happened between two readings, which should be about a second apart.
func Between(before, after Reading) (c Counts) {
	if before.Counters == nil {
		return c
	}
	blocked := c.count(before.Counters, after.Counters)
	if a, b := after.Kinds, before.Kinds; a != nil && b != nil && (a.Since == b.Since || b.Since == 0) {
		for place, now := range a.Services {
			c.Add(estimate(b.Services[place], now, after.At.Sub(before.At)))
		}
	}
	explained := 0.0
	for _, part := range c.estimates() {
		explained += part.Refused
		*part = Part{math.Round(part.Packets), math.Round(part.Refused)}
	}
	if explained < c.Overload/2 { // more than sampling can miss
		c.Unknown.add(Part{c.All.Packets - blocked, c.Overload})
	}
	c.Flood.add(Part{blocked, blocked})
	return c
}

// count takes the exact counts, and returns how many packets the policy refuses whatever their rate.
func (c *Counts) count(before, after *control.Counters) (blocked float64) {
	for reason, count := range after.Reasons {
		packets := float64(count.Packets - min(before.Reasons[reason].Packets, count.Packets))
		if reason.Drops() {
			c.All.add(Part{packets, packets})
		}
		switch reason {
		case maps.Within:
			c.All.Packets += packets
		case maps.Rule, maps.Capacity, maps.Destination, maps.Domain, maps.Cookie, maps.Truncated:
			c.Overload += packets
		case maps.Deny, maps.Banned, maps.Action, maps.Malformed, maps.Fragment:
			blocked += packets
		default:
		}
	}
	return blocked
}

// Window sums the last few seconds. Its zero value is ready.
type Window struct {
	last    Reading
	seconds []Counts
}

// Add takes the next reading, keeps so many of the latest, and returns the counts since the one before.
func (w *Window) Add(r Reading, keep int) Counts {
	second := Between(w.last, r)
	w.last, w.seconds = r, append(w.seconds[max(len(w.seconds)+1-keep, 0):], second)
	return second
}

// Sum returns the counts of the whole window.
func (w *Window) Sum() (sum Counts) {
	for _, second := range w.seconds {
		sum.Add(second)
	}
	return sum
}
