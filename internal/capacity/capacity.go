// Package capacity is "capacity: auto". Traffic is left alone unless it has grown and the very
// queue that it goes to is falling behind. Then the grown traffic gives way, just enough to keep
// the server busy and its queue short.
//
// Samples show what each address and port is sent (demand.go). Only where that has grown is the
// server's queue found (gauge.go) and read, many times a second, to steer a hold (valve.go).
package capacity

import (
	"cmp"
	"slices"
	"time"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/maps"
	"github.com/xdplimit/xdplimit/policy"
)

const (
	// The time between readings of a socket's queue, in trouble and otherwise.
	quickly, slowly = 20 * time.Millisecond, 100 * time.Millisecond
	// The time between readings of the CPUs, whose times the kernel gives by the hundredth of a second.
	cpuInterval = 250 * time.Millisecond
	// The time between searches for a target's queue, if its traffic has grown, if it is a concern, and otherwise.
	searchEvery, recheckEvery, surveyEvery = time.Second, 5 * time.Second, time.Minute

	// These bound the memory and the work under a flood of many ports or addresses.
	mostDemands, mostValves, mostSearches = 4096, 32, 4
)

// gauge finds and reads queues.
type gauge interface {
	find(t target, example *policy.Flow) (place, error)
	// read also says how long the kernel took.
	read(p place, now time.Time) (queue, time.Duration, error)
	forget(p place)
}

// Controller turns samples and readings into holds. It reads no clock.
type Controller struct {
	gauge      gauge
	demands    map[target]*demand
	valves     []*valve
	attempts   attempts
	surveyedAt time.Time
	flows      map[*valve]Flow // since each one's last reading
}

func newController(g gauge) *Controller {
	return &Controller{gauge: g, demands: map[target]*demand{host: {target: host}}, flows: map[*valve]Flow{}}
}

// Count takes the samples of the last length of time.
func (c *Controller) Count(now time.Time, samples []control.Sample, length time.Duration) {
	for i := range samples {
		s := &samples[i]
		c.attempts.eachTarget(s, func(t target) { c.count(t, s) })
	}
	if slices.ContainsFunc(c.valves, func(v *valve) bool { return v.rate > 0 && v.grown }) {
		c.demands[host].second.troubled = true // it keeps up only because a flood is held
	}
	for t, d := range c.demands {
		d.second.troubled = d.second.troubled || d.valve == nil && d.needsReading() && d.unseen != nil
		if d.advance(length); t != host && d.valve == nil && d.isNegligible(len(c.demands) >= mostDemands) {
			delete(c.demands, t)
		}
	}
	c.search(now)
}

func (c *Controller) count(t target, s *control.Sample) {
	d := c.demands[t]
	if d == nil {
		if len(c.demands) >= mostDemands {
			return
		}
		d = &demand{target: t}
		c.demands[t] = d
	}
	// NAT has a record only of what passed, and none of TCP that belongs to no connection.
	if !s.Drop && (t.kind != requests || s.Rank == maps.Established) || !d.example.Source.IsValid() {
		d.example = s.Flow
	}
	d.counted, d.weight = d.counted+float64(s.Weight), float64(s.Weight)
}

// search finds the queues that have to be read, the busiest first. A container may have come or gone.
func (c *Controller) search(now time.Time) {
	var due []*demand
	var stalest *demand
	for _, d := range c.demands {
		switch since := now.Sub(d.lookedAt); {
		case !d.isBusy() || d.kind == transfers || d.valve != nil && d.valve.trouble > 0:
		case d.needsReading() && (since >= searchEvery || d.valve == nil && d.unseen == nil):
			due = append(due, d)
		case (since >= surveyEvery || since >= recheckEvery && (d.behind || d.unseen != nil)) && (stalest == nil || d.lookedAt.Before(stalest.lookedAt)):
			stalest = d
		}
	}
	slices.SortFunc(due, func(a, b *demand) int { return cmp.Or(cmp.Compare(b.lately, a.lately), a.compare(b.target)) })
	if stalest != nil && now.Sub(c.surveyedAt) >= searchEvery { // so that status can speak of every busy port
		due, c.surveyedAt = append(due, stalest), now
	}
	for _, d := range due[:min(len(due), mostSearches)] {
		c.locate(d, now)
	}
}

func (c *Controller) locate(d *demand, now time.Time) {
	p, err := c.gauge.find(d.target, &d.example)
	if d.valve != nil && (err != nil || d.valve.place != p) {
		c.close(d.valve)
	}
	if d.lookedAt, d.unseen = now, err; err == nil && d.valve == nil {
		c.open(d, p, now)
	}
}

// open has a demand's queue read. Several addresses may lead to one queue.
func (c *Controller) open(d *demand, p place, now time.Time) {
	at := slices.IndexFunc(c.valves, func(v *valve) bool { return v.place == p })
	if at < 0 {
		if len(c.valves) >= mostValves {
			d.unseen = errTooMany
			c.gauge.forget(p)
			return
		}
		at, c.valves = len(c.valves), append(c.valves, &valve{place: p, openedAt: now})
	}
	d.valve = c.valves[at]
	d.valve.demands = append(d.valve.demands, d)
}

func (c *Controller) close(v *valve) {
	for _, d := range v.demands {
		d.valve = nil
	}
	c.gauge.forget(v.place)
	delete(c.flows, v)
	c.valves = slices.DeleteFunc(c.valves, func(other *valve) bool { return other == v })
}

// Advance reads the queues that are due. It takes what each hold has counted since the last call, and
// returns the holds that should be in force, and when to call again. That time is zero if nothing is read.
func (c *Controller) Advance(now time.Time, flowOf func(Hold) Flow, mode policy.Mode) (holds []Hold, next time.Time) {
	standby := c.standBy(flowOf)
	for _, v := range slices.Clone(c.valves) {
		if hold, needed := v.hold(); needed {
			flow, sum := flowOf(hold), c.flows[v]
			if mode == policy.Observe && v.kind != packets {
				flow.Passed += flow.Refused
			}
			c.flows[v] = Flow{sum.Passed + flow.Passed, sum.Refused + flow.Refused}
		}
		if !now.Before(v.due) && !c.read(v, now, mode) {
			c.close(v)
		}
	}
	for _, v := range c.valves {
		if hold, needed := v.hold(); needed {
			holds = append(holds, hold)
		}
		if next.IsZero() || v.due.Before(next) {
			next = v.due
		}
	}
	return mostNeeded(append(holds, standby...)), next
}

// standBy returns the hold that takes effect if the agent stops running. A flood can leave programs
// no CPU for seconds, and then only the XDP program can act. If that has just happened, the host's valve takes over.
func (c *Controller) standBy(flowOf func(Hold) Flow) []Hold {
	d := c.demands[host]
	if d.calm == 0 {
		return nil
	}
	hold := Hold{Rate: c.transfers() + max(2*d.surge, leastForHost), standby: true}
	// With fewer packets than a ring minds, something else has held the agent up.
	if flowOf(hold).Refused > 0 && d.valve != nil && d.hasGrown() && d.now >= ringRate {
		d.valve.sign = "receiving packets left programs no time"
		d.valve.relieve(c.loadOf(d.valve))
	}
	return []Hold{hold}
}

func (c *Controller) transfers() float64 {
	if d := c.demands[hostTransfers]; d != nil {
		return d.lately
	}
	return 0
}

func (c *Controller) loadOf(v *valve) load {
	l := v.load()
	l.transfers = c.transfers()
	return l
}

// read reports whether there is reason to go on reading the queue.
func (c *Controller) read(v *valve, now time.Time, mode policy.Mode) bool {
	q, took, err := c.gauge.read(v.place, now)
	if err != nil {
		for _, d := range v.demands {
			d.unseen = err
		}
		return false
	}
	if v.readAt.IsZero() {
		v.last = q
	} else {
		v.step(q, c.flows[v], c.loadOf(v), now.Sub(v.readAt), mode == policy.Observe)
	}
	delete(c.flows, v)
	for _, d := range v.demands {
		d.noteReading(q.lost/float64(len(v.demands)), v.isStruggling())
	}
	// Among very many sockets a reading is slow, so it is done less often.
	v.readAt, v.due = now, now.Add(min(max(v.interval(), 10*took), patience/2))
	surveying := v.kind != requests && now.Sub(v.openedAt) <= 2*wary // a line shows only as it forms
	return v.trouble > 0 || surveying || slices.ContainsFunc(v.demands, (*demand).needsReading)
}

func (v *valve) interval() time.Duration {
	switch {
	case v.kind == packets:
		return cpuInterval
	case v.kind == requests || v.trouble == 0 || v.rate == 0 && v.trouble == mostTrouble:
		return slowly
	}
	return quickly
}

// Concerns lists the busy ports that cannot be seen, and those that fall behind with no hold.
func (c *Controller) Concerns() (concerns []Concern) {
	for t, d := range c.demands {
		concern := Concern{Service: t.service(), Address: t.to.Addr()}
		switch {
		case !d.isBusy():
			continue
		case d.unseen != nil:
			concern.Unseen = d.unseen.Error()
		case !d.behind || d.valve != nil && d.valve.rate > 0:
			continue
		}
		concerns = append(concerns, concern)
	}
	slices.SortFunc(concerns, func(a, b Concern) int {
		return cmp.Or(a.Compare(b.Service), a.Address.Compare(b.Address), cmp.Compare(a.Unseen, b.Unseen))
	})
	concerns = slices.Compact(concerns) // a TCP port has two queues
	return concerns[:min(len(concerns), mostValves)]
}
