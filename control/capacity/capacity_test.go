package capacity

import (
	"cmp"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/xdplimit/xdplimit/control/sockets"
	"github.com/xdplimit/xdplimit/policy"
)

var dns = sockets.Service{Protocol: policy.UDP, Port: 53}

// server is a fluid model of a service behind its hold. Known clients go first
// in the hold, and lose their share of whatever the socket drops.
type server struct {
	speed, buffer float64 // packets a second, and packets
	known, flood  float64 // packets a second
	wasted        float64 // the share that goes to a stuck worker
	jitter        float64 // how much the speed varies from step to step
	burst         float64 // how many packets of unused speed it saves up

	controller Controller
	random     *rand.Rand
	rate       float64 // of the hold; 0 if there is none
	waiting    float64
	saved      float64
}

type outcome struct{ answered, busy, refused, longestWait float64 }

func (s *server) run(length time.Duration) (o outcome) {
	const tick = 5 * time.Millisecond
	if s.random == nil {
		s.random = rand.New(rand.NewPCG(1, 2))
	}
	dt, ticks := tick.Seconds(), 0.0
	for length > 0 {
		pause := min(s.controller.Pause(), interval)
		length -= pause
		var flow Flow
		var strain Strain
		speed := s.speed * (1 + s.jitter*(2*s.random.Float64()-1))
		for range pause / tick {
			ticks++
			passed := s.known + s.flood
			if s.rate > 0 {
				passed = min(passed, s.rate)
			}
			s.waiting += passed * (1 - s.wasted) * dt
			served := min(s.waiting, speed*dt+s.saved)
			s.saved = min(s.saved+speed*dt-served, s.burst)
			overflow := max(s.waiting-served-s.buffer, 0)
			s.waiting -= served + overflow
			dropped := overflow + passed*s.wasted*dt
			flow.Passed, flow.Refused = flow.Passed+passed*dt, flow.Refused+(s.known+s.flood-passed)*dt
			strain.Dropped += dropped
			o.answered += min(passed/s.known, 1) * (1 - dropped/(passed*dt))
			o.busy += served / (s.speed * dt)
			o.longestWait = max(o.longestWait, s.waiting/s.speed)
		}
		o.refused += flow.Refused
		strain.Waiting = s.waiting
		s.read(pause, strain, flow)
	}
	o.answered, o.busy = o.answered/ticks, o.busy/ticks
	return o
}

func (s *server) read(length time.Duration, strain Strain, flow Flow) {
	r := Reading{Length: length, Strains: map[sockets.Service]Strain{dns: strain, Host: {}}}
	if s.rate > 0 {
		r.Flows = map[sockets.Service]Flow{dns: flow}
	}
	s.rate = 0
	for _, hold := range s.controller.Advance(r) {
		s.rate = hold.Rate
	}
}

func TestAFloodedServerAnswersItsClientsAndStaysBusy(t *testing.T) {
	for _, speed := range []float64{100, 1000, 10_000, 300_000} {
		for _, buffered := range []float64{0.005, 0.025, 0.25, 2} {
			for _, times := range []float64{1.5, 15, 100} {
				s := &server{speed: speed, buffer: max(buffered*speed, 16), known: speed / 5, flood: times * speed, jitter: 0.05}
				s.run(9 * time.Second)
				if o := s.run(time.Minute); o.answered < 0.99 || o.busy < 0.7 || o.longestWait > 0.3 {
					t.Errorf("speed %v, %v s of buffer, flood of %v times: %+v", speed, buffered, times, o)
				}
			}
		}
	}
}

func TestAServersBurstIsNotTakenForItsSpeed(t *testing.T) {
	s := &server{speed: 1000, buffer: 256, burst: 250, known: 200, flood: 15_000}
	s.run(10 * time.Second)
	for range 60 {
		if o := s.run(2 * time.Second); o.answered < 0.99 {
			t.Errorf("%+v", o)
		}
	}
}

func TestAServerThatCopesIsNeverHeld(t *testing.T) {
	s := &server{speed: 1000, buffer: 256, known: 200, flood: 750, jitter: 0.2}
	refused := s.run(time.Minute).refused
	for range 20 {
		s.flood = 20_000
		refused += s.run(2 * interval).refused
		s.flood = 0
		refused += s.run(time.Second).refused
	}
	if refused > 0 {
		t.Errorf("%.0f packets were refused", refused)
	}
}

func TestAServerGetsItsTrafficBack(t *testing.T) {
	for _, slowed := range []float64{0, 15, 300} {
		for _, flood := range []float64{0, 150_000} {
			for pause := 10 * time.Second; pause < 13*time.Second; pause += interval {
				s := &server{speed: 10_000, buffer: 256, known: 5000, flood: flood}
				s.run(5 * time.Second)
				s.speed = slowed
				s.run(pause)
				s.speed = 10_000
				s.run(5 * time.Second)
				if o := s.run(5 * time.Second); o.answered < 0.99 {
					t.Errorf("slowed to %v for %s, flood of %v: %+v", slowed, pause, flood, o)
				}
			}
		}
	}
}

func TestAServerThatSlowsDownIsHeldLower(t *testing.T) {
	for _, buffer := range []float64{256, 50_000} {
		s := &server{speed: 10_000, buffer: buffer, known: 200, flood: 150_000}
		s.run(30 * time.Second)
		s.speed = 2000
		s.run(10 * time.Second)
		if o := s.run(time.Minute); o.answered < 0.99 || o.busy < 0.7 || o.longestWait > 0.5 {
			t.Errorf("a buffer of %v: %+v", buffer, o)
		}
	}
}

func TestPausesDoNotWearAHoldDown(t *testing.T) {
	s := &server{speed: 10_000, buffer: 256, known: 2000, flood: 150_000}
	s.run(5 * time.Second)
	for range 60 {
		s.speed = 3000
		s.run(interval)
		s.speed = 10_000
		s.run(3 * interval)
	}
	if s.rate < 4000 {
		t.Errorf("held to %.0f/s", s.rate)
	}
}

func TestAHoldEndsAfterTheFlood(t *testing.T) {
	s := &server{speed: 1000, buffer: 256, known: 200, flood: 15_000}
	s.run(10 * time.Second)
	s.flood = 0
	if o := s.run(linger + time.Second); o.refused > 0 || s.rate != 0 {
		t.Errorf("still held to %.0f/s: %+v", s.rate, o)
	}
}

func TestAHoldThatDoesNotHelpIsGivenUp(t *testing.T) {
	s := &server{speed: 10_000, buffer: 256, known: 2000, wasted: 0.25}
	if o := s.run(10 * time.Minute); o.answered < 0.99*0.75 {
		t.Errorf("clients got %.3f, and 0.75 with no limiter", o.answered)
	}
}

func TestTheHostIsHeldToWhatItTakes(t *testing.T) {
	// A CPU passes 200k packets a second, or drops ten times as many. The card misses the rest.
	const offered, passCost, dropCost = 1e6, 1 / 200e3, 1 / 2e6
	var c Controller
	var rate, missed, passedInAll float64
	for i := range 400 {
		r := Reading{Length: interval}
		passed, refused := 1/passCost, 0.0
		if rate > 0 && rate < passed {
			passed, refused = rate, min(offered-rate, (1-rate*passCost)/dropCost)
		}
		r.Strains = map[sockets.Service]Strain{Host: {Missed: (offered - passed - refused) * interval.Seconds()}}
		if rate > 0 {
			r.Flows = map[sockets.Service]Flow{Host: {passed * interval.Seconds(), refused * interval.Seconds()}}
		}
		if i >= 40 {
			missed, passedInAll = missed+(offered-passed-refused)/offered/360, passedInAll+passed/360
		}
		rate = 0
		for _, hold := range c.Advance(r) {
			rate = hold.Rate
		}
	}
	// At 111k passed, the CPU has just the time to drop the rest.
	if missed > 0.03 || passedInAll < 0.7*111e3 {
		t.Errorf("the card missed %.1f%%, and %.0f/s passed", 100*missed, passedInAll)
	}
}

func TestStuckSocketsLeaveRoomForAFloodedOne(t *testing.T) {
	var c Controller
	r := Reading{Length: interval, Strains: map[sockets.Service]Strain{}}
	for port := range uint16(20) {
		r.Strains[sockets.Service{Protocol: policy.UDP, Port: 1000 + port}] = Strain{Dropped: 5}
	}
	c.Advance(r)
	r.Strains[dns] = Strain{Dropped: 3000}
	if holds := c.Advance(r); len(holds) != mostHolds || holds[0].Service != dns {
		t.Error(holds)
	}
}

// Here a limit per source already drops the flood, so all that a hold could refuse is real.
func TestAFloodThatNeverReachesTheHoldLeavesTheHostAlone(t *testing.T) {
	const clients, steps = 50_000, 2400
	var c Controller
	var rate, kept float64
	for range steps {
		r := Reading{Length: interval, Strains: map[sockets.Service]Strain{Host: {Missed: 1e6}}}
		passed := min(cmp.Or(rate, clients), clients)
		if rate > 0 {
			r.Flows = map[sockets.Service]Flow{Host: {passed * interval.Seconds(), (clients - passed) * interval.Seconds()}}
		}
		kept += passed / clients / steps
		rate = c.Advance(r)[0].Rate
	}
	if kept < 0.99 {
		t.Errorf("clients kept %.3f of what the card did not miss", kept)
	}
}
