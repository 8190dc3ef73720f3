package lists

import (
	"fmt"
	"slices"
	"sort"
	"strings"

	"go4.org/netipx"

	"github.com/xdplimit/xdplimit/policy/internal/text"
)

// ipsets collects the output of "ipset save", by the name of the set.
type ipsets struct {
	byName map[string]*ipset
	count  int // of all that is kept
}

type ipset struct {
	mask       string // that the set applies to each address
	entries    []netipx.IPRange
	exceptions []netipx.IPRange // marked nomatch
}

func isIPSetLine(line string) bool {
	return startsWithWord(line, "add", "create", "flush") && !startsNftables(line)
}

func (r *reader) ipsetLine(line string) error {
	options, _, _ := strings.Cut(line, `"`) // a comment may hold any word
	words := strings.Fields(strings.ToLower(options))
	if len(words) < 2 || words[0] == "add" && len(words) < 3 {
		return fmt.Errorf("%s is cut short: write it like \"add NAME 192.0.2.0/24\"", text.Quote(line))
	}
	set := r.ipsets.named(words[1])
	switch words[0] {
	case "flush":
		set.entries, set.exceptions = nil, nil
	case "create":
		if i := slices.IndexFunc(words[2:], func(w string) bool { return w == "netmask" || w == "bitmask" }); i >= 0 && i+3 < len(words) {
			set.mask = words[i+3]
		}
	default:
		if r.inSet(strings.Fields(options)[1]) {
			r.ipsets.count++
			return set.add(words[2], slices.Contains(words[3:], "nomatch"))
		}
	}
	return nil
}

func (s *ipsets) named(name string) *ipset {
	if s.byName == nil {
		s.byName = map[string]*ipset{}
	}
	if s.byName[name] == nil {
		s.byName[name] = &ipset{}
		s.count++
	}
	return s.byName[name]
}

func (s *ipset) add(written string, nomatch bool) error {
	entry, err := ParseRange(written)
	if err == nil && s.mask != "" {
		first, _ := parseRange(entry.From().String() + "/" + s.mask)
		entry, err = ParseRange(entry.To().String() + "/" + s.mask)
		entry = netipx.IPRangeFrom(first.From(), entry.To())
	}
	if nomatch {
		s.exceptions = append(s.exceptions, entry)
	} else {
		s.entries = append(s.entries, entry)
	}
	return err
}

// addTo adds what the sets match. As in the kernel the longest prefix decides,
// so an exception cuts only the entries around it.
func (s *ipsets) addTo(out *builder) {
	for _, set := range s.byName {
		exceptions := set.exceptions
		slices.SortFunc(exceptions, Compare)
		slices.SortFunc(set.entries, Compare)
		for _, entry := range slices.Compact(set.entries) {
			first := sort.Search(len(exceptions), func(i int) bool { return !exceptions[i].From().Less(entry.From()) })
			end := sort.Search(len(exceptions), func(i int) bool { return entry.To().Less(exceptions[i].From()) })
			inside := slices.DeleteFunc(slices.Clone(exceptions[first:end]), func(e netipx.IPRange) bool { return !Holds(entry, e) })
			Merge(inside).Cut(entry, out.add)
		}
	}
}
