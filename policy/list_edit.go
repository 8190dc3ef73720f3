package policy

import (
	"slices"

	"go4.org/netipx"

	"github.com/xdplimit/xdplimit/policy/lists"
)

// Add writes entries into the list's inline part, which comes first.
func (l *List) Add(entries []netipx.IPRange) error {
	if len(entries) == 0 {
		return nil
	}
	return l.Put(Part{Addresses: NewAddresses(entries)})
}

// Put adds a part. It replaces the part that has the same source.
func (l *List) Put(part Part) error {
	i, inline := l.index(part.Source()), part.Source().IsZero()
	switch {
	case inline && part.Addresses.Count == 0:
	case i < 0 && inline:
		*l = slices.Insert(*l, 0, part)
	case i < 0:
		*l = append(*l, part)
	case !inline:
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

// From returns the part that came from a file or a URL, or nil.
func (l List) From(source Source) *Part {
	if i := l.index(source); i >= 0 && !source.IsZero() {
		return &l[i]
	}
	return nil
}

// RemoveSource removes what was read from a file or a URL, and reports whether
// any was. With nothing selected it removes every selection of it.
func (l *List) RemoveSource(source Source) bool {
	before := len(*l)
	*l = slices.DeleteFunc(*l, func(part Part) bool {
		return !source.IsZero() && part.Source().Location() == source.Location() && (source.Select == "" || part.Select == source.Select)
	})
	return len(*l) < before
}

func (l List) index(source Source) int {
	return slices.IndexFunc(l, func(part Part) bool { return part.Source() == source })
}

// Remove takes addresses out of every part, and cuts the entries that hold more
// than those. A file or a URL that held some keeps them as exceptions.
func (l *List) Remove(addresses []netipx.IPRange) error {
	if len(addresses) == 0 {
		return nil
	}
	holes := lists.Merge(slices.Clone(addresses))
	var kept List
	for _, part := range *l {
		if err := part.remove(holes); err != nil {
			return err
		}
		if part.Addresses.Count > 0 || !part.Source().IsZero() {
			kept = append(kept, part)
		}
	}
	*l = kept
	return nil
}

func (p *Part) remove(holes lists.Merged) (err error) {
	if !p.Source().IsZero() {
		held, err := p.Addresses.Merged()
		if err != nil {
			return err
		}
		holes = slices.DeleteFunc(slices.Clone(holes), func(hole netipx.IPRange) bool { return len(held.Touching(hole)) == 0 })
		p.Except = lists.Merge(slices.Concat(p.Except, holes))
	}
	p.Addresses, err = p.Addresses.Without(holes)
	return err
}
