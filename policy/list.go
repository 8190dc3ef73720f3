package policy

import (
	"errors"
	"net/netip"
	"slices"
	"time"

	"go4.org/netipx"

	"github.com/xdplimit/xdplimit/policy/lists"
)

// List is a set of addresses: the union of its parts.
type List []Part

// Part is the entries of one file or URL or, with neither, those written inline.
type Part struct {
	File   string           `json:"file,omitempty"` // absolute
	URL    string           `json:"url,omitempty"`
	Select lists.Selection  `json:"select,omitempty"`
	Every  time.Duration    `json:"every,omitempty"`  // between fetches of the URL
	Except []netipx.IPRange `json:"except,omitempty"` // merged, and never changed in place

	Addresses *Addresses `json:"addresses"` // with the exceptions taken out
}

// Addresses is an immutable set of list entries.
type Addresses = lists.Addresses

// NewAddresses sorts entries and keeps one of each.
func NewAddresses(entries []netipx.IPRange) *Addresses { return lists.New(entries) }

// ParseRange reads an address, a prefix or a range that the user gave.
func ParseRange(text string) (netipx.IPRange, error) { return invalid(lists.ParseRange(text)) }

// FormatRange prints an entry as an address, a prefix or a range.
func FormatRange(r netipx.IPRange) string { return lists.FormatRange(r) }

func invalid[T any](value T, err error) (T, error) {
	if err != nil {
		return value, &Invalid{err}
	}
	return value, nil
}

// Entry is one entry of a list, and the file or URL that it came from, if any.
type Entry struct {
	Range netipx.IPRange
	File  string
}

// String prints the entry and its file.
func (e Entry) String() string { return FormatRange(e.Range) + when(e.File != "", " in "+e.File) }

// Count returns how many entries the list has. It fetches none.
func (l List) Count() int {
	count := 0
	for _, part := range l {
		count += part.Addresses.Count
	}
	return count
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

// Find returns an entry that holds an address, or nil. Of nested entries it
// returns the innermost.
func (l List) Find(addr netip.Addr) (*Entry, error) {
	addr = addr.Unmap().WithZone("")
	var found *Entry
	for _, part := range l {
		err := part.Addresses.Each(func(r netipx.IPRange) {
			if r.Contains(addr) && (found == nil || lists.Holds(found.Range, r)) {
				found = &Entry{Range: r, File: part.Feed().String()}
			}
		})
		if err != nil {
			return nil, err
		}
	}
	return found, nil
}

// Lists returns every list of the policy. They share their parts with it.
func (p *Policy) Lists() []List {
	all := []List{p.Allow, p.Deny}
	for i := range p.Rules {
		all = append(all, p.Rules[i].From, p.Rules[i].To)
	}
	return all
}

// FetchListsFrom tells a policy that was read from JSON where the packed
// entries of its lists are. They are fetched, and checked, on each use.
func (p *Policy) FetchListsFrom(fetch func(digest string) ([]byte, error)) error {
	for _, part := range slices.Concat(p.Lists()...) {
		if part.Addresses == nil {
			return errors.New("a stored list names no entries")
		}
	}
	for i := range p.Rules {
		if slices.ContainsFunc(p.Rules[i].DNSNames, func(part NamePart) bool { return part.Domains == nil }) {
			return errors.New("a stored list has no names")
		}
	}
	for _, stored := range p.StoredLists() {
		stored.FetchFrom(fetch)
	}
	return nil
}

// StoredLists returns all that is stored apart from the policy: its addresses and its DNS names.
func (p *Policy) StoredLists() (all []*lists.Stored) {
	for _, part := range slices.Concat(p.Lists()...) {
		all = append(all, &part.Addresses.Stored)
	}
	for i := range p.Rules {
		for _, part := range p.Rules[i].DNSNames {
			all = append(all, &part.Domains.Stored)
		}
	}
	return all
}

// Holds reports whether one entry covers all of a range. A list that cannot be read holds nothing.
func (l List) Holds(r netipx.IPRange) bool {
	entries, _ := l.Entries()
	return slices.ContainsFunc(entries, func(entry netipx.IPRange) bool { return lists.Holds(entry, r) })
}
