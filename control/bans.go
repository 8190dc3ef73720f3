package control

import (
	"cmp"
	"errors"
	"io/fs"
	"net/netip"
	"slices"
	"time"

	"github.com/xdplimit/xdplimit/control/lifeline"
	"github.com/xdplimit/xdplimit/maps"
	"github.com/xdplimit/xdplimit/policy"
)

// BanSources returns what bans of these prefixes cover: an IPv4 address or an
// IPv6 /64 each. It refuses anything wider.
func BanSources(prefixes []netip.Prefix) ([]netip.Prefix, error) {
	sources := make([]netip.Prefix, len(prefixes))
	for i, prefix := range prefixes {
		if prefix.IsSingleIP() {
			prefix = netip.PrefixFrom(prefix.Addr().Unmap(), prefix.Addr().Unmap().BitLen())
		}
		if sources[i] = maps.SourceOf(prefix.Addr()); prefix.Bits() < sources[i].Bits() {
			return nil, policy.Invalidf(`a ban covers one IPv4 address or one IPv6 /64, and %s is more: use "xdplimit deny %[1]s"`, prefix)
		}
	}
	return sources, nil
}

// Ban drops the sources' packets for a time, or Forever. No ban is shortened.
func (l *Limiter) Ban(prefixes []netip.Prefix, length time.Duration, o Options) error {
	sources, err := BanSources(prefixes)
	if err != nil {
		return err
	}
	if length <= 0 && length != Forever {
		return policy.Invalidf("a ban cannot last %s: give a time such as 10m, or -1 for no end", length)
	}
	return l.locked(func() error {
		if err := l.guardBan(sources, o); err != nil || o.DryRun {
			return err
		}
		return l.maps.Ban(sources, length)
	})
}

func (l *Limiter) guardBan(sources []netip.Prefix, o Options) error {
	live, err := l.live()
	if err != nil {
		return err
	}
	indexes, err := l.indexes()
	if err != nil {
		return err
	}
	lifelines, err := l.lifelines(indexes, o)
	if err != nil {
		return err
	}
	if live.Pending > 0 { // bans are not undone, so they must be safe under the fallback too
		if err := lifeline.CheckBan(lifelines, l.guardState(live.Manifest.Fallback.Setting), sources); err != nil {
			return err
		}
	}
	return lifeline.CheckBan(lifelines, l.guardState(live.Setting), sources)
}

// Unban lifts the sources' bans, automatic ones too. Absent ones are no error.
func (l *Limiter) Unban(prefixes []netip.Prefix) error {
	sources, err := BanSources(prefixes)
	if err != nil {
		return err
	}
	return l.locked(func() error {
		live, err := l.live()
		if err != nil {
			return err
		}
		_, err = l.maps.LiftBans(live.Generation, sources, "")
		return err
	})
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

// CountBans walks over all bans, since they expire unseen.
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
		return cmp.Or(a.Source.Addr().Compare(b.Source.Addr()), cmp.Compare(a.Rule, b.Rule))
	})
	return bans, err
}
