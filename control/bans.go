package control

import (
	"cmp"
	"errors"
	"io/fs"
	"net/netip"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/xdplimit/xdplimit/control/guard"
	"github.com/xdplimit/xdplimit/maps"
	"github.com/xdplimit/xdplimit/policy"
)

// NewBan asks for a ban from the whole host.
type NewBan = maps.NewBan

// CheckTag refuses text that cannot be the tag of a ban.
func CheckTag(tag string) error {
	unprintable := func(r rune) bool { return !unicode.IsPrint(r) || r == utf8.RuneError }
	if tag == "" || len(tag) > maps.MaxTagLength || strings.ContainsFunc(tag, unprintable) {
		return policy.Invalidf("%.60q cannot be a tag: write 1 to %d bytes of printable text", tag, maps.MaxTagLength)
	}
	return nil
}

// CheckBan refuses a ban that no host could make.
func CheckBan(b NewBan) error {
	switch {
	case !b.Source.IsValid():
		return policy.Invalidf("a ban needs an address or a prefix")
	case b.Length <= 0 && b.Length != Forever:
		return policy.Invalidf("a ban cannot last %s: give a time such as 10m, or -1 for no end", b.Length)
	case b.Tag != "":
		return CheckTag(b.Tag)
	}
	return nil
}

// Ban drops all that comes from the prefixes for a time, or Forever, with no tag.
func (l *Limiter) Ban(sources []netip.Prefix, length time.Duration, o Options) error {
	return l.AddBans(maps.NewBans(sources, "", length), o)
}

// AddBans makes all of the bans or none, and may reorder the slice. No ban is shortened.
func (l *Limiter) AddBans(bans []NewBan, o Options) error {
	sources := make([]netip.Prefix, len(bans))
	for i, b := range bans {
		if err := CheckBan(b); err != nil {
			return err
		}
		sources[i] = b.Source
	}
	err := l.locked(func() error {
		protected, err := l.guardBan(sources, o)
		if err != nil || o.DryRun {
			return err
		}
		now := time.Now()
		if err := l.maps.AddBans(bans); err != nil {
			return err
		}
		l.recordBans(bans, now, protected, o)
		return nil
	})
	if err == nil && !o.DryRun {
		l.resetBanned(sources)
	}
	return err
}

// guardBan returns the protected peers, even if the ban is forced past them.
func (l *Limiter) guardBan(sources []netip.Prefix, o Options) ([]guard.Protected, error) {
	live, err := l.live()
	if err != nil {
		return nil, err
	}
	indexes, err := l.indexes()
	if err != nil {
		return nil, err
	}
	protected, err := l.findProtected(&guard.Look{}, indexes, Options{})
	if o.Force { // perhaps because they cannot be found
		return protected, nil
	}
	if err == nil && live.Pending > 0 { // bans are not rolled back, so they must be safe under the fallback too
		err = guard.CheckBan(protected, l.guardState(live.Manifest.Fallback.Setting), sources)
	}
	if err == nil {
		err = guard.CheckBan(protected, l.guardState(live.Setting), sources)
	}
	return protected, err
}

// LiftBans lifts the bans within the prefixes, and returns how many there were.
// With a tag it lifts only those that have it. Without, it lifts automatic bans too.
func (l *Limiter) LiftBans(prefixes []netip.Prefix, tag string) (lifted int, err error) {
	err = l.locked(func() error {
		live, err := l.live()
		if err == nil {
			lifted, err = l.maps.LiftBans(live.Generation, prefixes, tag)
		}
		if err == nil {
			l.recordUnban(prefixes, tag, lifted)
		}
		return err
	})
	return lifted, err
}

// BansCovering returns the bans by hand that cover all of a prefix, the widest first.
func (l *Limiter) BansCovering(prefix netip.Prefix) ([]Ban, error) {
	return l.maps.BansCovering(prefix)
}

// EachBan visits the bans that hold, in no order and in constant memory.
func (l *Limiter) EachBan(visit func(Ban)) error {
	live, err := l.live()
	if err != nil {
		return err
	}
	err = l.maps.EachBan(live.Generation, visit)
	if errors.Is(err, fs.ErrNotExist) {
		if l.Detached() {
			return ErrNotAttached
		}
		if now, _ := l.live(); now != nil && now.Manifest != live.Manifest {
			return nil // a commit took a rule away meanwhile, and its bans with it
		}
	}
	return err
}

// BanCounts is how many bans hold.
type BanCounts struct {
	ByHand    int `json:"by_hand"`
	Automatic int `json:"automatic"`
}

// CountBans walks over all bans, since nothing records the moment when one ends.
func (l *Limiter) CountBans() (n BanCounts, err error) {
	err = l.EachBan(func(b Ban) {
		if b.Rule == "" {
			n.ByHand++
		} else {
			n.Automatic++
		}
	})
	return n, err
}

// Bans returns the bans that hold, by source.
func (l *Limiter) Bans() ([]Ban, error) {
	bans := []Ban{}
	err := l.EachBan(func(b Ban) { bans = append(bans, b) })
	slices.SortFunc(bans, func(a, b Ban) int {
		return cmp.Or(a.Source.Compare(b.Source), cmp.Compare(a.Rule, b.Rule), cmp.Compare(a.Tag, b.Tag))
	})
	return bans, err
}
