package control

import (
	"cmp"
	"errors"
	"time"

	"golang.org/x/sys/unix"

	"github.com/xdplimit/xdplimit/control/history"
	"github.com/xdplimit/xdplimit/maps"
	"github.com/xdplimit/xdplimit/policy"
)

const historyNote = "history"

// keeping says where the history is. It is pinned, so that every program that changes the limiter writes the same one.
type keeping struct {
	StateDir  string `json:"state_dir"`
	Namespace string `json:"namespace"`
	Waiting   int    `json:"waiting,omitempty"` // saved bans that are yet to be restored
	Copy      string `json:"copy,omitempty"`    // as in history.Setting
	Damage    string `json:"damage,omitempty"`  // found when the limiter started

	VouchesWait bool `json:"vouches_wait,omitempty"` // some may be saved, and no agent has restored them

	Unread  bool `json:"unread,omitempty"`  // the folder could not be read yet, so nothing may be written
	Started bool `json:"started,omitempty"` // the log tells this limiter's bans from the earlier one's

	// A record is missing, so the history must begin again from the limiter's own state.
	Failure string    `json:"failure,omitempty"`
	RetryAt time.Time `json:"retry_at,omitzero"`
}

func (l *Limiter) keeping() (k keeping) {
	if l.Plumbing().ReadNote(historyNote, &k) != nil {
		k.Namespace = history.Namespace()
	}
	return k
}

func (l *Limiter) storeOf(k keeping) history.Store {
	return history.In(cmp.Or(l.stateDir, k.StateDir), k.Namespace)
}

// History returns the limiter's history, which has no meaning unless it has a state folder.
func (l Plumbing) History() history.Store { return l.storeOf(l.keeping()) }

// Via returns a handle whose changes the history ascribes to something, such as "the fleet".
// It shares this one's descriptors, so close only one of the two.
func (l Plumbing) Via(what string) *Limiter {
	return &Limiter{folder: l.folder, maps: l.maps, stateDir: l.stateDir, via: what, gathered: l.gathered}
}

// Unrecorded says why the last change through this handle is in force but not in the history, or is nil.
func (l Plumbing) Unrecorded() error { return l.unrecorded }

func (l *Limiter) stamp(r history.Record) history.Record {
	r.Time, r.By = time.Now(), history.Self()
	r.By.Via = l.via
	return r
}

// record adds what has been done to the history. A failure undoes nothing, and is noted for status and the agent.
func (l *Limiter) record(build func(*keeping, history.Store) (history.Record, error)) {
	before := l.keeping()
	if cmp.Or(l.stateDir, before.StateDir) == "" {
		return
	}
	k, store := before, l.storeOf(before)
	r, err := build(&k, store)
	if l.unrecorded = cmp.Or(l.add(&k, l.stamp(r)), err); l.unrecorded != nil {
		k.Failure = l.unrecorded.Error()
	}
	if k != before {
		l.unrecorded = errors.Join(l.unrecorded, l.putNote(historyNote, k))
	}
}

func (l *Limiter) add(k *keeping, r history.Record) error {
	if k.Unread && l.stateDir == "" {
		return errors.New(k.Failure)
	}
	store := l.storeOf(*k)
	err := store.Add(r)
	switch {
	case errors.Is(err, history.ErrEmpty):
		if err = l.beginHistory(k); err == nil {
			r.Time = time.Now()
			err = store.Add(r)
		}
	case err != nil:
	case r.Kind == history.Start:
		if k.Started = true; k.Damage != "" { // so that the next boot does not tell of it again
			err = l.beginHistory(k)
		}
	case k.Failure != "" && time.Now().After(k.RetryAt):
		err = l.beginHistory(k)
	}
	return err
}

// beginHistory starts a file from what is in force. That may be a million bans, so tries take at most a hundredth of the time.
func (l *Limiter) beginHistory(k *keeping) error {
	start, store := time.Now(), l.storeOf(*k)
	defer func() { k.RetryAt = time.Now().Add(100 * time.Since(start)) }()
	live, err := l.live()
	if err != nil {
		return err
	}
	saved, err := store.Now()
	if err != nil {
		return err
	}
	state := &history.State{}
	if !k.Started {
		saved.Suspend()
	}
	if k.Waiting > 0 {
		state.Waiting = saved.Waiting
	}
	if state.Setting, err = l.settingFor(store, live.Setting, k); err != nil {
		return err
	}
	if live.Pending > 0 {
		state.ConfirmBy = l.maps.Date(live.Manifest.Deadline)
		if state.Confirmed, err = l.settingFor(store, live.Manifest.Fallback.Setting, k); err != nil {
			return err
		}
	}
	if state.Bans, err = l.bansByHand(live, saved); err == nil {
		err = store.Begin(state)
	}
	if err == nil {
		k.Failure, k.Started = "", true
	}
	return err
}

func (l *Limiter) settingFor(store history.Store, s maps.Setting, k *keeping) (*history.Setting, error) {
	edited, differsFrom := s.Origin.Drift(s.Policy, time.Now())
	fromFlags := cmp.Or(s.Origin.Kind, FromFlags) == FromFlags && !s.Policy.Equal(policy.New())
	if k.Copy != "" && k.Copy == s.Policy.WrittenHash() {
		k.Copy = ""
	}
	setting := &history.Setting{Policy: s.Policy, Shed: s.Shed, Copy: k.Copy, ByHand: fromFlags || edited || differsFrom != ""}
	return setting, store.KeepLists(s.Policy, l.maps.PackedList)
}

func describe(before, after maps.Setting) []policy.Change {
	changes := policy.Diff(before.Policy, after.Policy)
	if before.Shed != after.Shed {
		changes = append(changes, policy.Change{
			Subject: "shed", Before: string(cmp.Or(before.Shed, "off")), After: string(cmp.Or(after.Shed, "off")),
		})
	}
	return changes
}

func (l *Limiter) recordChange(c *change, kind history.Kind) {
	if c.DryRun || c.plan == nil || kind == history.Change && len(c.changes) == 0 && c.after.Origin == c.before().Origin {
		return
	}
	l.record(func(k *keeping, store history.Store) (r history.Record, err error) {
		r = history.Record{Kind: kind, Changes: c.changes, Forced: c.Force}
		if c.ConfirmWithin > 0 {
			r.ConfirmBy = time.Now().Add(c.ConfirmWithin)
		}
		if kind == history.Start {
			r.Booted = bootTime()
		}
		r.Setting, err = l.settingFor(store, c.after, k)
		return r, err
	})
}

func bootTime() time.Time {
	var since unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &since) // fails only for a bad clock or pointer
	return time.Now().Add(-time.Duration(since.Nano()))
}

func (l *Limiter) recordAttach(c *change, stateDir string, linked []string) {
	var attached []policy.Change
	for _, name := range linked {
		attached = append(attached, policy.Change{Subject: "interface", After: name})
	}
	if stateDir != "" && l.keeping().StateDir == "" {
		if l.unrecorded = l.adopt(stateDir, c.live != nil); l.unrecorded != nil {
			return
		}
	}
	if c.live == nil {
		c.changes = append(attached, c.changes...)
		l.recordChange(c, history.Start)
		return
	}
	if len(attached) > 0 {
		l.record(func(*keeping, history.Store) (history.Record, error) {
			return history.Record{Kind: history.Change, Changes: attached}, nil
		})
	}
	l.recordChange(c, history.Change)
}
