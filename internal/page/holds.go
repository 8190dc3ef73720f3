package page

import (
	"fmt"
	"slices"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/internal/base/printable"
	"github.com/xdplimit/xdplimit/internal/capacity"
	"github.com/xdplimit/xdplimit/maps"
)

// Evidence says why a hold has its rate.
func Evidence(h capacity.Hold) string {
	if h.Requests {
		return h.Sign
	}
	return fmt.Sprintf("it serves about %s/s, and %s was lost when %s", Count(h.Serves), printable.Percent(h.Lost, 1), h.Sign)
}

func describeHold(h *control.Hold) string {
	return fmt.Sprintf("the automatic capacity, which holds %s to %s packets/s", capacity.HoldOf(*h).Name(), Count(h.Rate))
}

// printAutoCapacity says what "capacity: auto" is doing.
func (p *statusPage) printAutoCapacity() {
	standby := slices.IndexFunc(p.Holds, func(h maps.LiveHold) bool { return h.Standby && h.Overloaded })
	switch r := p.AutoCapacity; {
	case !p.Policy.AutoCapacity:
	case standby >= 0:
		p.field("capacity", "auto, "+p.colour.Red("holding the host")+" to "+Count(p.Holds[standby].Rate)+" packets/s\n    the agent has not run for a moment, so its standby hold has taken effect")
	case r == nil:
		p.field("capacity", "auto, "+p.colour.Red("but no agent is running")+`: it does nothing until you start "xdplimit agent"`)
	case r.Problem != "":
		p.field("capacity", "auto, "+p.colour.Red("but the agent cannot watch the host")+": "+OneLine(r.Problem))
	case len(r.Holds)+len(r.Concerns) == 0:
		p.field("capacity", "auto, limiting nothing while the host copes")
	default:
		for _, h := range r.Holds {
			p.field("capacity", "auto, "+p.colour.Red("holding "+h.Name())+" to "+Count(h.Rate)+" packets/s\n    "+Safe(Evidence(h)))
		}
		const most = 5
		for _, c := range r.Concerns[:min(len(r.Concerns), most)] {
			p.field("capacity", "auto, "+p.colour.Red("but "+OneLine(c.Describe())))
		}
		if more := len(r.Concerns) - most; more > 0 {
			p.field("capacity", "and "+Plural(more, "more port")+", which --json lists")
		}
	}
}
