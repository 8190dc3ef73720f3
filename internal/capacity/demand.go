package capacity

import (
	"math"
	"time"

	"github.com/xdplimit/xdplimit/policy"
)

const (
	// Traffic has grown when it is this many times its peak in calm.
	growth = 1.25
	// TCP has grown at this many times its mean, too. Its peak says little: clients that wait for
	// answers never go far beyond it, and forged SYNs raise it without costing the server anything.
	growthOfTCP = 1.5
	// A surge has ended once the traffic is within this many times its mean.
	settledWithin = 2
	// How long it takes to learn a new mean, and to forget a peak.
	meanMemory, peakMemory = 10 * time.Minute, time.Hour
	// A target that gets fewer packets a second than this is left alone.
	leastRate = 10
)

// demand is what one target is sent, now and in calm. Rates are in packets a second.
type demand struct {
	target
	now, lately float64 // over about a quarter of a second, and a second
	mean, peak  float64 // of the seconds in which its server kept up
	surge       float64 // the same peak, with the present surge
	calm        float64 // how many of those there were
	weight      float64 // of the latest sample

	counted float64     // packets, since the last call of advance
	example policy.Flow // the latest packet, and one that passed if there is one
	second  second
	earlier second

	valve    *valve // nil if its queue is not being read
	lookedAt time.Time
	unseen   error // why its queue was not found
	behind   bool  // its server was, at the last reading
}

// second is about one second of a demand.
type second struct {
	length, packets float64
	troubled        bool // the server did not keep up, or nobody knows
}

// advance takes in what was counted in the given time.
func (d *demand) advance(length time.Duration) {
	seconds := length.Seconds()
	rate := d.counted / seconds
	d.now += (rate - d.now) * weightOf(length, 50*time.Millisecond)
	d.lately += (rate - d.lately) * weightOf(length, 500*time.Millisecond)
	d.second.length, d.second.packets, d.counted = d.second.length+seconds, d.second.packets+d.counted, 0
	if d.second.length >= 0.95 {
		d.learn(d.earlier, d.second)
		d.earlier, d.second = d.second, second{}
	}
}

// weightOf is what a reading of some length counts for in a moving average.
func weightOf(length, memory time.Duration) float64 { return float64(length) / float64(length+memory) }

// learn takes a second for calm only once the next has been calm too, since a flood's first moments go unnoticed.
func (d *demand) learn(s, next second) {
	if s.length == 0 || s.troubled || next.troubled {
		return
	}
	rate, memory := max(s.packets/s.length, 0), meanMemory.Seconds()
	if d.calm++; d.calm == 1 || !d.exceeds(rate, growthOfTCP*d.mean) {
		memory = min(memory, d.calm)
	}
	d.mean += (rate - d.mean) / memory
	d.surge = max(d.surge*(1-1/peakMemory.Seconds()), min(rate, next.packets/next.length), d.mean)
	// A surge is usual only once it has ended. Otherwise a flood that rises slowly would raise the peak with it.
	if !d.exceeds(rate, settledWithin*d.mean) {
		d.peak = d.surge
	}
}

// exceeds reports that a second's rate is higher than chance explains.
func (d *demand) exceeds(rate, usual float64) bool {
	return rate > usual+3*math.Sqrt(usual*d.weight)
}

func (d *demand) isBusy() bool {
	return d.lately >= max(leastRate, 4*d.weight) && (d.kind != packets || d.lately >= leastForHost)
}

// hasGrown is true of any traffic until some calm has been seen.
func (d *demand) hasGrown() bool {
	usual := growth * d.peak
	if d.service().Protocol == policy.TCP {
		usual = min(usual, growthOfTCP*d.mean)
	}
	return d.isBusy() && d.now > usual && d.exceeds(d.lately, usual)
}

// needsReading reports that the target's queue matters: to protect it, or before a new peak is believed.
func (d *demand) needsReading() bool {
	return d.hasGrown() || d.isBusy() && d.exceeds(d.lately, d.peak)
}

// noteReading keeps what the server did not take from being learnt.
func (d *demand) noteReading(lost float64, behind bool) {
	d.behind, d.second.troubled, d.second.packets = behind, d.second.troubled || behind, d.second.packets-lost
}

// isNegligible reports that the demand is not worth remembering, which is sooner if room is short.
func (d *demand) isNegligible(crowded bool) bool {
	const rare, settled = 0.01, 10 // packets a second, and seconds
	if crowded {
		return !d.isBusy() && (d.calm < settled || d.mean < 1)
	}
	return max(d.lately, d.mean) < rare
}
