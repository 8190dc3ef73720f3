package maps

import (
	"bytes"
	"errors"
	"math"
	"net/netip"
	"slices"
	"time"

	"github.com/cilium/ebpf"
	"go4.org/netipx"

	"github.com/xdplimit/xdplimit/bpf"
)

const (
	// MaxBans is how many bans by hand may hold at once. A prefix counts once for each of its tags.
	MaxBans = 1_000_000

	// MaxTagLength is the length of the longest tag, in bytes.
	MaxTagLength = bpf.BanTagBytes

	// Forever is the length of a ban with no end.
	Forever time.Duration = -1

	noEnd = math.MaxUint64
)

// Ban is a ban that holds.
type Ban struct {
	Source netip.Prefix `json:"source"`
	Rule   string       `json:"rule,omitempty"` // the rule that made it, and that it covers; empty for the whole host
	Tag    string       `json:"tag,omitempty"`
	Until  time.Time    `json:"until,omitzero"` // zero for no end
}

// NewBan asks for a ban from the whole host.
type NewBan struct {
	Source netip.Prefix
	Tag    string
	Length time.Duration // or Forever
}

// NewBans returns a ban for each of the sources.
func NewBans(sources []netip.Prefix, tag string, length time.Duration) []NewBan {
	bans := make([]NewBan, len(sources))
	for i, source := range sources {
		bans[i] = NewBan{source, tag, length}
	}
	return bans
}

// Ban bans sources with no tag.
func (m *Maps) Ban(sources []netip.Prefix, length time.Duration) error {
	return m.AddBans(NewBans(sources, "", length))
}

// AddBans makes all of the bans or none, and sorts the slice. No ban is shortened.
func (m *Maps) AddBans(bans []NewBan) error {
	return m.withBans(func(b *banMap) error { return b.add(bans) })
}

func (b *banMap) add(bans []NewBan) error {
	slices.SortFunc(bans, func(x, y NewBan) int { return netipx.ComparePrefix(x.Source.Masked(), y.Source.Masked()) })
	for len(bans) > 0 {
		source := bans[0].Source.Masked()
		err := b.edit(source, func(entries []bpf.BanEntry) []bpf.BanEntry {
			for ; len(bans) > 0 && bans[0].Source.Masked() == source; bans = bans[1:] {
				entries = lengthenBan(entries, bans[0].entry(b.now))
			}
			return entries
		})
		if err != nil {
			return err
		}
	}
	return b.save()
}

func (n NewBan) entry(now uint64) bpf.BanEntry {
	entry := bpf.BanEntry{Until: noEnd}
	if n.Length != Forever {
		entry.Until = now + uint64(n.Length)
	}
	copy(entry.Tag[:], n.Tag)
	return entry
}

func lengthenBan(entries []bpf.BanEntry, entry bpf.BanEntry) []bpf.BanEntry {
	i := slices.IndexFunc(entries, func(e bpf.BanEntry) bool { return e.Tag == entry.Tag })
	if i < 0 {
		return append(entries, entry)
	}
	entries[i].Until = max(entries[i].Until, entry.Until)
	return entries
}

func banTag(entry bpf.BanEntry) string { return string(bytes.TrimRight(entry.Tag[:], "\x00")) }

// AdoptLayout1Bans takes over the bans by hand of layout 1. Its hash went from
// an IPv6 /64, or an IPv4 address below 32 set bits, to the end of the ban.
func (m *Maps) AdoptLayout1Bans(old *ebpf.Map) error {
	return m.withBans(func(b *banMap) error {
		var bans []NewBan
		err := eachEntry(old, func(source, until uint64) {
			ban := NewBan{Source: netip.PrefixFrom(bpf.Address{Hi: source}.Addr(true), 64), Length: Forever}
			if source>>32 == math.MaxUint32 {
				ban.Source = netip.PrefixFrom(bpf.Address{Hi: source << 32}.Addr(false), 32)
			}
			if until != noEnd {
				ban.Length = time.Duration(until - b.now)
			}
			if until > b.now {
				bans = append(bans, ban)
			}
		})
		if err != nil {
			return err
		}
		return b.add(bans)
	})
}

// LiftBans lifts the bans by hand that lie within the prefixes, and returns how
// many bans it lifted. With a tag, it lifts only those of that tag. Without, it
// also lifts every ban by a rule that touches the prefixes.
func (m *Maps) LiftBans(g *Generation, prefixes []netip.Prefix, tag string) (lifted int, err error) {
	within, err := setOf(prefixes)
	if err != nil {
		return 0, err
	}
	err = m.withBans(func(b *banMap) (err error) {
		lifted, err = b.lift(Outermost(prefixes), tag)
		return err
	})
	if err != nil || tag != "" {
		return lifted, err
	}
	now := m.clock.Now()
	err = m.eachRuleBan(g, func(_ string, source netip.Prefix, until uint64) {
		if until > now && within.OverlapsPrefix(source) {
			lifted++
		}
	})
	return lifted, errors.Join(err, m.liftRuleBans(g, within.OverlapsPrefix))
}

func (b *banMap) lift(within Prefixes, tag string) (lifted int, err error) {
	lifts := func(entry bpf.BanEntry) bool { return tag == "" || banTag(entry) == tag }
	sources := slices.Clone(within)
	if slices.ContainsFunc(sources, b.filter.hasLonger) {
		sources = sources[:0]
		kept := 0
		err := b.each(func(key bpf.BanKey, entry bpf.BanEntry) {
			if source := bannedPrefix(key); lifts(entry) && within.Hold(source) {
				sources = append(sources, source)
			} else {
				kept++
			}
		})
		if err != nil {
			return 0, err
		}
		if kept == 0 {
			return len(sources), b.clear()
		}
	}
	slices.SortFunc(sources, netip.Prefix.Compare)
	for _, source := range slices.Compact(sources) {
		err := b.edit(source, func(entries []bpf.BanEntry) []bpf.BanEntry {
			kept := slices.DeleteFunc(entries, lifts)
			lifted += len(entries) - len(kept)
			return kept
		})
		if err != nil {
			return 0, err
		}
	}
	return lifted, b.save()
}

// EachBan visits the bans that hold, in no order.
func (m *Maps) EachBan(g *Generation, visit func(Ban)) error {
	offset := m.clock.UnixOffset()
	return m.withBans(func(b *banMap) error {
		return errors.Join(
			b.each(func(key bpf.BanKey, entry bpf.BanEntry) {
				visit(Ban{Source: bannedPrefix(key), Tag: banTag(entry), Until: banEnd(entry.Until, offset)})
			}),
			m.EachRuleBan(g, visit))
	})
}

// EachRuleBan visits those of the bans that rules have made.
func (m *Maps) EachRuleBan(g *Generation, visit func(Ban)) error {
	now, offset := m.clock.Now(), m.clock.UnixOffset()
	return m.eachRuleBan(g, func(rule string, source netip.Prefix, until uint64) {
		if until > now {
			visit(Ban{Source: source, Rule: rule, Until: banEnd(until, offset)})
		}
	})
}

func banEnd(until, unixOffset uint64) time.Time {
	if until == noEnd {
		return time.Time{}
	}
	return time.Unix(0, int64(until+unixOffset))
}

// BansCovering returns the bans by hand that cover all of a prefix, the widest first.
func (m *Maps) BansCovering(prefix netip.Prefix) (bans []Ban, err error) {
	err = m.withBans(func(b *banMap) error {
		for length := range prefix.Bits() + 1 {
			if !b.filter.hasLength(prefix.Addr(), length) {
				continue
			}
			source := netip.PrefixFrom(prefix.Addr(), length).Masked()
			entries, err := b.of(source)
			if err != nil {
				return err
			}
			for _, entry := range entries {
				bans = append(bans, Ban{Source: source, Tag: banTag(entry), Until: banEnd(entry.Until, m.clock.UnixOffset())})
			}
		}
		return nil
	})
	return bans, err
}

// IsBanned reports whether a ban by hand covers an address. If bans cannot be read it
// says no, which leaves the guard protecting the address.
func (m *Maps) IsBanned(addr netip.Addr) bool {
	bans, err := m.BansCovering(netip.PrefixFrom(addr, addr.BitLen()))
	return err == nil && len(bans) > 0
}
