// Package capacity is "capacity: auto". It limits nothing while the host copes.
// When the kernel shows that a service or the host loses traffic, it works out
// how much of that traffic is really served.
package capacity

import (
	"cmp"
	"slices"
	"time"

	"github.com/xdplimit/xdplimit/control/sockets"
	"github.com/xdplimit/xdplimit/maps"
	"github.com/xdplimit/xdplimit/policy"
)

const (
	// interval is the time between readings while anything is held or measured.
	interval  = 250 * time.Millisecond
	mostHolds = maps.MaxHolds
	// unlimited is the rate of a hold that is there only to count. The kernel
	// counts what a socket drops, but not what it receives.
	unlimited = policy.MaxPacketRate
	// Any host takes leastForHost packets a second, so a lower figure would be
	// another namespace's trouble: the counters of CPUs are not kept apart.
	leastForHost, leastForService = 10_000, 10
)

// Host stands for all of the host's traffic.
var Host = sockets.Service{}

// Strain is what the kernel says of a service, or of the host, since the last reading.
type Strain struct {
	Dropped float64 // packets lost after the limiter
	Missed  float64 // packets lost before it
	Excess  float64 // the share of admitted packets that there was no CPU time to spare for
	Waiting float64 // packets in its queue now
	Sign    string  // what shows it, for people
}

// Flow is what a hold has counted since the last reading. Passed includes
// what was refused only in observe mode.
type Flow struct{ Passed, Refused float64 }

// Reading covers the time since the one before.
type Reading struct {
	Length  time.Duration
	Strains map[sockets.Service]Strain // of the host, and of every service that exists
	Flows   map[sockets.Service]Flow
}

// Hold is a rate for a service, with its evidence.
type Hold struct {
	sockets.Service
	Rate   float64 `json:"packets_per_second"`
	Serves float64 `json:"serves_per_second"` // 0 while it is being measured
	Lost   float64 `json:"lost_share"`        // when the hold began
	Sign   string  `json:"evidence"`
}

// Measuring reports that the hold refuses nothing, and only counts.
func (h Hold) Measuring() bool { return h.Serves == 0 }

// Name says what is held.
func (h Hold) Name() string {
	switch {
	case h.Service == Host:
		return "the host"
	case h.Protocol == policy.TCP:
		return "new connections to " + h.String()
	}
	return h.String()
}

// Controller turns readings into holds. It reads no clock and no kernel, and its zero value is ready.
type Controller struct {
	watched map[sockets.Service]*watched
}

type watched struct {
	governor
	strain Strain // the last, with the last Sign that there was
}

// Advance takes a reading, and returns the holds that should be in force until the next.
func (c *Controller) Advance(r Reading) []Hold {
	for service, w := range c.watched {
		strain, exists := r.Strains[service]
		if flow, counted := r.Flows[service]; counted {
			w.advance(w.stepOf(strain, flow, r.Length))
		}
		strain.Sign = cmp.Or(strain.Sign, w.strain.Sign)
		if w.strain = strain; !exists || w.done() {
			delete(c.watched, service)
		}
	}
	c.watchStrained(r)
	var holds []Hold
	for service, w := range c.watched {
		hold := Hold{Service: service, Rate: unlimited, Sign: w.strain.Sign}
		if w.rate > 0 {
			hold.Rate, hold.Serves, hold.Lost = w.rate, w.serves, w.lost
		}
		holds = append(holds, hold)
	}
	slices.SortFunc(holds, func(a, b Hold) int { return a.Compare(b.Service) })
	return holds
}

// Pause says how long to wait for the next reading. It is short during a probe,
// so that one that goes too far ends before a small buffer overflows.
func (c *Controller) Pause() time.Duration {
	if len(c.watched) == 0 {
		return 2 * interval
	}
	for _, w := range c.watched {
		if w.probe > 0 {
			return interval / 2
		}
	}
	return interval
}

func (w *watched) stepOf(strain Strain, flow Flow, length time.Duration) step {
	dropped := strain.Dropped + strain.Excess*flow.Passed
	served := max(flow.Passed-dropped-(strain.Waiting-w.strain.Waiting), 0)
	if flow.Passed == 0 {
		served = 0 // the queue moves with traffic that no hold meets, such as loopback's
	}
	seconds := length.Seconds()
	return step{
		length: length, served: served / seconds, lost: (dropped + strain.Missed) / seconds,
		refused: flow.Refused / seconds, offered: (flow.Passed + flow.Refused) / seconds,
		waiting: strain.Waiting, fallingBehind: strain.Waiting > w.strain.Waiting,
	}
}

// watchStrained starts to measure what has lost traffic, the worst first. With
// no room, one takes the place of another that is only measured and loses far less.
func (c *Controller) watchStrained(r Reading) {
	var strained []sockets.Service
	for service, strain := range r.Strains {
		if strain.size() > 0 && c.watched[service] == nil {
			strained = append(strained, service)
		}
	}
	slices.SortFunc(strained, func(a, b sockets.Service) int {
		return cmp.Or(cmp.Compare(r.Strains[b].size(), r.Strains[a].size()), a.Compare(b))
	})
	for _, service := range strained {
		if !c.makeRoom(r.Strains[service]) {
			return
		}
		w := &watched{governor{least: leastForService}, r.Strains[service]}
		if service == Host {
			w.least = leastForHost
		}
		c.watched[service] = w
	}
}

func (c *Controller) makeRoom(wanted Strain) bool {
	if c.watched == nil {
		c.watched = map[sockets.Service]*watched{}
	}
	for service, w := range c.watched {
		if len(c.watched) >= mostHolds && w.rate == 0 && 2*w.strain.size() < wanted.size() {
			delete(c.watched, service)
		}
	}
	return len(c.watched) < mostHolds
}

func (s Strain) size() float64 { return s.Dropped + s.Missed + s.Excess }
