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

// Put adds a part. It replaces the part that has the same feed.
func (l *List) Put(part Part) error {
	i, inline := l.index(part.Feed()), part.Feed().IsZero()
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
func (l List) From(feed Feed) *Part {
	if i := l.index(feed); i >= 0 && !feed.IsZero() {
		return &l[i]
	}
	return nil
}

// RemoveFeed removes what was read from a file or a URL, and reports whether
// any was. With nothing selected it removes every selection of it.
func (l *List) RemoveFeed(feed Feed) bool {
	before := len(*l)
	*l = slices.DeleteFunc(*l, func(part Part) bool {
		return !feed.IsZero() && part.Feed().Location() == feed.Location() && (feed.Select == "" || part.Select == feed.Select)
	})
	return len(*l) < before
}

func (l List) index(feed Feed) int {
	return slices.IndexFunc(l, func(part Part) bool { return part.Feed() == feed })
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
		if part.Addresses.Count > 0 || !part.Feed().IsZero() {
			kept = append(kept, part)
		}
	}
	*l = kept
	return nil
}

func (p *Part) remove(holes lists.Merged) (err error) {
	if !p.Feed().IsZero() {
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
