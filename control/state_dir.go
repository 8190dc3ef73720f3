package control

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"github.com/xdplimit/xdplimit/control/history"
)

// StateDir returns the state folder, or "" if the limiter has none.
func (l Plumbing) StateDir() string { return cmp.Or(l.stateDir, l.keeping().StateDir) }

// UseStateDir makes this handle look for the state folder at another path, as it must from another container.
func (l Plumbing) UseStateDir(dir string) { l.stateDir = dir }

// adopt gives the limiter a state folder, and notes what an earlier limiter left there.
func (l *Limiter) adopt(stateDir string, running bool) error {
	k := keeping{StateDir: absolute(stateDir), Namespace: history.Namespace()}
	store := l.storeOf(k)
	saved, err := store.Now()
	saved.Suspend()
	saved.Waiting = slices.DeleteFunc(saved.Waiting, func(b history.Ban) bool { return !b.HoldsAt(time.Now()) })
	byRules, rulesErr := store.SavedRuleBans()
	k.Waiting, k.Unread, saved.Damage = len(saved.Waiting)+len(byRules), err != nil, errors.Join(saved.Damage, rulesErr)
	k.VouchesWait = store.HasVouches()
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
func (l Plumbing) KeepHistoryIn(stateDir string) error {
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

// Saved is what needs a person's attention in the history.
type Saved struct {
	Waiting int    // bans of an earlier boot that no agent has restored
	Vouches bool   // there may be such vouches too
	Copy    string // the file with the policy that was set by hand then, unless it has been applied or removed
	Damage  string
	Failure string // why changes are not recorded
}

// Saved reads no record.
func (l Plumbing) Saved() Saved {
	k := l.keeping()
	saved := Saved{Waiting: k.Waiting, Vouches: k.VouchesWait, Damage: k.Damage, Failure: k.Failure}
	if k.Copy != "" {
		saved.Copy = l.storeOf(k).CopyPath()
	}
	return saved
}

func absolute(dir string) string {
	if path, err := filepath.Abs(dir); err == nil {
		return path
	}
	return dir
}
