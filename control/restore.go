package control

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/xdplimit/xdplimit/control/guard"
	"github.com/xdplimit/xdplimit/control/history"
	"github.com/xdplimit/xdplimit/maps"
	"github.com/xdplimit/xdplimit/policy"
)

// adopt gives the limiter a state folder, and notes what an earlier limiter left there.
func (l *Limiter) adopt(stateDir string, running bool) error {
	k := keeping{StateDir: absolute(stateDir), Namespace: history.Namespace()}
	store := l.storeOf(k)
	saved, err := store.Now()
	saved.Suspend()
	saved.Waiting = slices.DeleteFunc(saved.Waiting, func(b history.Ban) bool { return !b.HoldsAt(time.Now()) })
	k.Waiting, k.Unread = len(saved.Waiting), err != nil
	if last := saved.Confirmed; last != nil {
		if k.Copy = last.Copy; last.ByHand && !l.hasPolicyOf(last) {
			k.Copy = last.Policy.WrittenHash()
			if err := store.KeepCopy(last.Policy); err != nil {
				k.Copy, saved.Damage = "", errors.Join(saved.Damage, fmt.Errorf("the policy that was set by hand has no copy: %w", err))
			}
		}
	}
	if saved.Damage != nil {
		k.Damage = saved.Damage.Error()
	}
	if err == nil && running { // it has no Start there, and has bans and a policy that the folder lacks
		err = l.beginHistory(&k)
	}
	if err != nil {
		k.Failure = err.Error()
	}
	return errors.Join(err, l.putNote(historyNote, k))
}

func (l *Limiter) hasPolicyOf(s *history.Setting) bool {
	live, err := l.Policy()
	return err == nil && live.WrittenHash() == s.Policy.WrittenHash()
}

// KeepHistoryIn moves the history to the agent's folder if it is elsewhere, and
// mends it if a record is missing. It takes the lock only if there is work.
func (l *Limiter) KeepHistoryIn(stateDir string) error {
	switch k := l.keeping(); {
	case k.StateDir != absolute(stateDir):
		return l.locked(func() error { return l.adopt(stateDir, true) })
	case k.Failure == "":
		return nil
	case time.Now().Before(k.RetryAt):
		return errors.New(k.Failure)
	}
	return l.locked(func() error {
		k := l.keeping()
		if k.Unread {
			return l.adopt(stateDir, true)
		}
		err := l.beginHistory(&k)
		return errors.Join(err, l.putNote(historyNote, k))
	})
}

// Restored is what RestoreBans did.
type Restored struct {
	Bans    int
	Refused []string // the harm that the bans which were left out would do
}

// RestoreBans brings back the bans of an earlier boot, through the guard. It does so once for a limiter, and then returns nil.
func (l *Limiter) RestoreBans() (restored *Restored, err error) {
	if l.keeping().Waiting == 0 {
		return nil, nil
	}
	err = l.locked(func() error {
		saved, err := l.History().Now()
		if err != nil {
			return err
		}
		if !l.keeping().Started {
			saved.Suspend()
		}
		restored = &Restored{}
		safe, leftOut, err := l.guardRestored(saved.Waiting, restored)
		bans := remaining(safe, time.Now())
		if err == nil {
			err = l.maps.AddBans(bans)
		}
		if restored.Bans = len(bans); err != nil {
			return err
		}
		l.record(func(k *keeping, _ history.Store) (history.Record, error) {
			k.Waiting = 0
			return history.Record{Kind: history.Restore, Count: len(bans), Bans: leftOut}, nil
		})
		return nil
	})
	return restored, err
}

// guardRestored leaves out the bans that would cut off a protected peer: one that they covered when they were made, or one that there is now.
func (l *Limiter) guardRestored(saved []history.Ban, restored *Restored) (safe, leftOut []history.Ban, err error) {
	p, err := l.Policy()
	if err != nil {
		return nil, nil, err
	}
	leaveOut := func(cutsOff func(history.Ban) bool) {
		saved = slices.DeleteFunc(saved, func(b history.Ban) bool {
			if !cutsOff(b) {
				return false
			}
			leftOut = append(leftOut, b)
			return true
		})
	}
	leaveOut(func(b history.Ban) bool { return b.Protected.IsValid() && !isAllowed(p, b.Protected) })
	for _, b := range leftOut {
		restored.Refused = append(restored.Refused,
			fmt.Sprintf("a ban of %s would cut off %s, which had an SSH session or was the gateway or Redis", b.Source, b.Protected))
	}
	for {
		sources := make([]netip.Prefix, len(saved))
		for i := range saved {
			sources[i] = saved[i].Source
		}
		_, err = l.guardBan(sources, Options{})
		refusal, refused := errors.AsType[*guard.Refusal](err)
		if !refused {
			return saved, leftOut, err
		}
		restored.Refused = append(restored.Refused, refusal.Harm())
		leaveOut(func(b history.Ban) bool { return b.Source.Contains(refusal.Protected.Peer.Addr().WithZone("")) })
	}
}

func isAllowed(p *policy.Policy, addr netip.Addr) bool {
	entry, _ := p.Allow.Find(addr) // a list that cannot be read allows nobody
	return entry != nil
}

func remaining(saved []history.Ban, now time.Time) []NewBan {
	bans := make([]NewBan, 0, len(saved))
	for _, b := range saved {
		if b.Until.IsZero() {
			bans = append(bans, NewBan{Source: b.Source, Tag: b.Tag, Length: Forever})
		} else if b.HoldsAt(now) {
			bans = append(bans, NewBan{Source: b.Source, Tag: b.Tag, Length: b.Until.Sub(now)})
		}
	}
	return bans
}

// Saved is what needs a person's attention in the history.
type Saved struct {
	Waiting int    // bans of an earlier boot that no agent has restored
	Copy    string // the file with the policy that was set by hand then, unless it has been applied or removed
	Damage  string
	Failure string // why changes are not recorded
}

// Saved reads no record.
func (l *Limiter) Saved() Saved {
	k := l.keeping()
	saved := Saved{Waiting: k.Waiting, Damage: k.Damage, Failure: k.Failure}
	if k.Copy != "" {
		saved.Copy = l.storeOf(k).CopyPath()
	}
	return saved
}

// SaveCalm writes what the program has learnt in calm to the state folder, for the next boot's first attach.
func (l *Limiter) SaveCalm() error {
	calm, err := Reread(l, func(l *Limiter) (*maps.Calm, error) {
		live, err := l.live()
		if err != nil {
			return nil, err
		}
		return l.maps.Calm(live.Generation)
	})
	if calm == nil || err != nil || l.StateDir() == "" {
		return err
	}
	return l.History().KeepCalm(calm)
}

// recallCalm is for a first attach, which goes on without it if it cannot be read.
func (l *Limiter) recallCalm(c *change, stateDir string) error {
	if c.live != nil || stateDir == "" {
		return nil
	}
	calm, err := history.In(stateDir, history.Namespace()).Calm()
	if c.warn("restore what it had learnt", err); calm == nil {
		return nil
	}
	return l.maps.Recall(c.plan, calm)
}
