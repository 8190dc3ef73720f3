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
	"github.com/xdplimit/xdplimit/internal/base/printable"
	"github.com/xdplimit/xdplimit/internal/observe/impact"
	"github.com/xdplimit/xdplimit/internal/observe/incident"
	"github.com/xdplimit/xdplimit/policy"
)

// Incidents prints a line for each incident.
func Incidents(out io.Writer, incidents []*incident.Incident) {
	rows := [][]string{{"ID", "BEGAN", "LASTED", "PEAK", "DROPPED", "HIT"}}
	for _, i := range incidents {
		lasted := Span(i.Length())
		if i.State != incident.Ended {
			lasted += ", " + Safe(string(i.State))
		}
		rows = append(rows, []string{
			i.ID, i.Start.Local().Format("Mon 15:04"), lasted, Count(i.Peak.Packets) + "/s",
			printable.Percent(float64(i.Dropped), float64(max(i.Passed+i.Dropped, 1))), Victim(i),
		})
	}
	table(out, "", rows)
}

// Victim names what an incident hit most.
func Victim(i *incident.Incident) string {
	if victim, known := i.Victim(); known {
		return victim.String()
	}
	return "the host"
}

// Peak gives an incident's peak in packets and in bits.
func Peak(i *incident.Incident) string {
	return Count(i.Peak.Packets) + " packets/s, " + bitRate(i.Peak.Bytes)
}

// Outcome says how much of an incident's traffic was dropped.
func Outcome(i *incident.Incident) string {
	all := float64(i.Passed + i.Dropped)
	var parts []string
	if i.Dropped > 0 {
		parts = append(parts, printable.Percent(float64(i.Dropped), all)+" dropped")
	}
	if i.Observed > 0 {
		parts = append(parts, printable.Percent(float64(i.Observed), all)+" passed only by observe mode")
	}
	return Plural(all, "packet") + ", " + cmp.Or(strings.Join(parts, ", "), "none dropped")
}

// Told returns an incident as JSON tells it, with only the sources that stand out. Under a forged
// flood the heaviest of the rest are the real clients, whom a script must not take for culprits.
func Told(i *incident.Incident) *incident.Incident {
	told, least := *i, float64(i.Offered())/100
	told.Sources = slices.DeleteFunc(append([]incident.Source{}, i.Sources...), func(s incident.Source) bool { return float64(s.Packets) < least })
	return &told
}

// Sources names the sources that stand out in an incident, if any do.
func Sources(i *incident.Incident, most int) string {
	offered, heavy := float64(i.Offered()), Told(i).Sources
	heavy = heavy[:min(len(heavy), most)]
	rest := offered
	names := Join(heavy, func(s incident.Source) string {
		rest -= float64(s.Packets)
		return fmt.Sprintf("%s (%s)", printable.Source(s.Source), printable.Percent(float64(s.Packets), offered))
	})
	switch {
	case offered == 0:
		return "unknown"
	case len(heavy) == 0:
		return "many or forged, none with 1%"
	case rest > offered/10:
		return fmt.Sprintf("%s, and %s from others", names, printable.Percent(rest, offered))
	}
	return names
}

// Incident tells one incident.
func Incident(out io.Writer, i *incident.Incident) {
	const most = 8
	colour := PaletteFor(out)
	field := func(name, value string) {
		if value != "" {
			text := strings.ReplaceAll(wrap(Safe(value), 76-len(name)), "\n", "\n"+strings.Repeat(" ", len(name)+4))
			fmt.Fprintf(out, "  %s %s\n", colour.Bold(name+":"), text)
		}
	}
	if i.Clients != nil {
		fmt.Fprintf(out, "%s\n\n", strings.Join(impactLines(i.Clients, colour, unlimited), "\n"))
	}
	fmt.Fprintf(out, "%s %s\n", colour.Bold("incident:"), colour.Green(i.ID))
	field("began", i.Start.Local().Format("Mon 2 Jan 2006 15:04:05 MST"))
	field("because", i.Evidence)
	field("lasted", describeLength(i))
	field("hit", describeVictims(i, most))
	field("domains", describeAsked(i, i.Domains, most))
	field("DNS types", describeAsked(i, i.DNSTypes, most))
	field("peak", Peak(i)+", at "+i.Peak.Time.Local().Format(time.TimeOnly))
	field("traffic", Outcome(i)+inBrackets(describeRefusals(i.Reasons)))
	field("sources", Sources(i, most))
	for _, rule := range i.Rules[:min(len(i.Rules), most)] {
		field("rule", rule.Name+": "+Outcome(&incident.Incident{Verdicts: rule.Verdicts}))
	}
	for _, signature := range i.Signatures[:min(len(i.Signatures), most)] {
		field("signature", signature.Text)
	}
	for _, hold := range i.Holds {
		field("held", hold.Name+" to "+Count(hold.Packets)+" packets/s"+inBrackets(hold.Evidence))
	}
	field("worst", describeWorst(i.Timeline))
	if i.Bans.Count > 0 {
		field("banned", Banned(i.Bans, most))
	}
	if i.Capture != "" {
		fmt.Fprintf(out, "  %s %s\n", colour.Bold("capture:"), Safe(i.Capture))
	}
	fmt.Fprintf(out, "\n%s\n", strings.Join(drawIncident(i.Timeline, colour), "\n"))
}

// describeWorst tells of the few seconds in which clients fared worst, if they were hurt then.
func describeWorst(t incident.Timeline) string {
	const seconds = 5
	t = t.Coarser((seconds + t.Step - 1) / t.Step)
	loss := func(c impact.Counts) float64 { return max(c.Regular.Loss(), c.New.Loss(), c.Unknown.Loss()) }
	if len(t.Clients) == 0 {
		return ""
	}
	worst := slices.MaxFunc(t.Clients, func(a, b impact.Counts) int { return cmp.Compare(loss(a), loss(b)) })
	report, at := worst.Report(impact.Setting{}), t.Start.Add(time.Duration(slices.Index(t.Clients, worst)*t.Step)*time.Second)
	if !report.Hurt {
		return ""
	}
	return "from " + at.Local().Format(time.TimeOnly) + ". " + report.Summary
}

func describeLength(i *incident.Incident) string {
	text := Span(i.Length())
	if i.Pulses > 1 {
		text += ", in " + Plural(i.Pulses, "pulse")
	}
	switch i.State {
	case incident.Ongoing:
		return text + " so far"
	case incident.Interrupted:
		return text + ", until the agent stopped watching"
	}
	return text + ", until " + i.End.Local().Format(time.TimeOnly)
}

func describeVictims(i *incident.Incident, most int) string {
	offered := float64(i.Offered())
	victims := slices.DeleteFunc(slices.Clone(i.Victims), func(v incident.Victim) bool { return float64(v.Packets) <= offered/100 })
	return Join(victims[:min(len(victims), most)], func(v incident.Victim) string {
		name := v.String()
		if v.Port == 0 && (v.Protocol == policy.TCP || v.Protocol == policy.UDP) {
			name += ", on many ports or in fragments"
		}
		return fmt.Sprintf("%s (%s)", name, printable.Percent(float64(v.Packets), offered))
	})
}

func describeAsked(i *incident.Incident, asked []incident.Asked, most int) string {
	offered := float64(i.Offered())
	asked = slices.DeleteFunc(slices.Clone(asked), func(a incident.Asked) bool { return float64(a.Packets) <= offered/100 })
	return Join(asked[:min(len(asked), most)], func(a incident.Asked) string {
		return fmt.Sprintf("%s (%s)", a.Name, printable.Percent(float64(a.Packets), offered))
	})
}

func describeRefusals(reasons map[control.Reason]uint64) string {
	largestFirst := func(a, b control.Reason) int { return cmp.Or(cmp.Compare(reasons[b], reasons[a]), cmp.Compare(a, b)) }
	return Join(slices.SortedFunc(maps.Keys(reasons), largestFirst), func(r control.Reason) string { return string(r) + " " + Count(reasons[r]) })
}

// Banned counts bans, and names the first few.
func Banned(bans incident.Bans, most int) string {
	named := bans.Sources[:min(len(bans.Sources), most)]
	text := Join(named, func(b control.Ban) string { return printable.Source(b.Source) + " by rule " + b.Rule })
	if len(named) > 0 && uint64(len(named)) < bans.Count {
		text += ", and more"
	}
	return Plural(bans.Count, "source") + inBrackets(text)
}

func drawIncident(t incident.Timeline, colour Palette) (lines []string) {
	const columns, rows = 64, 4
	t = t.Coarser((len(t.Points) + columns - 1) / columns)
	barWidth := min(columns/len(t.Points), 4)
	draw := func(name string, paint func(string) string, of func(incident.Verdicts) uint64) {
		rates := make([]float64, len(t.Points))
		for i, point := range t.Points {
			rates[i] = float64(of(point)) / float64(min(t.Step, t.Seconds-i*t.Step))
		}
		if slices.Max(rates) > 0 {
			lines = append(lines, drawGraph(name, rates, rows, barWidth, paint)...)
		}
	}
	draw("dropped", colour.Red, func(v incident.Verdicts) uint64 { return v.Dropped })
	draw("observed", colour.Yellow, func(v incident.Verdicts) uint64 { return v.Observed })
	draw("passed", colour.Green, func(v incident.Verdicts) uint64 { return v.Passed })
	from, to := t.Start.Local(), t.Start.Local().Add(time.Duration(t.Seconds)*time.Second)
	return append(lines, spread("packets/s", "", graphMargin)+spread(from.Format(time.TimeOnly), to.Format(time.TimeOnly), barWidth*len(t.Points)))
}
