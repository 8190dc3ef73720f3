package lists

import (
	"cmp"
	"slices"
	"sort"

	"go4.org/netipx"
)

// Compare orders entries by their first address, then by their last.
func Compare(a, b netipx.IPRange) int {
	return cmp.Or(a.From().Compare(b.From()), a.To().Compare(b.To()))
}

// Holds reports whether inner lies wholly in outer.
func Holds(outer, inner netipx.IPRange) bool {
	return outer.From().Compare(inner.From()) <= 0 && inner.To().Compare(outer.To()) <= 0
}

// Merged is ranges that are sorted and do not touch.
type Merged []netipx.IPRange

// Merge sorts ranges and joins those that touch. It reuses their memory.
func Merge(ranges []netipx.IPRange) Merged {
	slices.SortFunc(ranges, Compare)
	merged := ranges[:0]
	for _, r := range ranges {
		last := len(merged) - 1
		switch {
		case last < 0 || merged[last].To().Less(r.From()) && merged[last].To().Next() != r.From():
			merged = append(merged, r)
		case merged[last].To().Less(r.To()):
			merged[last] = netipx.IPRangeFrom(merged[last].From(), r.To())
		}
	}
	return merged
}

// Touching returns those of the ranges that share an address with an entry.
func (m Merged) Touching(entry netipx.IPRange) Merged {
	first := sort.Search(len(m), func(i int) bool { return !m[i].To().Less(entry.From()) })
	end := sort.Search(len(m), func(i int) bool { return entry.To().Less(m[i].From()) })
	return m[first:end]
}

// Covers reports whether the ranges hold all of an entry.
func (m Merged) Covers(entry netipx.IPRange) bool {
	touching := m.Touching(entry)
	return len(touching) == 1 && Holds(touching[0], entry)
}

// cut calls keep with each piece of an entry that lies outside the ranges.
func (m Merged) cut(entry netipx.IPRange, keep func(netipx.IPRange)) {
	from := entry.From()
	for _, hole := range m.Touching(entry) {
		if from.Less(hole.From()) {
			keep(netipx.IPRangeFrom(from, hole.From().Prev()))
		}
		if !hole.To().Less(entry.To()) {
			return
		}
		from = hole.To().Next()
	}
	keep(netipx.IPRangeFrom(from, entry.To()))
}

// cutInside cuts those of the sorted holes out of an entry that lie wholly in it. So the longest prefix decides.
func cutInside(entry netipx.IPRange, holes []netipx.IPRange, keep func(netipx.IPRange)) {
	first := sort.Search(len(holes), func(i int) bool { return !holes[i].From().Less(entry.From()) })
	end := sort.Search(len(holes), func(i int) bool { return entry.To().Less(holes[i].From()) })
	inside := slices.DeleteFunc(slices.Clone(holes[first:end]), func(hole netipx.IPRange) bool { return !Holds(entry, hole) })
	Merge(inside).cut(entry, keep)
}
