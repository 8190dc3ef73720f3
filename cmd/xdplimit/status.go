package main

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/policy"
)

func init() { register(groupObserve, newStatusCommand) }

func newStatusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show interfaces, limits and counters",
		Long: `Show the interfaces with their XDP mode, where the policy came from, its limits,
what each rule passed and dropped, and anything that needs attention.`,
		Args: takes(0, 0),
	}
	showStatus(cmd)
	return cmd
}

// statusReport is all that status prints.
type statusReport struct {
	*control.Status
	Limits []limitReport `json:"limits"`
	Bans   banCounts     `json:"bans"`
	Advice []string      `json:"advice"`
}

type limitReport struct {
	policy.LimitID
	Algorithm policy.Algorithm `json:"algorithm"`
	Rate      string           `json:"rate"`
	PerSecond float64          `json:"per_second"`
	Burst     uint64           `json:"burst,omitempty"`
}

type banCounts struct {
	ByHand    int `json:"by_hand"`
	Automatic int `json:"automatic"`
}

// showStatus makes a command print the status, as the bare command does too.
func showStatus(cmd *cobra.Command) {
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return withLimiter(cmd, func(l *control.Limiter) error {
			report, err := readStatus(l)
			if err != nil {
				return err
			}
			if *asJSON {
				return printJSON(cmd, report)
			}
			(&statusPage{report, cmd.OutOrStdout(), paletteFor(cmd.OutOrStdout())}).print()
			return nil
		})
	}
}

func readStatus(l *control.Limiter) (*statusReport, error) {
	status, err := l.Status()
	if err != nil {
		return nil, err
	}
	r := &statusReport{Status: status, Limits: []limitReport{}, Advice: advise(status)}
	r.addLimits("", status.Policy.Capacity)
	for _, rule := range status.Policy.Rules {
		r.addLimits(rule.Name, rule.Limits)
	}
	return r, l.EachBan(func(ban control.Ban) {
		if ban.Rule == "" {
			r.Bans.ByHand++
		} else {
			r.Bans.Automatic++
		}
	})
}

func (r *statusReport) addLimits(rule string, limits []policy.Limit) {
	for i, id := range policy.LimitIDs(rule, limits) {
		l := &limits[i]
		report := limitReport{LimitID: id, Algorithm: l.Algorithm, Rate: l.Rate.String(), PerSecond: l.Rate.PerSecond()}
		if l.Algorithm == policy.TokenBucket {
			report.Burst = l.EffectiveBurst()
		}
		r.Limits = append(r.Limits, report)
	}
}

// statusPage prints a report for people. Empty fields are left out.
type statusPage struct {
	*statusReport
	out    io.Writer
	colour palette
}

func (p *statusPage) print() {
	for _, i := range p.Interfaces {
		fmt.Fprintf(p.out, "%s %s, %s\n", p.colour.bold("interface:"), p.colour.green(safeText(i.Name)), safeText(describeXDP(i)))
	}
	p.printTally(p.Tally)
	p.printPolicy()
	for i := range p.Policy.Rules {
		p.printRule(&p.Policy.Rules[i], p.Rules[i].Tally)
	}
	for _, advice := range p.Advice {
		fmt.Fprintf(p.out, "\n%s\n", p.colour.yellow(wrap(safeText(advice), 80)))
	}
}

func (p *statusPage) heading(kind, name string) {
	fmt.Fprintf(p.out, "\n%s %s\n", p.colour.bold(kind+":"), p.colour.green(safeText(name)))
}

func (p *statusPage) field(name, value string) {
	if value != "" {
		fmt.Fprintf(p.out, "  %s %s\n", p.colour.bold(name+":"), value)
	}
}

func (p *statusPage) printPolicy() {
	p.heading("policy", describeOrigin(p.Status))
	p.field("mode", p.describeMode(p.Mode))
	p.printLimits("capacity", "", p.Policy.Capacity)
	p.field("allow", safeText(p.Policy.Allow.String()))
	p.field("deny", safeText(p.Policy.Deny.String()))
	if p.Bans != (banCounts{}) {
		p.field("bans", fmt.Sprintf("%s by hand, %s automatic", formatCount(p.Bans.ByHand), formatCount(p.Bans.Automatic)))
	}
}

func (p *statusPage) printRule(rule *policy.Rule, tally control.Tally) {
	p.heading("rule", rule.Name)
	p.field("matches", safeText(rule.Conditions()))
	switch {
	case rule.Priority.ShedBy(p.Shed) && !rule.Drop:
		p.field("priority", string(rule.Priority)+", "+p.colour.red("shed"))
	case rule.Priority != policy.Normal:
		p.field("priority", string(rule.Priority))
	}
	p.field("mode", p.describeMode(rule.Mode))
	if rule.Drop {
		p.field("action", "drop")
	}
	p.printLimits("limit", rule.Name, rule.Limits)
	if rule.Ban != nil {
		p.field("ban", rule.Ban.String())
	}
	p.printTally(tally)
}

func (p *statusPage) describeMode(mode policy.Mode) string {
	if mode == policy.Observe {
		return p.colour.yellow("observe, so drops are only counted")
	}
	return string(mode)
}

func (p *statusPage) printLimits(name, rule string, limits []policy.Limit) {
	for i, id := range policy.LimitIDs(rule, limits) {
		text := limits[i].String()
		if slices.Contains(p.Overloaded, id) {
			text += ", " + p.colour.red("overloaded")
		}
		p.field(name, text)
	}
}

func (p *statusPage) printTally(t control.Tally) {
	p.field("passed", describeCount(t.Passed)+describeReasons(t, false))
	reasons := describeReasons(t, true)
	switch {
	case t.Observed.Packets == 0:
		p.field("dropped", describeCount(t.Dropped)+reasons)
	case t.Dropped.Packets == 0:
		p.field("would have dropped", describeCount(t.Observed)+reasons)
	default: // a reason's count holds both
		p.field("dropped", describeCount(t.Dropped))
		p.field("would have dropped", describeCount(t.Observed))
		p.field("both, by reason", reasons[len(" ("):len(reasons)-len(")")])
	}
}

func describeCount(c control.Count) string {
	if c.Packets == 0 {
		return "nothing"
	}
	return plural(c.Packets, "packet") + ", " + formatBytes(c.Bytes)
}

// describeReasons lists the reasons for dropping or for passing, largest first.
func describeReasons(t control.Tally, drops bool) string {
	reasons := slices.DeleteFunc(slices.Sorted(maps.Keys(t.Reasons)), func(r control.Reason) bool { return r.Drops() != drops })
	if len(reasons) == 0 || len(reasons) == 1 && reasons[0] == "within" {
		return ""
	}
	slices.SortStableFunc(reasons, func(a, b control.Reason) int { return cmp.Compare(t.Reasons[b].Packets, t.Reasons[a].Packets) })
	return " (" + joinWords(reasons, func(r control.Reason) string { return string(r) + " " + formatCount(t.Reasons[r].Packets) }) + ")"
}

func describeXDP(i control.Interface) string {
	switch {
	case i.Gone:
		return "gone"
	case i.Reason != "":
		return fmt.Sprintf("%s XDP, which is slower: %s", i.XDP, i.Reason)
	}
	return string(i.XDP) + " XDP"
}

func describeOrigin(s *control.Status) string {
	text := s.Origin.Name
	switch s.Origin.Kind {
	case "":
		return "from flags"
	case control.FromFlags:
		text = "from flags"
	case control.FromFleet:
		text = "from fleet " + text
	}
	text += ", applied " + formatSpan(time.Since(s.Origin.Time)) + " ago"
	if s.Drifted {
		text += ", changed by hand since"
	}
	return text
}
