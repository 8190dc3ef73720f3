package page

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/internal/observe/traffic"
	"github.com/xdplimit/xdplimit/policy"
)

// statusPage prints a report for people. Empty fields are left out.
type statusPage struct {
	*StatusReport
	out    io.Writer
	colour Palette
}

// Status prints a report.
func Status(out io.Writer, r *StatusReport) {
	p := &statusPage{r, out, PaletteFor(out)}
	fmt.Fprintf(out, "%s\n\n", strings.Join(impactLines(&r.Clients, p.colour, unlimited), "\n"))
	for _, i := range p.Interfaces {
		fmt.Fprintf(p.out, "%s %s, %s\n", p.colour.Bold("interface:"), p.colour.Green(Safe(i.Name)), Safe(XDP(i)))
	}
	p.printTally(p.Tally)
	p.printPolicy()
	for i := range p.Policy.Rules {
		p.printRule(&p.Policy.Rules[i], p.Rules[i].Tally)
	}
	p.printRanks(&p.Pressure, p.Reasons["cookie"].Packets)
	p.printFlood(&p.Flood)
	p.printAdvice(p.Advice)
}

func (p *statusPage) printFlood(f *traffic.Flood) {
	for _, line := range floodLines(f, p.colour) {
		fmt.Fprintln(p.out, line)
	}
}

func (p *statusPage) printAdvice(all []string) {
	for _, advice := range all {
		fmt.Fprintf(p.out, "\n%s\n", p.colour.Yellow(wrap(Safe(advice), 80)))
	}
}

func (p *statusPage) heading(kind, name string) {
	fmt.Fprintf(p.out, "\n%s %s\n", p.colour.Bold(kind+":"), p.colour.Green(Safe(name)))
}

func (p *statusPage) field(name, value string) {
	if value != "" {
		fmt.Fprintf(p.out, "  %s %s\n", p.colour.Bold(name+":"), value)
	}
}

func (p *statusPage) printPolicy() {
	p.heading("policy", describeOrigin(p.Status))
	p.field("mode", p.describeMode(p.Mode))
	p.field("admin ports", describeAdminPorts(p.Status))
	p.printAutoCapacity()
	p.printLimits("capacity", "", p.Policy.Capacity)
	p.field("allow", Safe(p.Policy.Allow.String()))
	p.field("deny", Safe(p.Policy.Deny.String()))
	if p.Bans != (control.BanCounts{}) {
		p.field("bans", fmt.Sprintf("%s by hand, %s automatic", Count(p.Bans.ByHand), Count(p.Bans.Automatic)))
	}
}

func (p *statusPage) printRule(rule *policy.Rule, tally control.Tally) {
	p.heading("rule", rule.Name)
	p.field("matches", Safe(rule.Describe()))
	p.field("ends", describeUntil(rule.Until))
	switch {
	case rule.Priority.ShedBy(p.Shed) && !rule.Drop:
		p.field("priority", string(rule.Priority)+", "+p.colour.Red("shed"))
	case rule.Priority != policy.Normal:
		p.field("priority", string(rule.Priority))
	}
	p.field("mode", p.describeMode(rule.Mode))
	if rule.Drop {
		p.field("action", "drop")
	}
	if rule.Connections > 0 {
		p.field("limit", rule.DescribeConnections())
	}
	p.printLimits("limit", rule.Name, rule.Limits)
	if rule.Truncate {
		p.field("truncate", "a query that a shared bucket refuses is told to use TCP")
	}
	if rule.Ban != nil {
		p.field("ban", rule.Ban.String())
	}
	p.printTally(tally)
}

func (p *statusPage) describeMode(mode policy.Mode) string {
	if mode == policy.Observe {
		return p.colour.Yellow("observe, so drops are only counted")
	}
	return string(mode)
}

func (p *statusPage) printLimits(name, rule string, limits []policy.Limit) {
	for i, id := range policy.LimitIDs(rule, limits) {
		text := limits[i].String()
		if at := slices.IndexFunc(p.Shares, func(s control.LiveShare) bool { return s.Limit == id }); at >= 0 {
			text += fmt.Sprintf(", %.3g%% of it here", 100*p.Shares[at].Fraction)
		}
		if slices.Contains(p.Overloaded, id) {
			text += ", " + p.colour.Red("overloaded")
		}
		p.field(name, text)
	}
}

func (p *statusPage) printTally(t control.Tally) {
	packets := func(c control.Count) float64 { return float64(c.Packets) }
	passes, drops := describeReasons(t.Reasons, packets, false), describeReasons(t.Reasons, packets, true)
	if t.Reasons["within"].Packets == t.Passed.Packets-t.Observed.Packets {
		passes = "" // it would say nothing
	}
	p.field("passed", describeCount(t.Passed)+inBrackets(passes))
	switch {
	case t.Observed.Packets == 0:
		p.field("dropped", describeCount(t.Dropped)+inBrackets(drops))
	case t.Dropped.Packets == 0:
		p.field("would have dropped", describeCount(t.Observed)+inBrackets(drops))
	default: // a reason's count holds both
		p.field("dropped", describeCount(t.Dropped))
		p.field("would have dropped", describeCount(t.Observed))
		p.field("both, by reason", drops)
	}
}

func inBrackets(text string) string {
	if text == "" {
		return ""
	}
	return " (" + text + ")"
}

func describeCount(c control.Count) string {
	if c.Packets == 0 {
		return "nothing"
	}
	return Plural(c.Packets, "packet") + ", " + Bytes(c.Bytes)
}

// describeReasons lists the reasons for dropping or for passing, the largest first.
func describeReasons[T any](amounts map[control.Reason]T, packets func(T) float64, drops bool) string {
	of := func(r control.Reason) float64 { return packets(amounts[r]) }
	reasons := slices.DeleteFunc(slices.Sorted(maps.Keys(amounts)), func(r control.Reason) bool { return r.Drops() != drops })
	slices.SortStableFunc(reasons, func(a, b control.Reason) int { return cmp.Compare(of(b), of(a)) })
	return Join(reasons, func(r control.Reason) string { return string(r) + " " + Count(of(r)) })
}

// XDP says how an interface is attached.
func XDP(i control.Interface) string {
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
	text += ", applied " + Span(time.Since(s.Origin.Time)) + " ago"
	if s.Drifted {
		text += ", changed by hand since"
	}
	return text
}

func describeUntil(until time.Time) string {
	switch left := time.Until(until); {
	case until.IsZero():
		return ""
	case left <= 0:
		return Span(-left) + " ago, so it matches nothing"
	default:
		return "in " + Span(left)
	}
}

func describeAdminPorts(s *control.Status) string {
	if len(s.AdminPorts) == 0 {
		return "none"
	}
	ports := Join(s.AdminPorts, policy.PortRange.String)
	if s.Policy.FindsAdminPorts() {
		ports += " (auto)"
	}
	return ports
}
