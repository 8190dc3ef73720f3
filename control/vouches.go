package control

import (
	"cmp"
	"net/netip"
	"time"

	"github.com/xdplimit/xdplimit/control/history"
)

// How long a ban and a vouch last if no time is given.
const (
	UsualBanLength   = 10 * time.Minute
	UsualVouchLength = time.Hour
)

// Vouch ranks sources as known for a time, or Forever, at any rate that their limits allow. The tag may be empty.
func (l *Limiter) Vouch(sources []netip.Prefix, tag string, length time.Duration) error {
	for _, source := range sources {
		if err := CheckBan(NewBan{Source: source, Tag: tag, Length: length}); err != nil {
			return err
		}
	}
	return l.locked(func() error {
		err := l.maps.Vouch(sources, tag, length)
		if err == nil && len(sources) > 0 {
			l.recordVouches(history.Vouched, sources, tag, length)
		}
		return err
	})
}

// EndVouches ends those within the prefixes, of one tag or else of all, and returns how many there were.
func (l *Limiter) EndVouches(prefixes []netip.Prefix, tag string) (ended int, err error) {
	err = l.locked(func() (err error) {
		ended, err = l.maps.EndVouches(prefixes, tag)
		if ended > 0 || err == nil && l.keeping().VouchesWait { // the history may have some that the limiter lacks
			l.recordVouches(history.Unvouched, prefixes, tag, Forever)
		}
		return err
	})
	return ended, err
}

// RestoreVouches brings back the vouches of an earlier boot, and returns how many. It does so once for a limiter.
func (l Plumbing) RestoreVouches() (restored int, err error) {
	err = l.locked(func() error {
		k := l.keeping()
		if !k.VouchesWait {
			return nil
		}
		saved, err := l.storeOf(k).SavedVouches()
		if err != nil {
			return err
		}
		vouches := remaining(saved, time.Now())
		if err := l.maps.AddVouches(vouches); err != nil {
			return err
		}
		restored, k.VouchesWait = len(vouches), false
		return l.putNote(historyNote, k)
	})
	return restored, err
}

// GatherVouches makes this handle record its vouches only when it is closed, since a write to the disk
// takes many times as long as a vouch. The handle is then for one goroutine at a time.
func (l Plumbing) GatherVouches() { l.gathered = new([]history.Record) }

func (l *Limiter) recordVouches(kind history.Kind, sources []netip.Prefix, tag string, length time.Duration) {
	r := l.stamp(history.Record{Kind: kind, Count: len(sources)})
	vouch := history.Ban{Tag: tag}
	if length != Forever {
		vouch.Until = r.Time.Add(length)
	}
	for _, source := range sources {
		vouch.Source = source.Masked()
		r.Bans = append(r.Bans, vouch)
	}
	if l.gathered == nil {
		l.unrecorded = l.writeVouches(r)
	} else if all, last := *l.gathered, len(*l.gathered)-1; last >= 0 && all[last].Kind == kind {
		all[last].Count, all[last].Bans = all[last].Count+r.Count, append(all[last].Bans, r.Bans...)
	} else {
		*l.gathered = append(*l.gathered, r)
	}
}

func (l *Limiter) writeVouches(records ...history.Record) (err error) {
	if len(records) == 0 || l.Plumbing().StateDir() == "" {
		return nil
	}
	store := l.Plumbing().History()
	for _, r := range records {
		err = cmp.Or(err, store.AddVouches(r))
	}
	return err
}
