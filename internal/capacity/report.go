package capacity

import (
	"net/netip"
	"time"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/control/sockets"
	"github.com/xdplimit/xdplimit/loader/probe"
	"github.com/xdplimit/xdplimit/maps"
)

const (
	// Lease is how long holds outlast an agent that dies.
	Lease = 3 * time.Second
	// Heartbeat is the longest time between two settings of the holds, which put the standby hold off.
	Heartbeat = maps.StandbyDelay / 3
	// ReportEvery is the longest time between an agent's reports.
	ReportEvery = 2 * time.Second

	note = "capacity"
)

// Report is what the agent leaves with the limiter, for status to show.
type Report struct {
	Time     time.Time `json:"time"`
	Holds    []Hold    `json:"holds"`
	Concerns []Concern `json:"concerns,omitempty"`
	Problem  string    `json:"problem,omitempty"` // why it cannot watch the host
}

// Concern is a busy port that is not known to cope, and has no hold.
type Concern struct {
	sockets.Service
	Address netip.Addr `json:"address,omitzero"`
	// Unseen says why its queue cannot be read. If it is empty, the server is falling behind.
	Unseen string `json:"unseen,omitempty"`
}

// Publish stores the report.
func (r Report) Publish(l *control.Limiter) error { return l.Plumbing().WriteNote(note, r) }

// LiveReport returns the report of a running agent, or nil if none is at work.
func LiveReport(l *control.Limiter, status *control.Status) *Report {
	var r Report
	if !status.Policy.AutoCapacity || l.Plumbing().ReadNote(note, &r) != nil || time.Since(r.Time).Abs() > ReportEvery+Lease {
		return nil
	}
	if len(status.Holds) == 0 { // they have lapsed, or ended since the report
		r.Holds = []Hold{}
	}
	return &r
}

// Describe says what the concern is.
func (c Concern) Describe() string {
	name := "the host"
	if c.Port != 0 {
		name = c.String() + " at " + c.Address.String()
	}
	if c.Unseen != "" {
		return "it cannot see " + name + ": " + c.Unseen
	}
	return name + " is falling behind, and is not held, since its traffic has not grown or its server takes nothing"
}

// Findings is what doctor says of "capacity: auto", if a limiter has it.
func Findings(bpffs string) (findings []probe.Finding) {
	l, err := control.Open(bpffs)
	if err != nil {
		return nil // another finding tells of that
	}
	defer l.Close()
	status, err := l.Status()
	if err != nil || !status.Policy.AutoCapacity {
		return nil
	}
	warn := func(problem, remedy string) {
		findings = append(findings, probe.Finding{Check: "capacity", Level: probe.Warning, Detail: problem, Remedy: remedy})
	}
	switch r := LiveReport(l, status); {
	case r == nil:
		warn(`"capacity: auto" does nothing, since no agent is running`, probe.Run("xdplimit agent"))
	case r.Problem != "":
		warn("the agent cannot watch the host: "+r.Problem, "see the agent's log")
	default:
		for _, c := range r.Concerns {
			if c.Unseen != "" {
				warn(`"capacity: auto" is running, but `+c.Describe(), "fix that, or give the port a rule with a limit per rule")
			}
		}
	}
	if len(findings) == 0 {
		return []probe.Finding{probe.Judge("capacity", nil, probe.OK, "the agent sees every busy port")}
	}
	return findings
}
