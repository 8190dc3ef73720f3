package history

import (
	"errors"
	"slices"
	"time"
)

// AddVouches records vouches, or their end. It needs no lock. If an end cannot be
// recorded, as on a full disk, it removes the log, because that vouch must not come back.
func (s Store) AddVouches(r Record) error {
	err := s.vouches.addOrBegin(r)
	if err != nil && r.Kind == Unvouched {
		names, _ := s.vouches.Names()
		for _, name := range names {
			err = errors.Join(err, s.vouches.Remove(name))
		}
	}
	return err
}

// HasVouches reports whether any were recorded, and reads none.
func (s Store) HasVouches() bool {
	names, _ := s.vouches.Names()
	return len(names) > 0
}

// SavedVouches returns those that outlast a reboot, and that neither time, a removal nor a detach has ended.
func (s Store) SavedVouches() ([]Ban, error) {
	since, err := s.lastDetach()
	if err != nil || since.IsZero() {
		return nil, err
	}
	records, err := s.vouchRecords()
	state := &State{} // vouches add up and end just as bans do
	for _, r := range records {
		if r.Kind == Unvouched {
			state.noteLifts(r.Bans)
		} else if r.Time.After(since) {
			state.Bans = append(state.Bans, r.Bans...)
		}
	}
	state.Suspend()
	return longest(state.Waiting, time.Now()), err
}

// vouchRecords returns them in order. The socket writes its vouches late, so each goes before any record with a later time.
// An end is never moved like that, or a clock that was set back would undo it.
func (s Store) vouchRecords() (records []*Record, err error) {
	err = s.vouches.each(func(r *Record) {
		place := len(records)
		for r.Kind == Vouched && place > 0 && records[place-1].Time.After(r.Time) {
			place--
		}
		records = slices.Insert(records, place, r)
	})
	return records, err
}

// lastDetach returns its time, or else that of the oldest record, before which there may have been one.
func (s Store) lastDetach() (last time.Time, err error) {
	err = s.changes.each(func(r *Record) {
		if last.IsZero() || r.Kind == Stop {
			last = r.Time
		}
	})
	return last, err
}
