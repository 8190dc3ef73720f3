package capacity

import (
	"cmp"
	"net/netip"
	"time"
)

const (
	// A server that has been behind for this long teaches nothing about calm.
	wary = 200 * time.Millisecond
	// After this long, grown traffic gives way. A shorter burst is left to the queue.
	patience = time.Second
	// With no calm to compare with, it takes this long, and this many times what is served.
	longPatience, overwhelming = 3 * time.Second, 3
	// Trouble counts up to this, and fades at half speed. So a hold is still there for a flood's next pulse.
	mostTrouble = 8 * time.Second

	// A hold keeps a queue under half full, or as short as this if that is shorter.
	shortWait = 100 * time.Millisecond
	// An application works on many requests at once, and those count as waiting too.
	requestWait = 750 * time.Millisecond
	// If a queue overflows in spite of its hold, the hold admits only this share of what it did, for this long.
	// That may repeat, down to half.
	caution, cautiousFor = 0.8, 10 * time.Second
	// Any host takes this many packets a second, so it is never held to less.
	leastForHost = 10_000
)

// queue is one reading of what a server has yet to do.
type queue struct {
	waiting, size float64
	lost          float64 // since the last reading
	workers       int     // that each have a part of it
	// Only of requests, whose answers the kernel shows.
	inOrder float64 // since the last reading
	pace    float64 // answers a second
	slow    bool
	// Only of the host.
	starved bool // softirqs leave programs next to no time, and no other CPU has any
	roomy   bool // every CPU that receives has much time to spare

	sign string // what its overflow means, for people
}

// Flow is what a hold has counted since the last reading.
type Flow struct{ Passed, Refused float64 }

// load is the traffic of all the targets of a queue, in packets a second.
type load struct {
	now, lately, mean, peak float64
	grown, hasCalm          bool
	transfers               float64 // of the whole host
}

// valve decides how much traffic one queue gets.
type valve struct {
	place
	demands []*demand
	covered netip.Prefix // the addresses whose traffic has grown
	covers  bool         // any yet

	openedAt, readAt, due time.Time

	last      queue
	grown     bool
	behindFor time.Duration
	trouble   time.Duration // how long grown traffic has found the server behind
	taken     float64       // by the server in that time, as far as that is certain
	takingFor time.Duration // since that was more than a few
	serves    float64       // packets a second

	rate      float64 // 0 until it refuses
	lostShare float64 // when it began to
	sign      string

	ceiling     float64 // of the rate
	best        float64 // the most that it has served during this hold
	ceilingLeft time.Duration
}

// step takes a reading of the queue. If the hold only observes, the queue does not answer to it.
func (v *valve) step(q queue, flow Flow, l load, length time.Duration, observing bool) {
	seconds := length.Seconds()
	behind := v.isBehind(q, l, seconds)
	if v.behindFor += length; !behind {
		v.behindFor = 0
	}
	if q.sign != "" {
		v.sign = q.sign
	}
	served := flow.Passed - q.lost - (q.waiting - v.last.waiting)
	switch {
	case v.rate > 0:
		v.steer(q, served/seconds, l, length, observing)
	case q.starved && l.grown && l.hasCalm:
		v.relieve(l)
	case flow.Passed > 0:
		v.measure(q, served, l, length)
	}
	v.account(l.grown && (behind || flow.Refused > 0), length)
	v.last, v.grown = q, l.grown
}

func (v *valve) isBehind(q queue, l load, seconds float64) bool {
	const tolerated = 0.05
	switch v.kind {
	case requests:
		return q.slow
	case packets:
		return q.lost > 0
	}
	return q.lost > tolerated*min(l.now, cmp.Or(v.rate, l.now))*seconds || q.waiting > 1.5*v.goal(q, l.now)
}

// isStruggling reports that the present is no calm to learn from. Answers that are only somewhat slow may be usual.
func (v *valve) isStruggling() bool {
	return v.rate > 0 || max(v.behindFor, v.trouble) >= wary && (v.kind != requests || v.last.waiting >= v.last.size/2)
}

// goal is how much should wait: enough to keep the server busy, and no more.
func (v *valve) goal(q queue, rate float64) float64 {
	const few, forEachWorker = 16, 64 // chance deals packets unevenly, and no worker should run dry
	if v.kind == requests {
		return max(q.pace*requestWait.Seconds(), few)
	}
	return min(q.size*0.4, max(rate*shortWait.Seconds(), few, forEachWorker*float64(q.workers-1)))
}

// steer is the control law. The server gets what it has lately served, plus whatever
// brings its queue to the goal within a few readings. It gets at least half, so that real
// clients have room while a long queue drains.
func (v *valve) steer(q queue, served float64, l load, length time.Duration, observing bool) {
	settling := max(shortWait, 4*length)
	if v.kind == requests { // which come in waves, as TCP repeats what was refused
		settling = max(settling, requestWait)
	}
	room := (v.goal(q, v.serves) - q.waiting) / settling.Seconds()
	if observing {
		room = 0
	}
	const probing = 1.1
	if q.waiting == 0 && q.lost == 0 { // an idle server could have done more
		served = max(served*probing, v.serves)
	}
	if q.roomy { // it had fallen far
		v.serves = max(v.serves, growth*min(served, v.rate, l.now))
	}
	v.serves = max(v.serves+(served-v.serves)*weightOf(length, settling), 0)
	v.rate = max(v.withMargin(max(v.serves+room, v.serves/2), q, l, length), v.floor(l))
}

// withMargin is for a server whose buffer holds only a few milliseconds of work. At full load, each
// hiccup overflows such a buffer before the next reading, and real clients lose packets too.
func (v *valve) withMargin(rate float64, q queue, l load, length time.Duration) float64 {
	v.best = max(v.best*(1-weightOf(length, meanMemory)), v.serves)
	if v.ceilingLeft -= length; v.kind == datagrams && q.lost > 0 && v.last.lost == 0 {
		v.ceiling, v.ceilingLeft = max(caution*v.rate, v.best/2), cautiousFor
	}
	// The buffer is long enough, or the server has stalled, or it can take all that comes.
	if v.serves*shortWait.Seconds() < q.size || l.lately < caution*v.best {
		v.ceilingLeft = 0
	}
	if v.ceilingLeft <= 0 {
		return rate
	}
	return min(rate, v.ceiling)
}

// floor leaves room for the traffic that has not grown.
func (v *valve) floor(l load) float64 {
	const ample = 4 // bursts pass, and a flood's next pulse is still capped
	switch {
	case v.kind == packets && l.grown:
		return l.transfers + max(2*l.peak, leastForHost)
	case v.kind == packets:
		return unlimited
	case l.grown:
		return max(l.mean, leastRate)
	}
	return ample * max(l.peak, l.now, leastRate)
}

// measure finds what the server takes while nothing is refused, and begins to refuse when that is due.
func (v *valve) measure(q queue, served float64, l load, length time.Duration) {
	if v.kind == requests {
		v.serves, v.taken = q.pace, max(v.taken+q.inOrder, 0)
	} else {
		v.serves += (served/length.Seconds() - v.serves) * weightOf(length, 250*time.Millisecond)
	}
	// A datagram buffer that is filling shows bytes, not packets.
	if q.lost > 0 && v.last.lost > 0 || v.kind == connections && q.lost == 0 {
		v.taken += served
	}
	if v.kind == connections { // whose losses include repeated packets
		v.taken = max(v.taken, 0) + max(v.last.waiting-q.waiting, 0)
	}
	// No hold helps a server that takes nothing. The counts are read a moment apart, so they must differ clearly.
	const few, moment = 16, 0.01
	if v.takingFor += length; v.taken < few+moment*l.now {
		v.takingFor = 0
	}
	if v.isTooLong(q) && l.grown && v.isDue(l) {
		v.beginRefusing(l)
	}
}

// isTooLong does not wait for an accept queue to overflow, since a long one takes seconds to get through.
func (v *valve) isTooLong(q queue) bool {
	return q.lost > 0 || q.waiting >= q.size || v.kind == connections && q.waiting > max(v.serves*slow.Seconds(), shortestLine)
}

// relieve is for a host on which programs starve. The agent is one of them, so it cannot wait and measure.
func (v *valve) relieve(l load) {
	v.serves, v.trouble, v.grown = v.floor(l), max(v.trouble, patience), true
	v.beginRefusing(l)
}

func (v *valve) beginRefusing(l load) {
	v.serves = max(v.serves, 0)
	v.rate, v.lostShare = max(v.serves, v.floor(l)), max(1-v.serves/l.now, 0)
}

func (v *valve) isDue(l load) bool {
	switch {
	case v.takingFor < wary: // or else a stall may just have ended
		return false
	case l.hasCalm || v.kind == requests: // where only a queue that was seen to form counts
		return v.trouble >= patience
	}
	return v.trouble >= longPatience && (l.now >= overwhelming*v.serves || v.kind == packets)
}

// account keeps the trouble. Until the valve refuses, a server that often catches up is in none.
func (v *valve) account(troubled bool, length time.Duration) {
	switch {
	case troubled:
		v.trouble = min(v.trouble+length, mostTrouble)
	case v.rate > 0:
		v.trouble -= length / 2
	default:
		v.trouble -= 4 * length
	}
	if v.trouble <= 0 {
		v.trouble, v.rate, v.taken, v.serves, v.best, v.covers = 0, 0, 0, 0, 0, false
	}
}

// load adds up the valve's demands, and widens its hold to those that have grown.
func (v *valve) load() (l load) {
	for _, d := range v.demands {
		if address := d.to.Addr(); d.hasGrown() {
			if !v.covers {
				v.covered = netip.PrefixFrom(address, address.BitLen())
			}
			v.covered, v.covers, l.grown = cover(v.covered, address), true, true
		}
	}
	for _, d := range v.demands {
		if l.hasCalm = l.hasCalm || d.calm > 0; !v.covers || !v.covered.IsValid() || v.covered.Contains(d.to.Addr()) {
			l.now, l.lately, l.mean, l.peak = l.now+d.now, l.lately+d.lately, l.mean+d.mean, l.peak+d.peak
		}
	}
	return l
}

// hold returns the valve's hold, if it needs one. Before it refuses, a hold counts, and for a
// while it keeps the program from learning the flood as calm.
func (v *valve) hold() (h Hold, needed bool) {
	h = Hold{
		Service: v.demands[0].service(), Addresses: v.covered, Requests: v.kind == requests,
		Rate: unlimited, Serves: v.serves, Lost: v.lostShare, Sign: v.sign, wary: v.trouble < mostTrouble,
	}
	if v.rate > 0 {
		h.Rate, h.wary = min(v.rate, unlimited), v.grown
	}
	return h, v.rate > 0 || v.trouble >= wary
}
