package agent

import (
	"cmp"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/policy"
)

// journal logs how the limiter changes from one look to the next. What traffic
// causes is logged as episodes, so no flood can make it write more than a few
// lines a minute.
type journal struct {
	log     *slog.Logger
	last    *control.Status
	victim  string // what gets the most traffic now, if known
	problem string // why there was no status at the last look

	dropping, overload, fullTable, banning episode
}

// record takes a status or the reason for having none, and reports whether the policy changed.
func (j *journal) record(now time.Time, status *control.Status, err error) (changed bool) {
	if err != nil {
		j.recordProblem(err)
		return false
	}
	last := j.last
	if isNewLimiter(last, status) {
		last = &control.Status{Counters: status.Counters} // a limiter that is new to the agent
	}
	j.last, j.problem = status, ""
	j.recordInterfaces(last.Interfaces, status.Interfaces)
	j.recordSettings(last, status)
	j.recordTraffic(now, last, status)
	return status.Hash != last.Hash
}

func (j *journal) recordProblem(err error) {
	switch {
	case err.Error() == j.problem:
	case isDetached(err):
		j.log.Warn(`nothing is attached; waiting for "xdplimit attach" or a reload`)
	default:
		j.log.Error("cannot read the limiter", "error", err)
	}
	*j = journal{log: j.log, problem: err.Error()}
}

func (j *journal) recordInterfaces(before, after []control.Interface) {
	for _, i := range after {
		switch {
		case slices.Contains(before, i):
		case i.Gone:
			j.log.Warn("interface is gone", "interface", i.Name)
		case i.Reason != "":
			j.log.Warn("filtering", "interface", i.Name, "xdp", i.XDP, "why", i.Reason)
		default:
			j.log.Info("filtering", "interface", i.Name, "xdp", i.XDP)
		}
	}
	for _, i := range before {
		if !slices.ContainsFunc(after, func(now control.Interface) bool { return now.Name == i.Name || now.Index == i.Index }) {
			j.log.Info("detached", "interface", i.Name)
		}
	}
}

func (j *journal) recordSettings(last, status *control.Status) {
	if !status.UndoneAt.IsZero() && !last.ConfirmBy.IsZero() {
		j.log.Warn("a change was not confirmed in time, and is rolled back")
	}
	if status.Hash != last.Hash {
		origin := strings.TrimSpace(cmp.Or(status.Origin.Kind, control.FromFlags) + " " + status.Origin.Name)
		j.log.Info("policy in force", "hash", status.Hash, "mode", status.Mode, "origin", origin, "drifted", status.Drifted)
	}
	if status.Shed != last.Shed && status.Shed != "" {
		j.log.Warn("shedding", "priority", status.Shed)
	} else if status.Shed != last.Shed {
		j.log.Info("shedding is off")
	}
}

func (j *journal) recordTraffic(now time.Time, last, status *control.Status) {
	victim := cmp.Or(j.victim, "unknown")
	dropped := status.Dropped.Packets - last.Dropped.Packets
	refused := dropped + status.Observed.Packets - last.Observed.Packets
	if r := j.overload.step(now, len(status.Overloaded) > 0, refused); r != nil {
		j.report(r, "overload", "refused_packets", "victim", victim, "limits", limitNames(status.Overloaded))
	}
	if r := j.dropping.step(now, dropped >= heavyDrops, dropped); r != nil {
		j.report(r, "heavy dropping", "dropped_packets", "victim", victim, "see", "xdplimit top")
	}
	shared := status.SharedBuckets - last.SharedBuckets
	if r := j.fullTable.step(now, shared > 0, shared); r != nil {
		j.report(r, "table pressure", "sharing_packets", "victim", victim, "remedy", "set a capacity, or raise sources")
	}
	bans := status.AutomaticBans - last.AutomaticBans
	if r := j.banning.step(now, bans > 0, bans); r != nil {
		j.report(r, "automatic banning", "banned_sources", "see", "xdplimit bans")
	}
}

// heavyDrops in one period are worth a line in the log. A few are a limiter's daily work.
const heavyDrops = 1000

func (j *journal) report(r *report, what, counted string, whileItLasts ...any) {
	attributes := []any{counted, r.total}
	if r.phase != began {
		attributes = append(attributes, "lasted", r.lasted.Round(time.Second))
	}
	if r.phase == ended {
		j.log.Info(what+" "+string(r.phase), attributes...)
	} else {
		j.log.Warn(what+" "+string(r.phase), append(attributes, whileItLasts...)...)
	}
}

func limitNames(ids []policy.LimitID) string {
	const most = 8
	var names []string
	for _, id := range ids[:min(len(ids), most)] {
		names = append(names, strings.TrimSpace(string(id.Per)+" "+id.Rule))
	}
	return strings.Join(slices.Compact(names), ", ")
}
