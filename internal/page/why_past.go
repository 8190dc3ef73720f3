package page

import (
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/xdplimit/xdplimit/internal/base/printable"
	"github.com/xdplimit/xdplimit/internal/observe/why"
	"github.com/xdplimit/xdplimit/maps"
)

// WhyThen prints what the records say happened to a packet.
func WhyThen(out io.Writer, p *why.Past) {
	fmt.Fprintf(out, "%s %s, at %s\n", verdictWords(out, p.Verdict, p.Reason, p.Observed), describePacket(&p.Packet), moment(p.At))
	var sentences []string
	add := func(applies bool, format string, args ...any) {
		if applies {
			sentences = append(sentences, fmt.Sprintf(format, args...))
		}
	}
	add(p.Certain, "This is certain. %s", pastCause(p))
	add(!p.Certain, "This is only likely. %s", pastCause(p))
	add(p.Observed, "Observe mode only counted this drop, so the packet passed.")
	if f := p.Flood; f != nil {
		add(true, `There was a flood, and %s of all traffic passed: see "xdplimit incidents %s".`, printable.Percent(f.Passed, 1), f.Incident)
		add(f.Heavy, "The source was among the flood's heaviest.")
		if c := f.Clients; c != nil {
			add(true, "%s", c.Facts())
			add(c.New == nil && f.LookAlikes < 1, "A new client that looked like the flood got about %s of its packets through.", printable.Percent(f.LookAlikes, 1))
		}
	}
	add(p.Flood == nil && !p.Certain && !p.Reason.Drops(), "No flood is on record then. Only a running agent records them, "+
		"and a few drops of one source that is over its own limit leave no record.")
	add(len(p.Elsewhere) > 0, "These rules refused other traffic of the source: %s. Give --port to ask about that.", strings.Join(p.Elsewhere, ", "))
	for _, gap := range p.Gaps {
		add(true, "The records have a gap: %s.", gap)
	}
	printSentences(out, sentences)
}

func moment(t time.Time) string { return t.Local().Format(time.DateTime + " MST") }

func pastCause(p *why.Past) string {
	asNow := &why.Answer{Entry: p.Entry, File: p.File}
	match := "No rule matched"
	if rule := p.Policy.Rule(p.Rule); rule != nil {
		match = fmt.Sprintf("Rule %s matched (%s)", rule.Name, rule.Describe())
	}
	switch {
	case p.Reason == why.Detached:
		return "No limiter was attached."
	case p.Reason == why.Unrecorded || p.Flood != nil && len(p.Limits) == 0 && !p.Policy.AutoCapacity:
		return "The history does not go back that far, so the policy and the bans of that time are unknown."
	case p.Reason == maps.Allow || p.Reason == maps.Deny:
		return fmt.Sprintf("The %s list held %s.", p.Reason, describeEntry(asNow))
	case p.Reason == maps.Banned:
		return pastBan(p)
	case p.Reason == maps.Action:
		return match + ", and dropped all that it matched."
	case p.Reason == maps.Shed:
		return match + ", and traffic of that priority was shed."
	}
	limits := describeLimits(p.Limits, "; ")
	if p.Policy.AutoCapacity {
		limits = strings.TrimPrefix(limits+"; the automatic capacity", "; ")
	}
	if limits == "" {
		return match + ", and no list, ban or limit applied."
	}
	return match + ", and no list or ban applied. These limits did: " + limits + "."
}

func pastBan(p *why.Past) string {
	text := printable.Source(p.Ban.Source) + " was banned with no end"
	if !p.Ban.Until.IsZero() {
		text = printable.Source(p.Ban.Source) + " was banned until " + moment(p.Ban.Until)
	}
	if p.Ban.Tag != "" {
		text += ", with the tag " + p.Ban.Tag
	}
	if made := p.Ban.Made; made != nil {
		text += ". That was done at " + moment(made.Time) + " by " + describeWho(made)
	}
	return text + "."
}
