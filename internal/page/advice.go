package page

import (
	"fmt"
	"slices"
	"time"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/internal/observe/impact"
	"github.com/xdplimit/xdplimit/loader/probe"
	"github.com/xdplimit/xdplimit/policy"
)

// advise says what in a status needs attention, and what to do, the most urgent last.
func advise(s *control.Status, staleFeeds []string) []string {
	advice := []string{}
	add := func(applies bool, format string, args ...any) {
		if applies {
			advice = append(advice, fmt.Sprintf(format, args...))
		}
	}
	add(s.Outdated, `An upgrade is available: run "xdplimit attach %s".`, probe.Word(s.Interfaces[0].Name))
	for _, i := range s.Interfaces {
		add(i.Gone, `%s was deleted or moved: when it is back, run "xdplimit attach %s".`, i.Name, probe.Word(i.Name))
	}
	advice = append(advice, adviseOnTraffic(&s.Counters, s.Policy, len(s.Overloaded) > 0)...)
	for _, feed := range staleFeeds {
		add(true, `The agent could not refresh %s, so it keeps its old entries: "xdplimit refresh" tries again, and says why.`, feed)
	}
	add(s.Queue.Leaks(), `%s that should have waited in the queue passed at once: "xdplimit doctor" says why.`,
		Plural(s.Queue.Skipped, "packet"))
	add(slices.ContainsFunc(s.Shares, func(share control.LiveShare) bool { return share.Lapsed }),
		"The fleet is giving this host no share, so its limits have fallen back. See that the agent runs with --redis, and read its log.")
	add(s.DiffersFrom != "" && s.ConfirmBy.IsZero(),
		`The live policy differs from the agent's file, %s, so a reboot or a reload can discard the difference. `+
			`To keep it, save the output of "xdplimit policy" in that file, and reload the agent.`,
		s.DiffersFrom)
	add(s.Shed != "", `Shedding has switched off %s: "xdplimit shed off" ends that.`, Shed(s.Policy, s.Shed))
	add(!s.UndoneAt.IsZero(), "The last change was not confirmed, and was rolled back %s ago.", Span(time.Since(s.UndoneAt)))
	add(!s.ConfirmBy.IsZero(), `The last change will be rolled back in %s, unless you run "xdplimit confirm".`,
		Span(time.Until(s.ConfirmBy)))
	return advice
}

// adviseOnTraffic is the part of the advice that holds for a replay too.
func adviseOnTraffic(c *control.Counters, p *policy.Policy, overloaded bool) []string {
	advice := []string{}
	if c.SharedBuckets > 0 {
		advice = append(advice, fmt.Sprintf(
			`A table has been full, so %s shared a slot in it with another source. The limits were still enforced. If those were real clients, raise "sources", as in "xdplimit set --sources 1M".`,
			Plural(c.SharedBuckets, "packet")))
	}
	if c.Newcomers >= impact.ThinFlood && len(p.Capacity) == 0 && !p.AutoCapacity && !overloaded {
		advice = append(advice, fmt.Sprintf(
			`About %s packets a second pass from sources that each send little. If that is more than this host can serve, it is spread too thin for per-source limits: `+
				`run "xdplimit set --capacity RATE" with what it can serve, or with auto if the agent runs, and known clients go first.`,
			Count(c.Newcomers)))
	}
	return advice
}
