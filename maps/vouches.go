package maps

import (
	"net/netip"
	"time"
)

// withVouches opens the vouches, which are kept just as bans are, in maps of their own.
func (m *Maps) withVouches(use func(*banMap) error) error {
	return m.withSet(banSet{m.Vouches, m.DirectVouchFilter, m.DirectVouchBits, "vouched_", "vouches", "vouch for a shorter time"}, use)
}

// Vouch ranks all of the sources as known for a time, or none. No vouch is shortened.
func (m *Maps) Vouch(sources []netip.Prefix, tag string, length time.Duration) error {
	return m.AddVouches(NewBans(sources, tag, length))
}

// AddVouches is Vouch with a tag and a length for each source. It sorts the slice.
func (m *Maps) AddVouches(vouches []NewBan) error {
	return m.withVouches(func(b *banMap) error { return b.add(vouches) })
}

// EndVouches ends those within the prefixes, of one tag or else of all, and returns how many there were.
func (m *Maps) EndVouches(prefixes []netip.Prefix, tag string) (ended int, err error) {
	err = m.withVouches(func(b *banMap) (err error) {
		ended, err = b.lift(Outermost(prefixes), tag)
		return err
	})
	return ended, err
}
