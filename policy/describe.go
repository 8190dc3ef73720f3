package policy

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"go4.org/netipx"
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

// mostNamed is how many entries a description names.
const mostNamed = 5

// String describes the list briefly. It fetches only a short inline part.
func (l List) String() string {
	parts := make([]string, len(l))
	for i, part := range l {
		parts[i] = part.String()
	}
	return strings.Join(parts, ", ")
}

// String describes the part briefly.
func (p Part) String() string {
	count := countEntriesInWords(p.Addresses.Count)
	if p.File != "" {
		return count + " in " + p.File
	}
	if p.Addresses.Count <= mostNamed {
		if entries, err := (List{p}).Entries(); err == nil {
			return nameEntries(entries)
		}
	}
	return count
}

func countEntriesInWords(count int) string {
	if count == 1 {
		return "1 entry"
	}
	return fmt.Sprintf("%d entries", count)
}

func nameEntries(entries []netipx.IPRange) string {
	var names []string
	for _, entry := range entries[:min(len(entries), mostNamed)] {
		names = append(names, FormatRange(entry))
	}
	return strings.Join(names, ", ") + when(len(entries) > mostNamed, fmt.Sprintf(" and %d more", len(entries)-mostNamed))
}
