package policy

import (
	"cmp"
	"slices"
	"sort"
	"strconv"

	"go4.org/netipx"
)

// listCover reports whether the condition outer matches every address that
// inner does. It may miss a cover, but never claims a false one.
type listCover func(outer, inner List) bool

// checkHidden refuses a rule that can never match because an earlier one
// takes all of its traffic.
func (p *Policy) checkHidden(covers listCover) error {
	merged := slices.Clone(p.Rules)
	for i := range merged {
		later := &merged[i]
		later.Ports, later.SourcePorts = mergePorts(later.Ports), mergePorts(later.SourcePorts)
		for _, earlier := range merged[:i] {
			if earlier.hidesHeaders(later) && covers(earlier.From, later.From) && covers(earlier.To, later.To) {
				return under("rules", keyErrorf(strconv.Itoa(i),
					"rule %q can never match, because rule %q comes first and takes all of its traffic: move it up, or narrow %[2]q",
					later.Name, earlier.Name))
			}
		}
	}
	return nil
}

func (r *Rule) hidesHeaders(later *Rule) bool {
	return (!r.SYN || later.SYN) &&
		coversProtocols(r.MatchedProtocols(), later.MatchedProtocols()) &&
		coversPorts(r.Ports, later.Ports) && coversPorts(r.SourcePorts, later.SourcePorts)
}

func coversProtocols(outer, inner []int) bool {
	missing := func(protocol int) bool { return !slices.Contains(outer, protocol) }
	return outer == nil || inner != nil && !slices.ContainsFunc(inner, missing)
}

// coversPorts takes merged ranges. Not even 0-65535 covers a rule that names
// no ports, since that one matches later fragments too.
func coversPorts(outer, inner []PortRange) bool {
	missing := func(r PortRange) bool {
		i := sort.Search(len(outer), func(i int) bool { return outer[i].Last >= r.Last })
		return i == len(outer) || outer[i].First > r.First
	}
	return len(outer) == 0 || len(inner) > 0 && !slices.ContainsFunc(inner, missing)
}

func mergePorts(ranges []PortRange) []PortRange {
	var merged []PortRange
	for _, r := range slices.SortedFunc(slices.Values(ranges), func(a, b PortRange) int { return cmp.Compare(a.First, b.First) }) {
		if last := len(merged) - 1; last >= 0 && int(r.First) <= int(merged[last].Last)+1 {
			merged[last].Last = max(merged[last].Last, r.Last)
		} else {
			merged = append(merged, r)
		}
	}
	return merged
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
