package fleet_test

import (
	"math"
	"net/netip"
	"slices"
	"time"

	"github.com/xdplimit/xdplimit/internal/demo/lab"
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
			if sources.Addr().Is6() {
				flood.Packet.Source, flood.Packet.Destination = sources.Addr(), r.servers[i].IPv6
			}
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

// measure returns what the servers admit over a time.
func (r *rig) measure(length time.Duration) rates {
	return onEach(r, func(s *server) float64 {
		s.sink.Take()
		start := time.Now()
		time.Sleep(length)
		return float64(s.sink.Take().Total()) / limit / time.Since(start).Seconds()
	})
}

// settles waits until the servers have had these rates for two measurements in a row.
func (r *rig) settles(when string, want ...float64) {
	r.t.Helper()
	const window, patience = 750 * time.Millisecond, 30 * time.Second
	for start, inARow := time.Now(), 0; inARow < 2; inARow++ {
		if got := r.measure(window); !got.near(want...) {
			if inARow = -1; time.Since(start) > patience {
				r.t.Fatalf("%s after %s the servers admit %.2f of the limit, want %.2f", patience, when, got, want)
			}
		}
	}
}
