package policy

import (
	"slices"
	"sort"

	"go4.org/netipx"
)

// Add writes entries into the list's inline part, which comes first.
func (l *List) Add(entries []netipx.IPRange) error {
	if len(entries) == 0 {
		return nil
	}
	return l.Put(Part{Addresses: NewAddresses(entries)})
}

// Put adds a part. It replaces what was read from the same file before.
func (l *List) Put(part Part) error {
	i := l.index(part.File)
	switch {
	case i < 0 && part.File == "":
		*l = slices.Insert(*l, 0, part)
	case i < 0:
		*l = append(*l, part)
	case part.File != "":
		(*l)[i] = part
	default:
		entries, err := List{(*l)[i], part}.Entries()
		if err != nil {
			return err
		}
		(*l)[i].Addresses = NewAddresses(entries)
	}
	return nil
}

// RemoveFile removes what was read from a file, and reports whether any was.
func (l *List) RemoveFile(path string) bool {
	i := l.index(path)
	if i >= 0 {
		*l = slices.Delete(*l, i, i+1)
	}
	return i >= 0
}

func (l List) index(file string) int {
	return slices.IndexFunc(l, func(part Part) bool { return part.File == file })
}

// Remove takes addresses out of every part, and cuts the entries that hold
// more than those.
func (l *List) Remove(addresses []netipx.IPRange) error {
	if len(addresses) == 0 {
		return nil
	}
	holes := mergeRanges(slices.Clone(addresses))
	var kept List
	for _, part := range *l {
		left := make([]netipx.IPRange, 0, part.Addresses.Count)
		err := part.Addresses.Each(func(entry netipx.IPRange) { left = appendWithout(left, entry, holes) })
		if err != nil {
			return err
		}
		if len(left) > 0 {
			kept = append(kept, Part{File: part.File, Addresses: NewAddresses(left)})
		}
	}
	*l = kept
	return nil
}

// appendWithout appends what is left of an entry around holes, which are merged.
func appendWithout(out []netipx.IPRange, entry netipx.IPRange, holes []netipx.IPRange) []netipx.IPRange {
	from := entry.From()
	first := sort.Search(len(holes), func(i int) bool { return !holes[i].To().Less(from) })
	for _, hole := range holes[first:] {
		if entry.To().Less(hole.From()) {
			break
		}
		if from.Less(hole.From()) {
			out = append(out, netipx.IPRangeFrom(from, hole.From().Prev()))
		}
		if !hole.To().Less(entry.To()) {
			return out
		}
		from = hole.To().Next()
	}
	return append(out, netipx.IPRangeFrom(from, entry.To()))
}

// Entries returns the entries of every part.
func (l List) Entries() ([]netipx.IPRange, error) {
	entries := make([]netipx.IPRange, 0, l.Count())
	for _, part := range l {
		if err := part.Addresses.Each(func(r netipx.IPRange) { entries = append(entries, r) }); err != nil {
			return nil, err
		}
	}
	return entries, nil
}

// mergeRanges sorts ranges and joins those that touch, in place.
func mergeRanges(ranges []netipx.IPRange) []netipx.IPRange {
	slices.SortFunc(ranges, compareEntries)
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
