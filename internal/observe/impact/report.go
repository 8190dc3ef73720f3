package impact

import (
	"fmt"
	"slices"
	"strings"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/internal/base/printable"
	"github.com/xdplimit/xdplimit/maps"
	"github.com/xdplimit/xdplimit/policy"
)

// Report says how clients fare. A share is nil if it cannot be told.
type Report struct {
	Summary      string   `json:"summary"`
	Action       string   `json:"action,omitempty"` // what the user should do, if anything
	Hurt         bool     `json:"hurt"`             // the limiter refuses clients' packets, or may
	Regular      *float64 `json:"regular_served"`
	New          *float64 `json:"new_served"`
	FloodDropped *float64 `json:"flood_dropped"` // of all traffic, if the flood cannot be told from it
}

const (
	// Clients that get this share need no help. It is above 95% by what the estimate may miss.
	well = 0.96
	// The share of new clients is a lower bound. From here up, it is within 10 points of the truth.
	tight = 0.91
	// negligible is a share of all traffic.
	negligible = 0.005
)

// Setting is what decides the remedy.
type Setting struct {
	Observing, Shedding bool
	Unprotected         bool // a flood that is spread over many sources passes, for want of a shared bucket
	Held                bool // only holds are short, whose rates the user cannot raise
}

// ThinFlood is how many packets a second from sources with no bucket are worth a word.
const ThinFlood = 2000

// SettingOf takes whether there is known to be a flood.
func SettingOf(s *control.Status, flooded bool) Setting {
	shares := func(r policy.Rule) bool { return slices.ContainsFunc(r.Limits, maps.CanOverload) }
	hasBucket := len(s.Policy.Capacity) > 0 || s.Policy.AutoCapacity || slices.ContainsFunc(s.Policy.Rules, shares)
	return Setting{s.Mode == policy.Observe, s.Shed != "", !hasBucket && (flooded || s.Newcomers >= ThinFlood), isOnlyHeld(s)}
}

// isOnlyHeld allows for holds being listed under the name of the first fixed capacity.
func isOnlyHeld(s *control.Status) bool {
	isFixed := func(id policy.LimitID) bool { return id.Per != policy.PerHost || len(s.Policy.Capacity) > 0 }
	return len(s.Holds) > 0 && !slices.ContainsFunc(s.Overloaded, isFixed)
}

// Report puts counts into words.
func (c Counts) Report(s Setting) Report {
	r := c.withinLimits(s)
	if c.Overload > 0 {
		r = c.overloaded(s)
	}
	r.Hurt = r.Action != "" && c.Overload > 0 && !s.Observing
	switch {
	case s.Observing && c.All.Refused > 0:
		r.Summary = "If drops were enforced: " + r.Summary
		if r.Action == "" {
			r.Action = `Observe mode drops nothing. To start, run "xdplimit set --mode enforce".`
		}
	case s.Shedding:
		r.Summary = "Apart from what is shed: " + r.Summary
		if r.Action == "" {
			r.Action = `Shedding drops real clients too. When it is no longer needed, run "xdplimit shed off".`
		}
	case r.Action == "":
		r.Summary += nothingToDo
	}
	return r
}

const nothingToDo = " Nothing to do."

// Facts is the summary without the word that there is nothing to do.
func (r Report) Facts() string { return strings.TrimSuffix(r.Summary, nothingToDo) }

// withinLimits is for when no shared bucket is short, so that no client pays for another's traffic.
func (c Counts) withinLimits(s Setting) Report {
	r := Report{Summary: "No overload: clients within their own limits are all served.", Regular: new(1.0), New: new(1.0)}
	if c.All.Refused > 0 {
		r.Summary += fmt.Sprintf(" Traffic: %s dropped.", printable.Percent(c.All.Loss(), 1))
	}
	if s.Unprotected && c.All.Loss() < 0.5 {
		r = Report{
			Summary: "Clients: cannot tell. Heavy traffic passes, and no capacity shields the server.",
			Action:  `If the server is struggling, run "xdplimit set --capacity auto", or give the rate that it can serve.`,
		}
	}
	return r
}

func (c Counts) overloaded(s Setting) (r Report) {
	unknown := c.Unknown.Refused > negligible*c.All.Packets
	regular, others := 1-c.Regular.Loss(), 1-c.New.Loss()
	regularWords, newWords, floodWords := served(regular), served(others), ""
	r.Regular, r.New = &regular, &others
	if c.Flood.Refused > 0 {
		r.FloodDropped = new(c.Flood.Loss())
		floodWords = fmt.Sprintf(" Flood: %s dropped.", printable.Percent(*r.FloodDropped, 1))
	}
	const top = `"xdplimit top" shows what to ban or drop.`
	remedy, otherwise := `If the server has room, raise the limit that "xdplimit status" shows as overloaded.`, " If not, "+top
	if s.Held {
		remedy, otherwise = "The server is given all that it can serve. "+top, ""
	}
	switch {
	case unknown:
		r.New, r.FloodDropped, newWords = nil, new(c.All.Loss()), "cannot tell"
		floodWords = fmt.Sprintf(" Traffic: %s dropped.", printable.Percent(c.All.Loss(), 1))
		if c.Regular.Packets == 0 || c.Regular.Packets < c.New.Packets {
			r.Regular, regularWords = nil, "cannot tell"
		}
		r.Action = "The limiter has not learnt which traffic is your clients', so check that they get in. " + remedy + otherwise
	case regular < well:
		r.Action = "Even regular clients are refused. " + remedy
	case others < well:
		r.Action = "New clients that look like the flood are refused with it, so check that one gets in. " +
			remedy + ` "xdplimit allow" exempts a client that you know.`
	}
	if !unknown && others < tight {
		r.New, newWords = nil, "cannot tell them from the flood"
	}
	r.Summary = fmt.Sprintf("Regular clients: %s. New clients: %s.%s", regularWords, newWords, floodWords)
	return r
}

func served(share float64) string {
	if share >= 0.995 {
		return "all served"
	}
	return printable.Percent(share, 1) + " served"
}
