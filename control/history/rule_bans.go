package history

import (
	"errors"
	"net/netip"
	"slices"
	"time"

	"go4.org/netipx"

	"github.com/xdplimit/xdplimit/policy/lists"
)

// RuleBansAt returns the bans by rules that covered an address at a moment.
func (s Store) RuleBansAt(moment time.Time, source netip.Addr) ([]Ban, error) {
	bans, _, err := s.ruleBans(moment, func(b Ban) bool { return b.Source.Contains(source) })
	return bans, err
}

// SavedRuleBans returns the bans by rules that outlast a reboot, and have not ended.
func (s Store) SavedRuleBans() ([]Ban, error) {
	bans, waiting, err := s.ruleBans(time.Now(), func(b Ban) bool { return !b.UntilReboot })
	return append(bans, waiting...), err
}

// ruleBans plays the changes up to a moment over the wanted bans that had not ended by then.
func (s Store) ruleBans(moment time.Time, wanted func(Ban) bool) (bans, waiting []Ban, err error) {
	var coming []Ban
	err = s.rules.each(func(r *Record) {
		for _, ban := range r.Bans {
			if ban.Made = r; !r.Time.After(moment) && ban.HoldsAt(moment) && wanted(ban) {
				coming = append(coming, ban)
			}
		}
		r.Bans = nil
	})
	if len(coming) == 0 {
		return nil, nil, err
	}
	slices.SortStableFunc(coming, func(a, b Ban) int { return a.Made.Time.Compare(b.Made.Time) })
	begun := false
	err = errors.Join(err, s.changes.each(func(r *Record) {
		for len(coming) > 0 && coming[0].Made.Time.Before(r.Time) {
			bans, coming = append(bans, coming[0]), coming[1:]
		}
		switch {
		case !begun || r.Kind == Stop && !r.Time.After(moment): // what came before the oldest record may have been lifted
			begun, bans, waiting = true, nil, nil
		case r.Time.After(moment):
		case r.Kind == Start:
			bans, waiting = nil, append(waiting, slices.DeleteFunc(bans, func(b Ban) bool { return b.UntilReboot })...)
		case r.Kind == Restore:
			bans, waiting = withoutNamed(append(bans, waiting...), r), nil
		case r.Kind == Lifted:
			bans, waiting = withoutNamed(bans, r), withoutNamed(waiting, r)
		}
	}))
	if !begun {
		return nil, nil, err
	}
	return append(bans, coming...), waiting, err
}

// withoutNamed removes the bans that overlap a source of the record. A rule's bans have no tag.
func withoutNamed(bans []Ban, r *Record) []Ban {
	var ranges []netipx.IPRange
	for _, named := range r.Bans {
		if named.Tag == "" {
			ranges = append(ranges, netipx.RangeOfPrefix(named.Source))
		}
	}
	if len(ranges) == 0 {
		return bans
	}
	named := lists.Merge(ranges)
	return slices.DeleteFunc(bans, func(b Ban) bool { return len(named.Touching(netipx.RangeOfPrefix(b.Source))) > 0 })
}

// each visits every record that can be read, the oldest first.
func (l log) each(visit func(*Record)) error {
	names, err := l.Names()
	for _, name := range names {
		_, readErr := l.read(name, func(r *Record) bool { visit(r); return true })
		err = errors.Join(err, readErr)
	}
	return err
}
