package history

import (
	"errors"
	"net/netip"
	"slices"
	"time"
)

// Filter picks records. Its zero value picks all, whole.
type Filter struct {
	Since    time.Time
	Source   netip.Addr // leaves out the bans and unbans of others
	MostBans int        // of one record
}

// List returns the records that are news to a person, the oldest first, and what was damaged.
func (s Store) List(f Filter) (records []*Record, damage []error, err error) {
	for _, l := range []log{s.changes, s.rules, s.vouches} {
		names, listErr := l.Names()
		err = errors.Join(err, listErr)
		for _, name := range names {
			damaged, readErr := l.read(name, func(r *Record) bool {
				records = f.add(records, r)
				return true
			})
			if err = errors.Join(err, readErr); damaged != nil {
				damage = append(damage, damaged)
			}
		}
	}
	records = append(records, rollbacks(records)...)
	records = slices.DeleteFunc(records, func(r *Record) bool {
		return r.Time.Before(f.Since) || r.Kind == Change && len(r.Changes) == 0
	})
	slices.SortStableFunc(records, func(a, b *Record) int { return a.Time.Compare(b.Time) })
	return records, damage, err
}

func (f Filter) add(records []*Record, r *Record) []*Record {
	if r.Kind == carried || r.Kind == carriedBans || r.Kind == carriedWaiting {
		return records
	}
	if f.Source.IsValid() {
		if r.keepBansOf(f.Source); len(r.Bans) == 0 && slices.Contains([]Kind{Banned, Lifted, Vouched, Unvouched}, r.Kind) {
			return records
		} else if r.Kind == Banned || r.Kind == Vouched {
			r.Count = len(r.Bans)
		}
	}
	if last := len(records) - 1; r.More && last >= 0 && records[last].Time.Equal(r.Time) {
		records[last].Bans = append(records[last].Bans, r.Bans...)
		records, r = records[:last], records[last]
	}
	if f.MostBans > 0 {
		r.Bans = slices.Clone(r.Bans[:min(len(r.Bans), f.MostBans)])
	}
	r.Setting, r.More = nil, false // a policy may have secrets in its URLs
	return append(records, r)
}

// rollbacks returns a record for each change that the program took back by itself.
func rollbacks(records []*Record) (found []*Record) {
	var deadline time.Time
	pass := func(now time.Time) {
		if !deadline.IsZero() && deadline.Before(now) {
			found, deadline = append(found, &Record{Time: deadline, Kind: Rollback}), time.Time{}
		}
	}
	for _, r := range records {
		if r.Kind == Change || r.Kind == Confirm || r.Kind == Start || r.Kind == Stop {
			pass(r.Time)
			deadline = r.ConfirmBy
		}
	}
	pass(time.Now())
	return found
}
