package capacity

import (
	"math"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/maps"
	"github.com/xdplimit/xdplimit/policy"
)

const tick = 5 * time.Millisecond

// curve gives packets a second at each time.
type curve func(second float64) float64

func steady(rate float64) curve { return func(float64) float64 { return rate } }

// spells is another rate for a length of time in every period, from a start.
func spells(usual, other, start, length, period float64) curve {
	return func(s float64) float64 {
		if s >= start && math.Mod(s-start, period) < length {
			return other
		}
		return usual
	}
}

func from(start, rate float64) curve { return spells(0, rate, start, 1e6, 1e7) }

// world is a UDP server with a controller before it. The hold takes clients' packets before the flood's.
type world struct {
	speed, clients, flood, local curve
	buffer                       float64
	kind                         kind // datagrams, or the host's packets
	measureFrom, seconds         float64

	random                *rand.Rand
	waiting, lost, passed float64
}

// outcome counts packets from measureFrom on.
type outcome struct{ asked, taken, served, could, refused, waited float64 }

func (w *world) find(t target, _ *policy.Flow) (place, error) {
	if t.kind != w.kind {
		return place{}, errNoSocket
	}
	return place{kind: t.kind}, nil
}

func (w *world) forget(place) {}

func (w *world) read(place, time.Time) (queue, time.Duration, error) {
	q := queue{waiting: w.waiting, size: w.buffer, lost: w.lost}
	if w.kind == packets {
		q = hostQueue(w.passed, w.lost > 0.01*w.passed)
	}
	w.lost, w.passed = 0, 0
	return q, 0, nil
}

// draw is near enough to Poisson's.
func (w *world) draw(c curve, second float64) float64 {
	if c == nil {
		return 0
	}
	mean := c(second) * tick.Seconds()
	return math.Floor(mean + math.Sqrt(3*mean)*(2*w.random.Float64()-1)*min(math.Sqrt(mean/3), 1) + w.random.Float64())
}

func samplesOf(packets float64) []control.Sample {
	weight := math.Ceil(packets / 100)
	samples := make([]control.Sample, int(packets/max(weight, 1)))
	for i := range samples {
		samples[i] = control.Sample{Weight: int(weight), Reason: maps.Within, Flow: policy.Flow{
			Destination: netip.MustParseAddr("192.0.2.1"), Protocol: policy.UDP, Port: 53,
		}}
	}
	return samples
}

func (w world) run(seed uint64) (o outcome) {
	w.random = rand.New(rand.NewPCG(seed, 0))
	c, start := newController(&w), time.Unix(1e9, 0)
	var holds []Hold
	var flow Flow
	var sampled, debt float64
	for at := tick; at.Seconds() <= w.seconds; at += tick {
		second := at.Seconds()
		asked, flood, local := w.draw(w.clients, second), w.draw(w.flood, second), w.draw(w.local, second)
		sampled += asked + flood
		clients, passed := asked, asked+flood
		if debt = max(debt-tick.Seconds(), 0); len(holds) > 0 {
			rate := holds[0].Rate
			clients = min(asked, max((0.25-debt)*rate, 0))
			passed = clients + min(flood, max((0.02-debt)*rate-clients, 0))
			debt, flow = debt+passed/rate, Flow{flow.Passed + passed, flow.Refused + asked + flood - passed}
		}
		w.passed += passed
		could := w.speed(second) * tick.Seconds()
		served := min(w.waiting+passed+local, could)
		lost := max(w.waiting+passed+local-served-w.buffer, 0)
		w.waiting, w.lost = w.waiting+passed+local-served-lost, w.lost+lost
		if second >= w.measureFrom {
			o.asked, o.taken, o.refused = o.asked+asked, o.taken+clients*(1-lost/max(passed+local, 1)), o.refused+asked+flood-passed
			o.served, o.could, o.waited = o.served+served, o.could+could, o.waited+w.waiting*tick.Seconds()
		}
		if batch := 125 * time.Millisecond; at%batch == 0 {
			c.Count(start.Add(at), samplesOf(sampled), batch)
			sampled = 0
		}
		holds, _ = c.Advance(start.Add(at), func(h Hold) Flow { return map[bool]Flow{false: flow}[h.standby] }, policy.Enforce)
		holds = slices.DeleteFunc(holds, func(h Hold) bool { return h.standby }) // this agent never starves
		flow = Flow{}
	}
	return o
}

func between(r *rand.Rand, low, high float64) float64 { return low * math.Pow(high/low, r.Float64()) }

// calmDays have trouble of every kind, but no traffic that grows for long.
var calmDays = map[string]func(r *rand.Rand, w *world, rate float64){
	"short bursts": func(r *rand.Rand, w *world, rate float64) {
		w.clients, w.buffer = spells(0, 20*rate, 0, 0.005, 0.1), rate*0.1*between(r, 0.3, 1)
	},
	"long bursts": func(r *rand.Rand, w *world, rate float64) {
		w.clients = spells(rate, rate*between(r, 2, 20), between(r, 1, 8), between(r, 0.1, 0.7), between(r, 3, 10))
	},
	"a slow spell in a usual burst": func(r *rand.Rand, w *world, rate float64) {
		w.clients, w.speed = spells(rate/20, rate, 4, 3, 30), spells(w.speed(0), rate*between(r, 0.05, 0.9), 34, 3, 100)
	},
	"slow spells": func(r *rand.Rand, w *world, rate float64) {
		w.speed = spells(w.speed(0), rate*between(r, 0.05, 0.9), between(r, 0.1, 10), 2, 12)
	},
	"stalls": func(r *rand.Rand, w *world, _ float64) {
		w.speed = spells(w.speed(0), 0, between(r, 0.1, 10), between(r, 0.2, 8), 12)
	},
	"slow for good": func(r *rand.Rand, w *world, rate float64) {
		w.speed = spells(w.speed(0), rate*between(r, 0.05, 0.9), 4, 100, 200)
	},
	"a local job": func(r *rand.Rand, w *world, _ float64) {
		w.local = from(between(r, 3, 8), w.speed(0)*between(r, 0.5, 20))
	},
	"hung": func(_ *rand.Rand, w *world, _ float64) { w.speed = steady(0) },
	"growth that fits": func(r *rand.Rand, w *world, rate float64) {
		w.flood = from(between(r, 3, 8), 0.8*w.speed(0)-rate)
	},
}

func TestNothingIsRefusedOnACalmDay(t *testing.T) {
	for name, trouble := range calmDays {
		for seed := range uint64(25) {
			r := rand.New(rand.NewPCG(seed, 1))
			rate := between(r, 50, 20_000)
			w := world{clients: steady(rate), speed: steady(rate * between(r, 1.5, 10)), buffer: between(r, 200, 8000), seconds: 40}
			if trouble(r, &w, rate); w.run(seed).refused > 0 {
				t.Errorf("%s, seed %d: %+v", name, seed, w.run(seed))
			}
		}
	}
}

// floods start after five seconds, unless they say otherwise.
var floods = map[string]func(r *rand.Rand, w *world, speed float64){
	"steady": func(*rand.Rand, *world, float64) {},
	"mild": func(r *rand.Rand, w *world, speed float64) {
		w.flood, w.measureFrom = from(5, speed*between(r, 1.5, 3)), 12
	},
	"rising": func(_ *rand.Rand, w *world, speed float64) {
		w.flood, w.measureFrom = func(s float64) float64 { return max(s-5, 0) * speed / 5 }, 20
	},
	"from before the agent": func(_ *rand.Rand, w *world, speed float64) { w.flood, w.measureFrom = steady(15*speed), 6 },
	"the server stalls": func(_ *rand.Rand, w *world, speed float64) {
		w.speed, w.measureFrom = spells(speed, 0, 10, 5, 100), 20
	},
	"the server slows": func(_ *rand.Rand, w *world, speed float64) {
		w.speed, w.measureFrom = spells(speed, speed/2, 10, 100, 200), 11
	},
}

func TestClientsAreServedAndTheServerIsBusyUnderAFlood(t *testing.T) {
	for name, change := range floods {
		for seed := range uint64(25) {
			r := rand.New(rand.NewPCG(seed, 2))
			speed := between(r, 500, 30_000)
			w := world{
				speed: steady(speed), clients: steady(speed * between(r, 0.05, 0.4)), flood: from(5, speed*between(r, 10, 30)),
				buffer: max(200, speed*between(r, 0.02, 0.5)), measureFrom: 7, seconds: 30,
			}
			change(r, &w, speed)
			if o := w.run(seed); o.taken < 0.99*o.asked || o.served < 0.95*o.could || o.waited/o.served > 0.2 {
				t.Errorf("%s, seed %d, speed %.0f: %+v", name, seed, speed, o)
			}
		}
	}
}

func TestAHoldMeetsTheNextPulseAndThenLetsGo(t *testing.T) {
	w := world{speed: steady(1000), clients: steady(200), flood: spells(0, 15_000, 5, 5, 10), buffer: 200, measureFrom: 12, seconds: 60}
	if o := w.run(1); o.taken < 0.99*o.asked {
		t.Errorf("in pulses: %+v", o)
	}
	w.flood, w.clients, w.measureFrom = spells(0, 15_000, 5, 10, 100), spells(200, 900, 17, 100, 200), 16
	if o := w.run(1); o.refused > 0 {
		t.Errorf("afterwards: %+v", o)
	}
}

func TestAHostShortOfCPUIsHeldOnlyIfItsTrafficHasGrown(t *testing.T) {
	w := world{kind: packets, speed: steady(100_000), clients: steady(20_000), flood: from(5, 500_000), buffer: 1000, measureFrom: 10, seconds: 40}
	if o := w.run(1); o.taken < 0.95*o.asked || o.served < 0.8*o.could {
		t.Errorf("in a flood: %+v", o)
	}
	w.flood, w.speed, w.measureFrom = nil, spells(100_000, 10_000, 5, 10, 100), 0
	if o := w.run(1); o.refused > 0 {
		t.Errorf("when only the CPU is taken: %+v", o)
	}
}

func TestAFastServerWithAShortBufferIsLeftAMarginForItsHiccups(t *testing.T) {
	for seed := range uint64(10) {
		r := rand.New(rand.NewPCG(seed, 3))
		speed := between(r, 50_000, 200_000)
		w := world{
			speed: spells(speed, speed/2, 1, 0.03, between(r, 0.3, 1)), clients: steady(500), flood: from(5, 4*speed),
			buffer: speed * 0.012, measureFrom: 8, seconds: 40,
		}
		if o := w.run(seed); o.taken < 0.997*o.asked || o.served < 0.7*o.could {
			t.Errorf("seed %d, speed %.0f: %+v", seed, speed, o)
		}
	}
}

func TestAFloodThatRisesSlowlyIsHeld(t *testing.T) {
	for _, k := range []kind{datagrams, packets} {
		w := world{
			kind: k, speed: steady(100_000), clients: steady(500), buffer: 5000, measureFrom: 35, seconds: 45,
			flood: func(s float64) float64 { return min(max(s-5, 0)*5000, 118_000) },
		}
		if o := w.run(1); o.taken < 0.95*o.asked {
			t.Errorf("kind %d: %+v", k, o)
		}
	}
}

func TestTheMarginEndsOnceTheServerCanTakeAllThatComes(t *testing.T) {
	w := world{
		speed: spells(100_000, 0, 1, 0.03, 2), clients: spells(500, 70_000, 15, 100, 200), flood: spells(0, 400_000, 5, 10, 100),
		buffer: 200, measureFrom: 20, seconds: 60,
	}
	if o := w.run(1); o.taken < 0.95*o.asked {
		t.Errorf("%+v", o)
	}
}
