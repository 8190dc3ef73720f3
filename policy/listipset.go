package policy

import (
	"fmt"
	"slices"
	"sort"
	"strings"

	"go4.org/netipx"
)

// ipsets collects the output of "ipset save", by the name of the set.
type ipsets map[string]*ipset

type ipset struct {
	entries    []netipx.IPRange
	exceptions []netipx.IPRange // marked nomatch
}

func isIPSetLine(line string) bool {
	if '0' <= line[0] && line[0] <= '9' {
		return false
	}
	verb, _, _ := strings.Cut(line, " ")
	return strings.EqualFold(verb, "add") || strings.EqualFold(verb, "create") || strings.EqualFold(verb, "flush")
}

func (s *ipsets) line(line string) error {
	options, _, _ := strings.Cut(line, `"`) // a comment may hold any word
	words := strings.Fields(strings.ToLower(options))
	if words[0] != "add" {
		return nil
	}
	if len(words) < 3 {
		return fmt.Errorf("%s is cut short: write it like \"add NAME 192.0.2.0/24\"", quote(line))
	}
	entry, err := ParseRange(words[2])
	if err != nil {
		return err
	}
	if set := s.named(words[1]); slices.Contains(words[3:], "nomatch") {
		set.exceptions = append(set.exceptions, entry)
	} else {
		set.entries = append(set.entries, entry)
	}
	return nil
}

func (s *ipsets) named(name string) *ipset {
	if *s == nil {
		*s = ipsets{}
	}
	if (*s)[name] == nil {
		(*s)[name] = &ipset{}
	}
	return (*s)[name]
}

// appendTo appends what the sets match. As in the kernel the longest prefix
// decides, so an exception cuts only the entries around it.
func (s *ipsets) appendTo(out []netipx.IPRange) []netipx.IPRange {
	for _, set := range *s {
		exceptions := set.exceptions
		slices.SortFunc(exceptions, compareEntries)
		for _, entry := range set.entries {
			first := sort.Search(len(exceptions), func(i int) bool { return !exceptions[i].From().Less(entry.From()) })
			end := sort.Search(len(exceptions), func(i int) bool { return entry.To().Less(exceptions[i].From()) })
			inside := slices.DeleteFunc(slices.Clone(exceptions[first:end]), func(e netipx.IPRange) bool { return !holds(entry, e) })
			out = appendWithout(out, entry, mergeRanges(inside))
		}
	}
	return out
}
