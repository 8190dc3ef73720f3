package history

import (
	"cmp"
	"errors"
	"net/netip"
	"slices"
	"time"
)

// State is what the records say was in force at one moment.
type State struct {
	Time      time.Time // of the last record read; zero if there was none
	Setting   *Setting  // nil while nothing was attached
	Confirmed *Setting  // what takes its place at ConfirmBy
	ConfirmBy time.Time
	Bans      []Ban
	Waiting   []Ban // of an earlier boot, and yet to be restored
	Damage    error // what could not be read

	// Unbans are applied together, since each would have to visit every ban.
	lifts   map[lift]int // how many of Bans came before it
	lengths []int        // of their prefixes
}

type lift struct {
	within netip.Prefix
	tag    string
}

// Now returns the state after the last record.
func (s Store) Now() (*State, error) {
	names, err := s.changes.Names()
	if len(names) == 0 {
		return &State{}, err
	}
	state, err := s.replay(names[len(names)-1], func(*State, *Record) bool { return true })
	state.finish(state.Time)
	return state, err
}

// At returns the state at a moment, with only the bans that covered an address.
func (s Store) At(moment time.Time, source netip.Addr) (*State, error) {
	names, err := s.changes.Names()
	for len(names) > 0 && s.changes.first(names[len(names)-1]).Time.After(moment) {
		names = names[:len(names)-1]
	}
	if len(names) == 0 {
		return &State{}, err
	}
	state, err := s.replay(names[len(names)-1], func(state *State, r *Record) bool {
		r.keepBansOf(source)
		if r.Kind == Start && r.Time.After(moment) && r.Booted.Before(moment) && r.Booted.After(state.Time) {
			state.take(&Record{Time: r.Booted, Kind: Stop})
		}
		return !r.Time.After(moment)
	})
	state.finish(moment)
	return state, err
}

func (r *Record) keepBansOf(source netip.Addr) {
	r.Bans = slices.DeleteFunc(r.Bans, func(b Ban) bool { return !b.Source.Contains(source) })
}

func (s Store) replay(name string, wanted func(*State, *Record) bool) (*State, error) {
	state := &State{}
	damage, err := s.changes.read(name, func(r *Record) bool {
		if !wanted(state, r) {
			return false
		}
		state.take(r)
		return true
	})
	for _, setting := range []*Setting{state.Setting, state.Confirmed} {
		if setting != nil {
			err = errors.Join(err, setting.Policy.FetchListsFrom(s.fetchList))
		}
	}
	state.Damage = damage
	return state, err
}

func (s *State) take(r *Record) {
	switch r.Kind {
	case Start:
		s.Suspend()
		s.Confirmed = nil
	case Stop:
		*s = State{}
	case Banned:
		for _, ban := range r.Bans {
			ban.Made = r
			s.Bans = append(s.Bans, ban)
		}
	case carriedBans:
		s.Bans = append(s.Bans, r.Bans...)
	case carriedWaiting:
		s.Waiting = append(s.Waiting, r.Bans...)
	case Lifted:
		s.noteLifts(r.Bans)
	case Restore:
		s.restore(r)
	default:
	}
	if r.Setting != nil {
		if s.Setting, s.ConfirmBy = r.Setting, r.ConfirmBy; r.ConfirmBy.IsZero() {
			s.Confirmed = r.Setting
		}
	}
	s.Time, r.Bans = r.Time, nil
}

// Suspend does to the bans what a reboot does.
func (s *State) Suspend() {
	s.applyLifts()
	s.Waiting, s.Bans = join(slices.DeleteFunc(s.Bans, func(b Ban) bool { return b.UntilReboot }), s.Waiting), nil
}

func (s *State) restore(r *Record) {
	if s.applyLifts(); !r.More {
		s.Bans, s.Waiting = join(s.Waiting, s.Bans), nil
	}
	leftOut := map[lift]bool{}
	for _, ban := range r.Bans {
		leftOut[lift{ban.Source, ban.Tag}] = true
	}
	if len(leftOut) > 0 {
		s.Bans = slices.DeleteFunc(s.Bans, func(b Ban) bool { return leftOut[lift{b.Source, b.Tag}] })
	}
}

// join copies only the shorter, since the other may have a million.
func join(a, b []Ban) []Ban {
	if len(a) < len(b) {
		a, b = b, a
	}
	return append(a, b...)
}

func (s *State) noteLifts(unbans []Ban) {
	if s.lifts == nil {
		s.lifts = map[lift]int{}
	}
	for _, unban := range unbans {
		s.lifts[lift{unban.Source, unban.Tag}] = len(s.Bans)
		if !slices.Contains(s.lengths, unban.Source.Bits()) {
			s.lengths = append(s.lengths, unban.Source.Bits())
		}
	}
}

func (s *State) applyLifts() {
	if len(s.lifts) == 0 {
		return
	}
	s.Waiting = slices.DeleteFunc(s.Waiting, func(b Ban) bool { return s.isLifted(&b, -1) })
	kept := s.Bans[:0]
	for place, ban := range s.Bans {
		if !s.isLifted(&ban, place) {
			kept = append(kept, ban)
		}
	}
	s.Bans, s.lifts, s.lengths = kept, nil, nil
}

func (s *State) isLifted(ban *Ban, place int) bool {
	for _, length := range s.lengths {
		if length > ban.Source.Bits() {
			continue
		}
		within := netip.PrefixFrom(ban.Source.Addr(), length).Masked()
		for _, tag := range [...]string{"", ban.Tag} {
			if before, ok := s.lifts[lift{within, tag}]; ok && place < before {
				return true
			}
		}
	}
	return false
}

// finish leaves what held at a moment, and each ban once.
func (s *State) finish(moment time.Time) {
	if s.applyLifts(); !s.ConfirmBy.IsZero() && !s.ConfirmBy.After(moment) {
		s.Setting, s.ConfirmBy = s.Confirmed, time.Time{}
	}
	s.Bans, s.Waiting = longest(s.Bans, moment), longest(s.Waiting, moment)
}

func longest(bans []Ban, moment time.Time) []Ban {
	bans = slices.DeleteFunc(bans, func(b Ban) bool { return !b.HoldsAt(moment) })
	slices.SortFunc(bans, func(a, b Ban) int {
		if order := a.Source.Compare(b.Source); order != 0 {
			return order
		}
		return cmp.Or(cmp.Compare(a.Tag, b.Tag), falseFirst(a.UntilReboot, b.UntilReboot),
			falseFirst(b.Until.IsZero(), a.Until.IsZero()), b.Until.Compare(a.Until))
	})
	return slices.CompactFunc(bans, func(a, b Ban) bool {
		return a.Source == b.Source && a.Tag == b.Tag && a.UntilReboot == b.UntilReboot
	})
}

func falseFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case b:
		return -1
	}
	return 1
}
