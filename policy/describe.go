package policy

import (
	"cmp"
	"fmt"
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

// DescribeConnections describes the rule's limit on connections in words.
func (r *Rule) DescribeConnections() string {
	if r.Connections == 1 {
		return "1 open connection per source"
	}
	return fmt.Sprintf("%d open connections per source", r.Connections)
}

// summary describes the whole rule on one line.
func (r *Rule) summary() string {
	var words []string
	if !r.MatchesEverything() {
		words = append(words, r.Describe())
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
	if r.Connections > 0 {
		words = append(words, r.DescribeConnections())
	}
	for _, l := range r.Limits {
		words = append(words, l.String())
	}
	if r.Truncate {
		words = append(words, "truncate")
	}
	if r.Ban != nil {
		words = append(words, "ban "+r.Ban.String())
	}
	if !r.Until.IsZero() {
		words = append(words, "until "+formatUntil(r.Until))
	}
	return cmp.Or(strings.Join(words, "; "), "a rule with no conditions and no limits")
}
