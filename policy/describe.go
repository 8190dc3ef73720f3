package policy

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// String describes the limit in words: "100/s per source, burst 200".
func (l Limit) String() string {
	words := l.Rate.String()
	if l.Per != PerHost {
		words += " per " + string(l.Per)
	}
	for _, s := range l.options() {
		switch {
		case s.value == "":
		case s.key == "algorithm":
			words += ", " + s.value
		case s.key == "fleet":
			words += ", across the fleet"
		default:
			words += ", " + s.key + " " + s.value
		}
	}
	return words
}

// String describes the ban in words.
func (b Ban) String() string {
	return fmt.Sprintf("for %s after %d drops within %s", FormatDuration(b.For), b.After, FormatDuration(b.Within))
}

// Conditions describes in words what the rule matches: "udp port 53".
func (r *Rule) Conditions() string {
	conditions := slices.DeleteFunc([]string{
		strings.Join(protocolNames(r.MatchedProtocols()), " and "),
		when(r.SYN, "syn"),
		when(len(r.From) > 0, "from "+r.From.String()),
		when(len(r.SourcePorts) > 0, "source port "+joinPorts(r.SourcePorts)),
		when(len(r.To) > 0, "to "+r.To.String()),
		when(len(r.Ports) > 0, "port "+joinPorts(r.Ports)),
	}, func(s string) bool { return s == "" })
	if len(conditions) == 0 {
		return "everything"
	}
	return strings.Join(conditions, " ")
}

// summary describes the whole rule on one line.
func (r *Rule) summary() string {
	var words []string
	if !r.MatchesEverything() {
		words = append(words, r.Conditions())
	}
	if r.Priority != Normal {
		words = append(words, string(r.Priority)+" priority")
	}
	if r.Mode != "" {
		words = append(words, string(r.Mode))
	}
	if r.Drop {
		words = append(words, "drop")
	}
	for _, l := range r.Limits {
		words = append(words, l.String())
	}
	if r.Ban != nil {
		words = append(words, "ban "+r.Ban.String())
	}
	return cmp.Or(strings.Join(words, "; "), "a rule with no conditions and no limits")
}
