package policy

import (
	"fmt"
	"slices"

	"go4.org/netipx"

	"github.com/xdplimit/xdplimit/policy/lists"
)

func (d *diff) list(subject string, before, after List) {
	for _, part := range before {
		if after.index(part.Feed()) < 0 {
			d.value(subject, part.String(), "")
		}
	}
	for _, part := range after {
		if i := before.index(part.Feed()); i < 0 {
			d.value(subject, "", part.String())
		} else {
			d.part(subject, before[i], part)
		}
	}
}

// part names the entries that came and went, if there are few enough to compare.
func (d *diff) part(subject string, before, after Part) {
	const mostCompared = 100_000
	subject += when(after.File != "", " file") + when(!after.Feed().IsZero(), " "+after.Feed().String())
	d.value(subject+" every", FormatDuration(before.Every), FormatDuration(after.Every))
	d.entries(subject+" except", before.Except, after.Except)
	if before.Addresses.Digest == after.Addresses.Digest {
		return
	}
	if max(before.Addresses.Count, after.Addresses.Count) <= mostCompared {
		was, beforeErr := List{before}.Entries()
		is, afterErr := List{after}.Entries()
		if beforeErr == nil && afterErr == nil {
			d.entries(subject, was, is)
			return
		}
	}
	counted := func(p Part) string {
		return fmt.Sprintf("%s (%.8s)", countEntriesInWords(p.Addresses.Count), p.Addresses.Digest)
	}
	d.value(subject, counted(before), counted(after))
}

func (d *diff) entries(subject string, was, is []netipx.IPRange) {
	d.value(subject, nameEntries(missingFrom(is, was)), "")
	d.value(subject, "", nameEntries(missingFrom(was, is)))
}

// missingFrom returns those of entries that are not in sorted.
func missingFrom(sorted, entries []netipx.IPRange) []netipx.IPRange {
	return slices.DeleteFunc(slices.Clone(entries), func(entry netipx.IPRange) bool {
		_, found := slices.BinarySearchFunc(sorted, entry, lists.Compare)
		return found
	})
}
