package capacity

import "time"

const (
	// A service that loses less than this share of its traffic copes.
	tolerated = 0.05
	// Under a hold, any loss above this share lowers the rate.
	negligible = 0.002
	// A hold begins after this many lossy steps in a row, so one burst or pause starts none.
	patience = 3
	// A hold admits this share of what is served, so that the server's queue stays empty.
	cruising = 0.88
	// While more than longQueue is waiting, it admits only this share, to empty the queue.
	draining  = 0.5
	longQueue = 150 * time.Millisecond
	// A probe ends when this much is waiting, which is usually before anything is lost.
	shortQueue = 10 * time.Millisecond
	// How often a hold that is refusing packets tries whether more is served.
	probeEvery = 2 * time.Second
	// A probe that raised the estimate this much may have been cut short by chance, so the next follows at once.
	recovering = 1.15
	// A hold that refuses nothing stays this long, to meet the next pulse of a flood.
	linger = 15 * time.Second
	// After this many lossy steps in a row, each with a lower rate, the traffic is not the cause.
	futile = 8
	// A hold that did not help is not tried again for this long, unless a flood comes. Each rest is longer.
	firstRest, longestRest = 10 * time.Second, 10 * time.Minute
)

// probes are the factors by which a probe raises the rate at each step. The first
// cost a full server next to nothing, and the last find a thousandfold recovery in seconds.
var probes = []float64{1.04, 1.06, 1.1, 1.2, 1.4, 2, 4}

// step is what became of one service's traffic between two readings, in packets a second.
type step struct {
	length                time.Duration
	served, lost, refused float64
	offered               float64 // to the hold, so not what was lost or dropped ahead of it
	waiting               float64 // packets, at its end
	fallingBehind         bool    // more wait than at its start
}

func (s step) lostShare() float64 { return s.lost / max(s.served+s.lost, 1) }

func (s step) lossy() bool { return s.lostShare() >= tolerated }

func (s step) calm(rate float64) bool {
	return s.lostShare() <= negligible && !s.waitsOver(shortQueue, rate)
}

// stuck means that next to nothing is served. No rate would help then, and
// measuring one would keep the service's clients out after it recovers.
func (s step) stuck() bool { return s.served*s.length.Seconds() < 2 }

// keptUp reports that a rate was really served, give or take two packets. A
// bucket takes a moment to settle at a new rate, and until then a probe proves nothing.
func (s step) keptUp(rate float64) bool { return (0.97*rate-s.served)*s.length.Seconds() <= 2 }

func (s step) waitsOver(delay time.Duration, rate float64) bool {
	return s.waiting > max(delay.Seconds()*rate, 4)
}

// governor finds the rate of one service, much as congestion control does. It
// starts from what was really served, backs off while traffic is lost, and probes upward.
type governor struct {
	least float64 // the lowest rate that it may set

	rate   float64 // 0 while it only measures
	serves float64 // the estimate of what the service can take
	proven float64 // the last estimate that came from sustained loss or a probe
	best   float64 // the most that was served in any step
	lost   float64 // the share that was being lost when the hold began

	streak     []step  // the lossy steps in a row
	probe      int     // how many steps the running probe has taken
	probedFrom float64 // the estimate when it began
	sinceProbe time.Duration
	idle       time.Duration // since it was last needed
	resting    time.Duration // what is left of a rest
	rest       time.Duration // the length of the last one
}

// done reports that there is no more reason to watch the service.
func (g *governor) done() bool {
	return g.idle >= linger || g.rate == 0 && g.idle >= 2*time.Second
}

func (g *governor) advance(s step) {
	if g.idle += s.length; s.lossy() || s.refused > 0 {
		g.idle = 0
	}
	g.resting -= s.length
	if s.lossy() && !s.stuck() && (g.resting <= 0 || g.flooded(s)) {
		g.streak = append(g.streak, s)
	} else {
		g.streak = g.streak[:0]
	}
	if g.rate > 0 {
		g.retune(s)
	} else if len(g.streak) >= patience {
		g.begin(s)
	}
}

func (g *governor) flooded(s step) bool { return s.offered >= 2*g.best }

func (g *governor) begin(last step) {
	var served, lost float64
	measured := g.streak[1:] // the first step also filled the queue
	for _, s := range measured {
		served, lost = served+s.served, lost+s.lost
	}
	g.serves, g.lost = served/float64(len(measured)), lost/(served+lost)
	g.proven, g.best, g.streak, g.probe, g.sinceProbe = g.serves, g.serves, nil, 0, 0
	g.probedFrom = 0
	g.cruise(last)
}

func (g *governor) retune(s step) {
	g.sinceProbe += s.length
	g.best = max(g.best, s.served)
	if len(g.streak) >= futile && !g.flooded(s) {
		// No flood explains the loss: one worker of several may be stuck.
		g.rest = min(max(4*g.rest, firstRest), longestRest)
		g.rate, g.resting, g.streak = 0, g.rest, nil
		return
	}
	g.estimate(s)
	if s.calm(g.rate) && s.refused > 0 && (g.probe > 0 || g.sinceProbe >= probeEvery) {
		if g.sinceProbe = 0; g.probe == 0 {
			g.probedFrom = g.serves
		}
		if g.probe == 0 || s.keptUp(g.rate) {
			g.rate = min(max(g.rate, g.serves)*probes[min(g.probe, len(probes)-1)], unlimited)
			g.probe++
		}
		return
	}
	if g.probe > 0 && g.serves > recovering*g.probedFrom {
		g.sinceProbe = probeEvery
	}
	g.probe = 0
	g.cruise(s)
}

// estimate revises what the service is thought to serve.
func (g *governor) estimate(s step) {
	switch {
	case g.probe > 0:
		g.serves = max(g.serves, s.served)
		g.proven = max(g.proven, s.served)
		if s.calm(g.rate) && s.refused == 0 { // it took all that came, so leave room for that to vary
			g.serves = max(g.serves, 1.5*s.served)
		}
	case g.overrated(s):
		g.serves = max(g.probedFrom, s.served)
		g.proven, g.probedFrom, g.sinceProbe = g.serves, 0, 0
	case len(g.streak) >= futile: // the cuts did not help, so take them back
		g.serves, g.streak = g.proven, g.streak[:patience]
	case len(g.streak) > patience: // refusing has a cost too, where the CPUs are what is short
		g.serves = 0.9 * s.served
	case len(g.streak) == patience:
		g.serves, g.proven = s.served, s.served
	case s.lostShare() > negligible && !s.stuck():
		// One bad step may be a pause of the server's, so it counts for little.
		g.serves = min(g.serves, max(g.serves*max(1-2*s.lostShare(), 0.9), g.proven/2))
	case s.fallingBehind && s.waitsOver(longQueue, g.serves) && !s.stuck():
		// A large buffer hides loss for a long time, while clients time out.
		g.serves = min(g.serves, max(s.served, 0.8*g.serves))
	}
}

// overrated reports that the last probe's gain does not last. A server that paces
// itself saves up while it has time to spare, and spends that on the probe.
func (g *governor) overrated(s step) bool {
	gained := g.probedFrom > 0 && g.serves > recovering*g.probedFrom
	return gained && !s.calm(g.rate) && !s.keptUp(g.rate) && !s.stuck()
}

func (g *governor) cruise(s step) {
	share := cruising
	if s.waitsOver(longQueue, g.serves) {
		share = draining
	}
	g.rate = max(share*g.serves, g.least)
}
