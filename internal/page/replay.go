package page

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/internal/observe/replay"
	"github.com/xdplimit/xdplimit/internal/observe/traffic"
	"github.com/xdplimit/xdplimit/maps"
)

// ReplayReport is all that replay prints.
type ReplayReport struct {
	*replay.Report
	Advice []string `json:"advice"`
}

// Advised adds the advice that status would have given at the capture's busiest.
func Advised(r *replay.Report) ReplayReport {
	return ReplayReport{r, adviseOnTraffic(&r.Counters, r.Policy, r.Reasons[maps.Rule].Packets > 0)}
}

// replayPage prints a replay's report for people, in the manner of status.
type replayPage struct {
	statusPage
	report *replay.Report
}

// Replay prints a report.
func Replay(out io.Writer, r ReplayReport) {
	p := &replayPage{statusPage{out: out, colour: PaletteFor(out)}, r.Report}
	fmt.Fprintln(out, p.colour.Bold("capture:"), describeCapture(&r.Capture))
	if r.Capture.LeftOut > 0 {
		p.field("left out", Plural(r.Capture.LeftOut, "packet")+" from --local")
	}
	if r.Capture.Packets == 0 {
		return
	}
	p.printTally(r.Tally)
	if r.AutomaticBans > 0 {
		p.field("bans", Count(r.AutomaticBans))
	}
	p.printTimeline()
	for _, rule := range r.Rules {
		p.heading("rule", rule.Name)
		p.printFigures(rule)
	}
	if r.Unmatched != nil {
		p.heading("rule", traffic.NoRule)
		p.printFigures(replay.Rule{RuleTally: control.RuleTally{Tally: traffic.Unmatched(&r.Counters)}, PerSource: r.Unmatched})
	}
	p.printRanks(&r.Pressure, r.Reasons[maps.Cookie].Packets)
	p.printTalkers()
	p.printFlood(&r.Flood)
	p.printAdvice(r.Advice)
}

func (p *replayPage) printTalkers() {
	var fields [][2]string
	for _, list := range talkerLists(&p.report.Talkers) {
		notable := slices.DeleteFunc(slices.Clone(list.talkers), func(t traffic.Talker) bool { return t.Packets < list.talkers[0].Packets/200 })
		if len(notable) > 0 {
			fields = append(fields, [2]string{strings.ToLower(list.title), Join(notable, func(t traffic.Talker) string {
				return t.Name + " " + Count(t.Packets) + "/s"
			})})
		}
	}
	if len(fields) > 0 {
		fmt.Fprintf(p.out, "\n%s\n", p.colour.Bold("heaviest, on average:"))
	}
	for _, field := range fields {
		p.field(field[0], field[1])
	}
}

func describeCapture(c *replay.Capture) string {
	if c.Packets == 0 {
		return "no packets"
	}
	return fmt.Sprintf("%s over %s, from %s",
		Plural(c.Packets, "packet"), delay(c.Last.Sub(c.First)), c.First.Local().Format(time.DateTime+" MST"))
}

func (p *replayPage) printTimeline() {
	const rows, columns = 4, 64
	t := p.report.Timeline
	barWidth := min(columns/len(t.Passed), 8)
	draw := func(name string, counts []uint64, paint func(string) string) {
		values := make([]float64, len(counts))
		for i, count := range counts {
			values[i] = float64(count)
		}
		fmt.Fprintln(p.out, strings.Join(drawGraph(name, values, rows, barWidth, paint), "\n"))
	}
	fmt.Fprintf(p.out, "\n%s\n", p.colour.Bold("packets in each "+delay(t.Step)+":"))
	draw("passed", t.Passed, p.colour.Green)
	if p.report.Dropped.Packets > 0 {
		draw("dropped", t.Dropped, p.colour.Red)
	}
	if p.report.Observed.Packets > 0 {
		draw("observed", t.Observed, p.colour.Yellow)
	}
	fmt.Fprintf(p.out, "%*s%s\n", graphMargin, "",
		spread("0s", delay(t.Step*time.Duration(len(t.Passed))), barWidth*len(t.Passed)))
}

func (p *replayPage) printFigures(rule replay.Rule) {
	if rule.PerSource == nil {
		p.field("matched", "nothing")
		return
	}
	p.printTally(rule.Tally)
	if q := rule.Queued; q != nil {
		p.field("queued", Plural(q.Packets,
			"packet")+"; "+describeSpread(q.Delay, func(ns uint64) string { return delay(time.Duration(ns)) }))
	}
	s := rule.PerSource
	sources := Count(s.Sources)
	if s.SourcesOneIn > 1 {
		sources = "about " + sources
	}
	p.field("sources", sources+"; the fastest is "+s.PeakSource)
	p.field("packets per source", describeSpread(s.Packets, func(n uint64) string { return Count(n) + "/s" }))
	p.field("bits per source", describeSpread(s.Bytes, func(n uint64) string { return bitRate(float64(n)) }))
}

func describeSpread(s traffic.Spread, format func(uint64) string) string {
	return fmt.Sprintf("median %s, p99 %s, peak %s", format(s.Median), format(s.P99), format(s.Peak))
}

// Oddities says what about a capture makes the figures less true than they look.
func Oddities(r *replay.Report) (notes []string) {
	say := func(format string, args ...any) { notes = append(notes, fmt.Sprintf(format, args...)) }
	if c := r.Capture; c.OutOfOrder > 0 {
		say(`The time of %s steps back, by up to %s; each arrived with the latest before it. "reordercap" sorts a capture.`,
			Plural(c.OutOfOrder, "packet"), delay(c.StepBack))
	}
	if lost := r.Capture.LostPorts; lost > 0 {
		say(`The capture cut off the ports of %s, so rules on ports cannot match them. "tcpdump -s 128" keeps enough.`,
			Plural(lost, "packet"))
	}
	if r.Policy.AutoCapacity {
		say(`Automatic capacity holds nothing here, since a capture does not show what the host could serve. Try a fixed capacity.`)
	}
	return notes
}
