package fleet_test

import (
	"math"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	"github.com/xdplimit/xdplimit/internal/lab"
)

// offer sends each server so many times the limit, in place of what it was sent.
func (r *rig) offer(multiples ...float64) {
	r.offerFrom(netip.Prefix{}, multiples...)
}

func (r *rig) offerFrom(sources netip.Prefix, multiples ...float64) {
	old := r.floods
	r.floods = nil
	for i, multiple := range multiples {
		if multiple > 0 {
			flood := lab.Flood{Packet: r.client.UDP(r.servers[i].Host.Host, port), Sources: sources, Rate: int(multiple * limit), For: 2 * time.Minute}
			r.floods = append(r.floods, r.client.StartFlood(r.t, flood))
		}
	}
	for _, flood := range old {
		flood.Stop()
	}
}

// rates are what each server admits, as multiples of the limit.
type rates []float64

func (rs rates) total() (total float64) {
	for _, rate := range rs {
		total += rate
	}
	return total
}

// near allows each server a tenth of what it should admit, and a little for rounding.
func (rs rates) near(want ...float64) bool {
	return slices.EqualFunc(rs, want, func(got, want float64) bool { return math.Abs(got-want) <= want/10+0.01 })
}

// stall is a pause of this process that spoils a measurement: the floods leave a round of the
// exchange empty and then catch up, which is not the load that the test describes.
const stall = 150 * time.Millisecond

// measure starts again if the machine stalls. The rates play no part in that choice.
func (r *rig) measure(length time.Duration) rates {
	const attempts, aftermath = 5, 2 * time.Second
	for range attempts - 1 {
		start := time.Now()
		if got := r.measureOnce(length); !stalledSince(start.Add(-aftermath)) {
			return got
		}
		r.t.Log("the machine stalled, so the rates are measured again")
	}
	return r.measureOnce(length)
}

var lastStall atomic.Pointer[time.Time]

func watchForStalls() {
	for {
		start := time.Now()
		time.Sleep(10 * time.Millisecond)
		if time.Since(start) > stall {
			lastStall.Store(new(time.Now()))
		}
	}
}

func stalledSince(moment time.Time) bool {
	last := lastStall.Load()
	return last != nil && last.After(moment)
}

func (r *rig) measureOnce(length time.Duration) rates {
	return onEach(r, func(s *server) float64 {
		s.sink.Take()
		start := time.Now()
		time.Sleep(length)
		return float64(s.sink.Take().Total()) / limit / time.Since(start).Seconds()
	})
}

// wantRates measures for three seconds.
func (r *rig) wantRates(when string, want ...float64) {
	r.t.Helper()
	if got := r.measure(3 * time.Second); !got.near(want...) {
		r.t.Fatalf("%s the servers admit %.2f of the limit, want %.2f", when, got, want)
	}
}

// settles waits until the servers have these rates for two seconds.
func (r *rig) settles(when string, within time.Duration, want ...float64) {
	r.t.Helper()
	for start := time.Now(); ; {
		late := time.Since(start) > within
		got := r.measure(2 * time.Second)
		if got.near(want...) {
			return
		}
		if late {
			r.t.Fatalf("%s after %s the servers admit %.2f of the limit, want %.2f", within, when, got, want)
		}
	}
}
