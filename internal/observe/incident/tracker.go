package incident

import (
	"net/netip"
	"slices"
	"time"

	"github.com/xdplimit/xdplimit/control"
)

const (
	// A second is part of a flood if heavyDrops packets are refused in it, or
	// overloadDrops by a shared bucket, or if there is a surge.
	heavyDrops, overloadDrops = 1000, 10
	// A surge is surgeTimes the usual traffic, and at least leastSurge packets a second more.
	surgeTimes, leastSurge = 5, 2000
	// An incident ends after a calm of this length.
	calm = 30 * time.Second
	// If its victim is hit again within this time it resumes, and from then on waits as long to end.
	longCalm = 5 * time.Minute
	// The timeline starts this long before the flood.
	leadIn = 5 * time.Second
	// An incident's capture has at most mostFrames.
	framesASecond, mostFrames = 25, 500
)

// Change is what a second did to the incident.
type Change string

// The changes. Most seconds make none.
const (
	None    Change = ""
	Began   Change = "began"
	Resumed Change = "resumed"
	Grew    Change = "goes on"
	Over    Change = "ended"
)

// Tracker turns seconds of traffic into incidents. It reads no clock and no disk.
type Tracker struct {
	usual   float64 // packets a second, as summary.unasked
	learned float64 // for how many seconds
	patient time.Duration

	latest  *Incident
	resumed bool
	recent  []*summary // the seconds that are in no incident yet
	victim  string
	growth  growth

	frames     []control.Sample
	frameEvery int // the capture takes frames from one second in so many
	seconds    int
}

// NewTracker starts from a guess of the usual packets a second, and sees no surge
// until it has learned for a time. The last incident may be nil.
func NewTracker(usual float64, learnFor time.Duration, last *Incident) *Tracker {
	t := &Tracker{usual: usual, patient: learnFor, latest: last}
	if learnFor <= 0 {
		t.learned = time.Minute.Seconds()
	}
	return t
}

// Incident returns a copy of the latest incident, or nil.
func (t *Tracker) Incident() *Incident {
	if t.latest == nil {
		return nil
	}
	return t.latest.Clone()
}

// Ongoing reports whether the latest incident has yet to end.
func (t *Tracker) Ongoing() bool { return t.latest != nil && t.latest.State == Ongoing }

// Flooded reports whether the last second was part of that incident.
func (t *Tracker) Flooded() bool { return t.Ongoing() && len(t.recent) == 0 }

// Frames returns packets from all through the latest incident. There are none
// for one that began before this tracker did.
func (t *Tracker) Frames() []control.Sample { return slices.Clone(t.frames) }

// Victim names what got the most in the last second that had samples.
func (t *Tracker) Victim() string { return t.victim }

func replace[T any](old *T, latest T) { *old = latest }

// Add takes the next second.
func (t *Tracker) Add(second *Second) Change {
	s := summarise(second)
	if len(s.victims) > 0 {
		t.victim = s.victims[0].String()
	}
	if s.flood = t.judge(s) && t.growth.exceedsBackground(s); !s.flood {
		s.victims, s.sources, s.domains, s.dnsTypes, s.frames = nil, nil, nil, nil, nil
	}
	t.recent = append(slices.DeleteFunc(t.recent, func(old *summary) bool { return s.end.Sub(old.end) > longCalm }), s)
	outgrowing := t.growth.streak > 0 // the last second was kept out of the incident
	t.growth.add(s, t.Ongoing())
	switch {
	case t.growth.streak == 1: // the next second shows whose this one is
	case t.growth.streak > 1:
		t.growth.noteOutgrown(s)
		t.latest.State = Ended
		return Over
	case outgrowing && !t.Ongoing():
		t.latest = nil // so that it does not resume
		return t.begin(s)
	case (s.flood || outgrowing) && t.Ongoing():
		t.absorb()
		return Grew
	case s.flood:
		return t.begin(s)
	case t.Ongoing() && s.end.Sub(t.latest.End) >= t.calm():
		t.latest.State = Ended
		return Over
	case t.Ongoing():
		t.latest.nameBans(s.banned) // they are named some seconds after they are made
	}
	return None
}

// Interrupt ends an ongoing incident that can be watched no longer.
func (t *Tracker) Interrupt() bool {
	if t.growth.streak = 0; !t.Ongoing() {
		return false
	}
	const overAfter = 10 // calm seconds
	if t.latest.State = Interrupted; len(t.recent) >= overAfter {
		t.latest.State = Ended
	}
	return true
}

func (t *Tracker) calm() time.Duration {
	if t.resumed {
		return longCalm
	}
	return calm
}

// judge says whether a second is part of a flood, and learns from it. It learns
// from a flood too, but slowly, so that a lasting rise becomes usual within hours.
func (t *Tracker) judge(s *summary) bool {
	refused := float64(s.Dropped+s.Observed) / s.seconds
	surge := t.learned >= t.patient.Seconds() && s.unasked >= max(surgeTimes*t.usual, t.usual+leastSurge)
	flood := surge || refused >= heavyDrops || len(s.overloaded) > 0 && refused >= overloadDrops
	if s.size = refused; surge {
		s.size = max(refused, s.unasked)
	}
	t.learned += s.seconds
	memory := min(t.learned, (10 * time.Minute).Seconds())
	if flood {
		memory = (24 * time.Hour).Seconds()
	}
	t.usual += (s.unasked - t.usual) * min(s.seconds/memory, 1)
	return flood
}

// begin waits for a second second of flood, so that one burst is no incident.
func (t *Tracker) begin(s *summary) Change {
	at := slices.IndexFunc(t.recent, func(r *summary) bool { return r.flood && s.end.Sub(r.end) <= calm })
	if at < 0 || at == len(t.recent)-1 {
		return None
	}
	t.growth.announced = s.end
	start := t.recent[at].end.Add(-time.Duration(t.recent[at].seconds * float64(time.Second)))
	if t.resumed = t.resumes(start, s); t.resumed {
		t.latest.State = Ongoing
		t.absorb()
		return Resumed
	}
	evidence := t.recent[at].evidence(t.recent[:at])
	t.recent = slices.DeleteFunc(t.recent, func(r *summary) bool { return start.Sub(r.end) > leadIn-time.Second/2 })
	t.latest = &Incident{
		Version: version, ID: start.UTC().Format(idLayout), Start: start, End: start, State: Ongoing, Pulses: 1, Evidence: evidence,
		Reasons: map[control.Reason]uint64{}, Bans: Bans{Sources: []control.Ban{}},
		Timeline: Timeline{Start: t.recent[0].end.Add(-time.Second), Step: 1},
	}
	t.frames, t.frameEvery, t.seconds = nil, 1, 0
	t.absorb()
	return Began
}

func (t *Tracker) resumes(start time.Time, s *summary) bool {
	if t.latest == nil || start.Sub(t.latest.End).Abs() > longCalm {
		return false
	}
	victim, known := t.latest.Victim()
	return known && len(s.victims) > 0 && s.victims[0].Target == victim
}

// absorb puts the recent seconds into the incident, calm ones between pulses too.
func (t *Tracker) absorb() {
	for _, s := range t.recent {
		t.latest.Timeline.add(s.end, s.Verdicts, s.clients)
		if s.end.After(t.latest.Start) {
			t.latest.add(s)
			t.addFrames(s.frames)
		}
	}
	t.recent = nil
}

func (i *Incident) add(s *summary) {
	const pause = 3 * time.Second
	if s.flood {
		if s.end.Sub(i.End).Seconds()-s.seconds >= pause.Seconds()-0.5 {
			i.Pulses++
		}
		i.End = s.end
		i.Counts.Add(s.clients)
		i.Clients = new(i.Counts.Report(s.setting))
	}
	if packets := float64(s.Passed+s.Dropped) / s.seconds; packets > i.Peak.Packets {
		i.Peak.Time, i.Peak.Packets = s.end, float64(int(packets))
	}
	i.Peak.Bytes = max(i.Peak.Bytes, float64(int(float64(s.bytes)/s.seconds)))
	i.Verdicts.add(s.Verdicts)
	i.Bans.Count += s.bans
	i.nameBans(s.banned)
	for reason, packets := range s.reasons {
		i.Reasons[reason] += packets
	}
	i.Victims, i.Sources = mergeVictims(i.Victims, s.victims), mergeSources(i.Sources, s.sources)
	i.Domains, i.DNSTypes = mergeAsked(i.Domains, s.domains), mergeAsked(i.DNSTypes, s.dnsTypes)
	i.Rules = heaviest(merge(i.Rules, s.rules, func(r Rule) string { return r.Name }, func(r *Rule, more Rule) { r.add(more.Verdicts) }),
		func(r Rule) uint64 { return r.Passed + r.Dropped })
	i.Signatures = first(merge(i.Signatures, s.signatures, func(s Signature) string { return s.Text }, replace))
	// A hold is kept as it began. At the end its server is idle, and its figures say nothing of the flood.
	i.Holds = first(merge(i.Holds, s.holds, func(h Hold) string { return h.Name }, func(*Hold, Hold) {}))
}

func (i *Incident) nameBans(bans []control.Ban) {
	i.Bans.Sources = first(merge(i.Bans.Sources, bans, func(b control.Ban) netip.Prefix { return b.Source }, replace))
}

// addFrames keeps the capture spread over the incident: when it is full, every other frame goes.
func (t *Tracker) addFrames(frames []control.Sample) {
	if t.frameEvery == 0 || len(frames) == 0 {
		return
	}
	if t.seconds++; t.seconds%t.frameEvery == 0 {
		t.frames = append(t.frames, frames...)
	}
	if len(t.frames) > mostFrames {
		for i := range len(t.frames) / 2 {
			t.frames[i] = t.frames[2*i]
		}
		t.frames, t.frameEvery = t.frames[:len(t.frames)/2], 2*t.frameEvery
	}
}
