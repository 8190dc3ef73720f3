// Package incident recognises floods, dropped or not, and keeps the story of each on disk.
package incident

import (
	"encoding/json"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/control/sockets"
	"github.com/xdplimit/xdplimit/internal/observe/impact"
)

// version is that of the stored format. Fields may be added without changing it.
const version = 1

// Incident is one flood, with all its pulses. Its JSON is the stored format.
type Incident struct {
	Version int       `json:"version"`
	ID      string    `json:"id"`
	Start   time.Time `json:"start"`
	End     time.Time `json:"end"` // of its last second so far
	State   State     `json:"state"`
	Pulses  int       `json:"pulses"`
	Peak    Peak      `json:"peak"`
	Verdicts
	Reasons map[control.Reason]uint64 `json:"reasons"` // packets dropped or observed

	// Incidents of earlier releases lack these.
	Clients  *impact.Report `json:"clients,omitempty"`
	Counts   impact.Counts  `json:"client_counts,omitzero"` // in the seconds of flood
	Evidence string         `json:"evidence,omitempty"`     // what began it

	// These are the heaviest first. All but the rules are estimates from samples.
	Victims  []Victim `json:"victims"`
	Rules    []Rule   `json:"rules"`
	Sources  []Source `json:"sources"`
	Domains  []Asked  `json:"domains,omitempty"`
	DNSTypes []Asked  `json:"dns_types,omitempty"`

	Signatures []Signature `json:"signatures"`
	Holds      []Hold      `json:"holds"`
	Bans       Bans        `json:"bans"`
	Timeline   Timeline    `json:"timeline,omitzero"`
	Capture    string      `json:"capture,omitempty"` // its path, filled in when the incident is read
}

// State says whether an incident is over.
type State string

// The states.
const (
	Ongoing     State = "ongoing"
	Ended       State = "ended"
	Interrupted State = "interrupted" // the agent or the host stopped before the flood did
)

// Peak is the most that arrived in a second.
type Peak struct {
	Time    time.Time `json:"time"` // of the most packets
	Packets float64   `json:"packets_per_second"`
	Bytes   float64   `json:"bytes_per_second"`
}

// Verdicts counts packets. Those observed have passed as well.
type Verdicts struct {
	Passed   uint64 `json:"passed_packets"`
	Dropped  uint64 `json:"dropped_packets"`
	Observed uint64 `json:"observed_packets"`
}

func (v *Verdicts) add(more Verdicts) {
	v.Passed, v.Dropped, v.Observed = v.Passed+more.Passed, v.Dropped+more.Dropped, v.Observed+more.Observed
}

// Target is where packets went. A flood spread over many ports has no port, and
// one spread over many addresses has no address.
type Target struct {
	Address netip.Addr `json:"address,omitzero"`
	sockets.Service
}

// String gives "udp/53 at 192.0.2.1".
func (t Target) String() string {
	if !t.Address.IsValid() {
		return t.Service.String() + " at many addresses"
	}
	return t.Service.String() + " at " + t.Address.String()
}

// Victim is a target, with what it was sent.
type Victim struct {
	Target
	Packets uint64 `json:"packets"`
}

// Rule is what one rule did.
type Rule struct {
	Name string `json:"name"`
	Verdicts
}

// Source is a source, with what it sent.
type Source struct {
	Source  netip.Prefix `json:"source"`
	Packets uint64       `json:"packets"`
}

// Signature is what told the flood apart, as a rule's conditions.
type Signature struct {
	Text       string          `json:"text"`
	Conditions json.RawMessage `json:"conditions"`
}

// Hold is the last rate that "capacity: auto" held something to.
type Hold struct {
	Name     string  `json:"name"`
	Packets  float64 `json:"packets_per_second"`
	Evidence string  `json:"evidence,omitempty"`
}

// Bans are those that rules made: how many, and some of them.
type Bans struct {
	Count   uint64        `json:"count"`
	Sources []control.Ban `json:"sources"`
}

// Clone returns a copy that a tracker's work on the original does not change.
func (i *Incident) Clone() *Incident {
	clone := *i // its other lists are replaced, and never changed in place
	clone.Reasons, clone.Timeline.Points = maps.Clone(i.Reasons), slices.Clone(i.Timeline.Points)
	clone.Timeline.Clients = slices.Clone(i.Timeline.Clients)
	return &clone
}

// Length is how long the incident lasted, the calm between pulses included.
func (i *Incident) Length() time.Duration { return i.End.Sub(i.Start) }

// Lag is how far the flood may have gone on beyond the record's end.
func (i *Incident) Lag() time.Duration {
	if i.State == Ended {
		return 0
	}
	return SaveEvery + time.Second
}

// Victim returns the target that got the most, if samples showed any.
func (i *Incident) Victim() (Target, bool) {
	if len(i.Victims) == 0 {
		return Target{}, false
	}
	return i.Victims[0].Target, true
}

// Offered estimates the flood's packets, on the scale of Victims and Sources.
func (i *Incident) Offered() (packets uint64) {
	for _, victim := range i.Victims {
		packets += victim.Packets
	}
	return packets
}

// Timeline is the traffic in equal steps, which grow so that there are at most mostPoints.
type Timeline struct {
	Start   time.Time  `json:"start"` // a little ahead of the flood
	Step    int        `json:"step_seconds"`
	Seconds int        `json:"seconds"` // in all, so the last step may be short
	Points  []Verdicts `json:"points"`
	// Clients has the same steps as Points, or none if an earlier release wrote it.
	Clients []impact.Counts `json:"clients,omitempty"`
}

const mostPoints = 240

// add counts traffic in the step that a time falls in, or in the last if the clock was set back.
func (t *Timeline) add(at time.Time, v Verdicts, clients impact.Counts) {
	t.Seconds = max(t.Seconds, 1, int(at.Sub(t.Start).Round(time.Second).Seconds()))
	for t.Seconds > mostPoints*t.Step {
		*t = t.Coarser(2)
	}
	for len(t.Points)*t.Step < t.Seconds {
		t.Points = append(t.Points, Verdicts{})
	}
	for len(t.Clients) < len(t.Points) {
		t.Clients = append(t.Clients, impact.Counts{})
	}
	t.Points[len(t.Points)-1].add(v)
	t.Clients[len(t.Points)-1].Add(clients)
}

// Coarser returns the timeline with steps so many times as long.
func (t Timeline) Coarser(times int) Timeline {
	points := make([]Verdicts, (len(t.Points)+times-1)/times)
	for i, point := range t.Points {
		points[i/times].add(point)
	}
	clients := make([]impact.Counts, (len(t.Clients)+times-1)/times)
	for i, counts := range t.Clients {
		clients[i/times].Add(counts)
	}
	return Timeline{t.Start, t.Step * times, t.Seconds, points, clients}
}

// Between sums the steps that two times span, or the nearest one.
func (t Timeline) Between(from, to time.Time) (all Verdicts, clients impact.Counts) {
	step := func(at time.Time) int { return min(max(int(at.Sub(t.Start).Seconds())/t.Step, 0), len(t.Points)-1) }
	for i := step(from); i <= step(to); i++ {
		if all.add(t.Points[i]); i < len(t.Clients) {
			clients.Add(t.Clients[i])
		}
	}
	return all, clients
}
