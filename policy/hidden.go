package policy

import (
	"fmt"
	"slices"
	"sort"
	"strconv"
	"time"

	"go4.org/netipx"
)

// listCover reports whether the condition outer matches every address that
// inner does. It may miss a cover, but never claims a false one.
type listCover func(outer, inner List) bool

// checkHidden refuses a rule that can never match because an earlier one
// takes all of its traffic.
func (p *Policy) checkHidden(covers listCover) error {
	now := time.Now()
	matchers := make([]*Matcher, len(p.Rules))
	for i := range p.Rules {
		later := &p.Rules[i]
		matchers[i] = later.Matcher()
		for j := range p.Rules[:i] {
			if earlier := &p.Rules[j]; earlier.mayHide(later, now) && matchers[j].Covers(matchers[i]) &&
				covers(earlier.From, later.From) && covers(earlier.To, later.To) {
				return under("rules", under(strconv.Itoa(i), &hiddenError{later.Name, earlier.Name}))
			}
		}
	}
	return nil
}

// mayHide is false where it would do no lasting harm: one of the two rules
// ends, or both drop alike.
func (r *Rule) mayHide(later *Rule, now time.Time) bool {
	dropAlike := r.Drop && later.Drop && (r.Mode == later.Mode || r.Mode == Enforce)
	return r.Until.IsZero() && !later.HasEnded(now) && !dropAlike
}

type hiddenError struct{ hidden, by string }

func (e *hiddenError) Error() string {
	return fmt.Sprintf("rule %q can never match, because rule %q comes first and takes all of its traffic: move it up, or narrow %[2]q",
		e.hidden, e.by)
}

// sameParts is the listCover that fetches nothing.
func sameParts(outer, inner List) bool {
	missing := func(part Part) bool {
		return !slices.ContainsFunc(outer, func(o Part) bool { return o.Addresses.Digest == part.Addresses.Digest })
	}
	return len(outer) == 0 || len(inner) > 0 && !slices.ContainsFunc(inner, missing)
}

// byEntries returns the exact listCover, for lists that were just parsed and
// so cannot fail to be fetched.
func byEntries() listCover {
	known := map[*Part][]netipx.IPRange{}
	rangesOf := func(list List) []netipx.IPRange {
		if len(list) == 0 {
			return everyAddress
		}
		if known[&list[0]] == nil {
			entries, _ := list.Entries()
			known[&list[0]] = mergeRanges(entries)
		}
		return known[&list[0]]
	}
	return func(outer, inner List) bool {
		return sameParts(outer, inner) || coversRanges(rangesOf(outer), rangesOf(inner))
	}
}

var everyAddress = []netipx.IPRange{
	netipx.MustParseIPRange("0.0.0.0-255.255.255.255"),
	netipx.MustParseIPRange("::-ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff"),
}

func coversRanges(outer, inner []netipx.IPRange) bool {
	return !slices.ContainsFunc(inner, func(r netipx.IPRange) bool {
		i := sort.Search(len(outer), func(i int) bool { return outer[i].To().Compare(r.To()) >= 0 })
		return i == len(outer) || !holds(outer[i], r)
	})
}
