package signature

import (
	"math"
	"math/rand/v2"
	"net/netip"
	"slices"
	"time"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/internal/observe/clients"
	"github.com/xdplimit/xdplimit/policy"
)

const (
	// Period is how often a Tracker should be stepped.
	Period = 500 * time.Millisecond
	// Lease is how long signatures are shown if nobody renews them.
	Lease = 5 * time.Second

	// window is how far back a search looks.
	window = 4*Period - Period/2
	// linger is how long a signature outlasts its flood, so that it is still shown between pulses.
	linger = 10 * time.Second

	// restPerSample bounds the searches' share of a core, however intricate a flood is.
	restPerSample = 40 * time.Microsecond

	// Newcomers surge when they send this many packets a second, and this many times their usual.
	leastSurge, surgeFactor = 500, 4
)

// Tracker follows the signatures of floods as they come, change and go. The
// same samples at the same times give the same signatures.
type Tracker struct {
	// Clients learns real clients' traffic from the same samples, and from what the tracker takes for calm.
	Clients *clients.Learner
	// Off stops the search for signatures, but not the learning.
	Off bool

	random   *rand.Rand
	current  interval
	recent   []period
	baseline baseline
	held     []held // the latest first

	usualRate    float64 // of newcomers' packets in calm
	calmSteps    int     // that the usual rate is a mean of
	started      bool    // there has been a step, which the next can be compared with
	stepped      time.Time
	searched     time.Time
	rested       time.Time // no search comes before this
	overloadedAt time.Time
}

// period is the evidence of one step in a flood.
type period struct {
	evidence
	end time.Time
}

type held struct {
	signature
	found time.Time // when a search last did
}

// NewTracker returns one that has seen nothing.
func NewTracker(start time.Time) *Tracker {
	return &Tracker{Clients: clients.NewLearner(new(clients.Model)), random: rand.New(rand.NewPCG(1, 1)), stepped: start}
}

// Add takes a sample, and keeps no part of its frame.
func (t *Tracker) Add(s *control.Sample) {
	t.current.add(s, t.Clients.Knows(s), t.random)
	t.Clients.Add(s)
}

// Step judges the samples since the last step.
func (t *Tracker) Step(now time.Time) {
	t.current.thin()
	overloaded := t.current.overloads()
	e, calm := t.current.split(overloaded)
	perSample := t.current.bar() / max(now.Sub(t.stepped), Period/2).Seconds()
	// Clients that get busier are no surge, and nor is traffic that was there from the start.
	unknown := slices.DeleteFunc(slices.Clone(calm), func(s sighting) bool { return s.known })
	surges := t.started && float64(len(unknown))*perSample >= max(leastSurge, surgeFactor*t.usualRate)
	t.current, t.stepped, t.started = interval{}, now, true

	isFlooded := func(rule string, to netip.Addr) bool {
		return surges || overloaded[bucket{rule: rule}] || overloaded[bucket{rule, to}]
	}
	t.baseline.doubt(func(s *sighting) bool { return isFlooded(s.rule, s.destination) })
	t.Clients.Step(now, isFlooded)
	switch {
	case len(overloaded) > 0:
		t.overloadedAt, e.others = now, append(e.others, packetsOf(calm)...)
	case surges: // no bucket says how much has room, so suppose that little has
		e.pressed, e.room = packetsOf(unknown), len(unknown)/8
	}
	t.search(now, &e)
	t.learn(now, calm, float64(len(calm))*perSample, surges)
}

// learn notes what is usual. A surge that has no signature slowly becomes so, and at once at the start.
func (t *Tracker) learn(now time.Time, calm []sighting, rate float64, surges bool) {
	if surges && len(t.held) > 0 || rate == 0 && t.calmSteps == 0 {
		return
	}
	if surges && t.calmSteps > 0 {
		t.usualRate += (rate - t.usualRate) / 200
		return
	}
	chance := 2 * math.Sqrt(t.usualRate/Period.Seconds())
	t.baseline.learn(now, calm, t.calmSteps == 0 || rate <= t.usualRate+max(chance, t.usualRate/4), t.random)
	t.calmSteps = min(t.calmSteps+1, 20)
	t.usualRate += (rate - t.usualRate) / float64(t.calmSteps)
}

func (t *Tracker) search(now time.Time, latest *evidence) {
	t.held = slices.DeleteFunc(t.held, func(h held) bool { return t.Off || now.Sub(h.found) > linger })
	t.recent = slices.DeleteFunc(t.recent, func(p period) bool { return now.Sub(p.end) > window })
	if t.Off || len(latest.pressed) == 0 {
		return
	}
	t.recent = append(t.recent, period{*latest, now})
	// While the signatures cover the flood, an occasional search is enough to renew them.
	left := len(latest.pressed) - latest.pressed.count(t.suspects)
	if now.Before(t.rested) || left <= latest.room*9/10 && now.Sub(t.searched) <= window {
		return
	}
	e := t.evidence()
	found, work := find(e)
	t.searched, t.rested = now, now.Add(time.Duration(work)*restPerSample)
	t.hold(now, found, e.pressed)
}

func (t *Tracker) evidence() *evidence {
	e := &evidence{calm: t.baseline.packets}
	for _, p := range t.recent {
		e.pressed, e.others, e.room = append(e.pressed, p.pressed...), append(e.others, p.others...), e.room+p.room
	}
	return e
}

func (t *Tracker) suspects(p *packet) bool {
	return slices.ContainsFunc(t.held, func(h held) bool { return h.matches(p) })
}

// hold puts what a search found ahead of the older signatures. Where an older one
// does the same job it stays, so that chance does not reword the list.
func (t *Tracker) hold(now time.Time, found []signature, pressed packets) {
	older := t.held
	t.held = nil
	for _, c := range found {
		size := pressed.count(c.matches)
		same := slices.IndexFunc(older, func(h held) bool {
			return pressed.count(func(p *packet) bool { return h.matches(p) != c.matches(p) }) <= min(fewestSamples/2, size/10)
		})
		if same >= 0 {
			c = older[same].signature
			older = slices.Delete(older, same, same+1)
		}
		t.held = append(t.held, held{c, now})
	}
	for _, h := range older {
		matched := pressed.where(h.matches)
		if replaced := len(matched) >= fewestSamples && matched.share(t.suspects) > 0.9; !replaced && len(t.held) < most {
			t.held = append(t.held, h)
		}
	}
}

// Signatures returns those of the floods of the last few seconds.
func (t *Tracker) Signatures() (list List) {
	for _, h := range t.held {
		list = append(list, h.conditions())
	}
	return list
}

// Due returns the signatures that the agent should show: none, unless a shared
// bucket has been overloaded.
func (t *Tracker) Due(p *policy.Policy) List {
	if p.SignaturesOff || t.stepped.Sub(t.overloadedAt) > linger {
		return nil
	}
	return t.Signatures()
}
