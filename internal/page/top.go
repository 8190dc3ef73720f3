package page

import (
	"cmp"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"
	"time"

	"charm.land/lipgloss/v2"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/internal/base/printable"
	"github.com/xdplimit/xdplimit/internal/observe/traffic"
	"github.com/xdplimit/xdplimit/policy"
)

// unlimited is the width of a page that is not on a screen.
const unlimited = math.MaxInt16

// topPage lays out a snapshot.
type topPage struct {
	*traffic.Snapshot
	history []traffic.Verdicts // a second each
	colour  Palette
	bits    bool // rather than packets, in the graphs and the rules
}

// Top prints one snapshot.
func Top(out io.Writer, s *traffic.Snapshot) {
	p := topPage{Snapshot: s, colour: PaletteFor(out)}
	fmt.Fprintln(out, strings.Join(p.whole(), "\n"))
}

// whole leaves nothing out, and has no graph.
func (p *topPage) whole() []string {
	lines := slices.Concat(impactLines(&p.Clients, p.colour, unlimited), p.summary(), p.rankLine(), []string{""}, p.ruleTable(len(p.Rules), unlimited))
	for _, list := range talkerLists(&p.Talkers) {
		lines = slices.Concat(lines, []string{""}, p.talkerTable(list, traffic.MaxTalkers, allTalkerColumns))
	}
	return slices.Concat(lines, floodLines(&p.Flood, p.colour), []string{"", p.samplingNote()})
}

// screen fills a terminal. As that shrinks the graphs go first, and the sources last.
func (p *topPage) screen(width, height int, keys string) []string {
	lines, drops := p.summary(), p.dropsThatFit(height/3, width)
	if verdict := impactLines(&p.Clients, p.colour, width); height >= 9 {
		lines = append(verdict[:min(len(verdict), height/5)], lines...)
	}
	if height >= 12 {
		lines = append(lines, p.rankLine()...)
	}
	room := height - len(drops)
	if rows := min(room/12, 6); room >= 18 && width >= 2*graphMargin {
		lines = append(lines, p.graphs(rows, width)...)
	}
	const around = 3 // the rules' heading, and a blank line on each side
	if rows := (room - len(lines) - 1 - around) / 3; rows > 0 && len(p.Rules) > 0 {
		lines = slices.Concat(lines, []string{""}, p.ruleTable(rows, width), []string{""})
	}
	lines = slices.Concat(lines, p.talkerRows(max(room-len(lines)-1, 2), width), drops)
	if len(lines) < height {
		lines = append(lines, make([]string, height-len(lines))...)
		lines[height-1] = spread(p.samplingNote(), keys, width)
	}
	lines = lines[:height]
	for i := range lines {
		lines[i] = lipgloss.NewStyle().MaxWidth(width).Render(lines[i])
	}
	return lines
}

// dropsThatFit shows each command whole or not at all.
func (p *topPage) dropsThatFit(height, width int) []string {
	all := len(p.Drops) + len(p.Withheld)
	for n := all; n > 0; n-- {
		drops := min(n, len(p.Drops))
		lines := append(dropLines(p.Drops[:drops], p.colour, width), withheldLines(p.Withheld[:n-drops], width)...)
		if n < all {
			lines = append(lines, fmt.Sprintf(`# "xdplimit top --once" lists %d more.`, all-n))
		}
		cut := func(line string) bool { return !strings.Contains(line, "#") && len(line) > width }
		if len(lines) <= height && !slices.ContainsFunc(lines, cut) {
			return lines
		}
	}
	return nil
}

func (p *topPage) summary() []string {
	title := p.colour.Bold("xdplimit") + " on " + Join(p.Interfaces, func(i control.Interface) string {
		if i.Gone {
			return Safe(i.Name) + " (gone)"
		}
		return fmt.Sprintf("%s (%s)", Safe(i.Name), i.XDP)
	})
	if p.Mode == policy.Observe {
		title += "  " + p.colour.Yellow("observe mode")
	}
	if p.Shed != "" {
		title += "  " + p.colour.Red("shedding "+string(p.Shed))
	}
	if len(p.Overloaded) > 0 {
		title += "  " + p.colour.Red("overloaded: "+Join(p.Overloaded, func(id policy.LimitID) string { return cmp.Or(id.Rule, "capacity") }))
	}
	title += fmt.Sprintf("  %.0fs to %s", p.Seconds, p.Time.Format(time.TimeOnly))
	passed, dropped := verdictLine(p.colour.Green("passed  "), p.Passed)+p.reasons(false), verdictLine(p.colour.Red("dropped "), p.Dropped)
	switch observed := verdictLine(p.colour.Yellow("observed"), p.Observed); {
	case p.Observed.Packets == 0:
		return []string{title, passed, dropped + p.reasons(true)}
	case p.Dropped.Packets == 0:
		return []string{title, passed, observed + p.reasons(true)}
	default: // a reason's count holds both
		return []string{title, passed, strings.TrimSpace(dropped), observed + "both: " + p.reasons(true)}
	}
}

func verdictLine(name string, rate traffic.Rate) string {
	return fmt.Sprintf("%s %6s/s %12s   ", name, Count(rate.Packets), bitRate(rate.Bytes))
}

func (p *topPage) reasons(drops bool) string {
	return describeReasons(p.Reasons, func(r traffic.Rate) float64 { return r.Packets }, drops)
}

// amount is a rate in the unit on show.
func (p *topPage) amount(packets, bytes float64) float64 {
	if p.bits {
		return 8 * bytes
	}
	return packets
}

// graphs have a column for each second, the latest on the right.
func (p *topPage) graphs(rows, width int) []string {
	passed, refused := make([]float64, width-graphMargin), make([]float64, width-graphMargin)
	history := p.history[max(0, len(p.history)-len(passed)):]
	for i, v := range history {
		at := len(passed) - len(history) + i
		passed[at] = p.amount(v.Passed.Packets, v.Passed.Bytes)
		refused[at] = p.amount(v.Dropped.Packets+v.Observed.Packets, v.Dropped.Bytes+v.Observed.Bytes)
	}
	name, paint := "dropped", p.colour.Red
	if p.Observed.Packets > 0 && p.Dropped.Packets == 0 {
		name, paint = "observed", p.colour.Yellow
	}
	return slices.Concat(drawGraph("passed", passed, rows, 1, p.colour.Green), drawGraph(name, refused, rows, 1, paint))
}

// ruleTable keeps the policy's order unless some rules must be left out.
func (p *topPage) ruleTable(most, width int) []string {
	rules, title := p.Rules, "RULE"
	if len(rules) > most {
		title = fmt.Sprintf("RULE (%d/%d)", most, len(rules))
		rules = slices.SortedStableFunc(slices.Values(rules), func(a, b traffic.Rule) int {
			return cmp.Compare(b.Passed.Packets+b.Dropped.Packets, a.Passed.Packets+a.Dropped.Packets)
		})[:most]
	}
	unit := "/s"
	if p.bits {
		unit = " b/s"
	}
	rows := [][]string{{title, "PASS" + unit, "DROP" + unit, "SOURCES", "EACH: MEDIAN", "P99", "PEAK"}}
	for _, rule := range rules {
		dropped := Count(p.amount(rule.Dropped.Packets, rule.Dropped.Bytes))
		if rule.Observed.Packets > rule.Dropped.Packets {
			dropped = "(" + Count(p.amount(rule.Observed.Packets, rule.Observed.Bytes)) + ")"
		}
		name := shorten(rule.Name, max(width-60, 12))
		rows = append(rows, append([]string{name, Count(p.amount(rule.Passed.Packets, rule.Passed.Bytes)), dropped}, p.perSourceCells(rule.PerSource)...))
	}
	return p.colour.figures(rows)
}

// perSourceCells marks what a sample cannot vouch for.
func (p *topPage) perSourceCells(s *traffic.PerSource) []string {
	if s == nil {
		return []string{"-", "-", "-", "-"}
	}
	const enoughSamples = 16
	cell := func(packets, bytes uint64) string {
		text := Count(p.amount(float64(packets), float64(bytes)))
		switch {
		case s.PacketsOneIn == 1:
			return text
		case packets < enoughSamples*s.PacketsOneIn:
			return "≤" + text
		}
		return "~" + text
	}
	sources := Count(s.Sources)
	if s.PacketsOneIn > 1 {
		sources = "≥" + sources
	} else if s.SourcesOneIn > 1 {
		sources = "~" + sources
	}
	return []string{sources, cell(s.Packets.Median, s.Bytes.Median), cell(s.Packets.P99, s.Bytes.P99), cell(s.Packets.Peak, s.Bytes.Peak)}
}

type talkerList struct {
	title   string
	talkers []traffic.Talker
}

func talkerLists(t *traffic.Talkers) []talkerList {
	lists := []talkerList{{"SOURCE", t.Sources}, {"SUBNET", t.Subnets}, {"PORT", t.Ports}, {"DESTINATION", t.Destinations}, {"SOURCE PORT", t.SourcePorts}}
	if len(t.DNSTypes) > 0 {
		lists = append(lists, talkerList{"DOMAIN", t.Domains}, talkerList{"DNS TYPE", t.DNSTypes})
	}
	return lists
}

// A talker's columns come in the order of their use, so a narrow table has the first few.
const allTalkerColumns = 5

func (p *topPage) talkerTable(list talkerList, most, columns int) []string {
	unit := "PKT/s"
	if p.bits {
		unit = "BIT/s"
	}
	rows := [][]string{[]string{list.title, unit, "DROP", "BITS", "MARGIN"}[:columns]}
	for _, t := range list.talkers[:min(most, len(list.talkers))] {
		rows = append(rows, []string{
			t.Name, Count(p.amount(t.Packets, t.Bytes)), printable.Percent(t.Dropped, t.Packets), bitRate(t.Bytes), "±" + printable.Percent(t.Margin, t.Packets),
		}[:columns])
	}
	lines := p.colour.figures(rows)
	if len(list.talkers) == 0 && p.Sampling.Samples > 0 {
		lines = append(lines, "none stands out")
	}
	return lines
}

// talkerRows has the sources, subnets and ports and, if there is room, the destinations and source ports below them.
// Where there are DNS queries, their domains and types come before those.
func (p *topPage) talkerRows(height, width int) []string {
	lists := talkerLists(&p.Talkers)
	var below []string
	lower, lowerLayouts := slices.Concat(lists[5:], lists[3:5]), [][]int{{5, 5}, {4, 4}, {3, 3}, {2, 2}, {2, 0}}
	if len(lower) > 2 {
		lowerLayouts = [][]int{{5, 5, 5, 5}, {3, 3, 3, 3}, {3, 2, 2, 2}, {3, 2, 2, 0}, {3, 2, 0, 0}, {2, 0, 0, 0}}
	}
	if height >= 4 {
		below = p.talkerPanels(lower, lowerLayouts, max(height/2-2, 1), width)
	}
	if height >= 7 {
		below = slices.Insert(below, 0, "")
	}
	layouts := [][]int{{5, 5, 5}, {5, 4, 4}, {4, 4, 4}, {4, 3, 3}, {3, 3, 3}, {3, 2, 2}, {2, 2, 2}, {3, 0, 2}, {3, 0, 0}, {2, 0, 0}}
	return append(p.talkerPanels(lists[:3], layouts, height-len(below)-1, width), below...)
}

// talkerPanels puts lists side by side, in the first layout that fits. A layout is the columns of each.
func (p *topPage) talkerPanels(lists []talkerList, layouts [][]int, most, width int) []string {
	var joined string
	for _, layout := range layouts {
		var panels []string
		for i, list := range lists {
			if layout[i] > 0 {
				panels = append(panels, "   ", strings.Join(p.talkerTable(list, most, layout[i]), "\n"))
			}
		}
		if joined = lipgloss.JoinHorizontal(lipgloss.Top, panels[1:]...); lipgloss.Width(joined) <= width {
			break
		}
	}
	return strings.Split(joined, "\n")
}

func (p *topPage) samplingNote() string {
	switch s := p.Sampling; {
	case s.Lost > 0:
		return fmt.Sprintf("Saw 1 packet in %s, and lost %s of those.",
			Count(math.Round(10*s.OneIn)/10), printable.Percent(s.Lost, 1))
	case s.OneIn > 1:
		return fmt.Sprintf("Saw 1 packet in %s: light sources are missed.", Count(math.Ceil(s.OneIn)))
	}
	return "Saw every packet."
}

// shorten is for rules' names, which are ASCII.
func shorten(name string, width int) string {
	if len(name) <= width {
		return name
	}
	return name[:width-1] + "…"
}
