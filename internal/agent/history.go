package agent

import (
	"errors"
	"runtime/debug"
	"time"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/internal/base/backoff"
)

// historian is how far the agent has got with the history.
type historian struct {
	failing bool
	damage  string
	restore backoff.Backoff
	revouch backoff.Backoff

	ruleBans    uint64    // the limiter's count of them at the last walk
	walked      time.Time // those made before this are recorded
	walkDue     time.Time
	owesOneMore bool
}

// keepHistory is the history's part of a look.
func (a *agent) keepHistory(status *control.Status) {
	if a.StateDir == "" {
		return
	}
	h := &a.historian
	err := errors.Join(a.limiter.Plumbing().KeepHistoryIn(a.StateDir), a.recordRuleBans(status))
	if err != nil && !h.failing && !isDetached(err) {
		a.Log.Error("cannot write the history, so a reboot would lose the latest bans; filtering goes on", "error", err)
	} else if err == nil && h.failing {
		a.Log.Info("the history is written again")
	}
	h.failing = err != nil
	saved := a.limiter.Plumbing().Saved()
	if saved.Damage != "" && saved.Damage != h.damage {
		a.Log.Error("some of what was saved before the reboot is lost", "error", saved.Damage)
	}
	if h.damage = saved.Damage; saved.Waiting > 0 && h.restore.Due(time.Now()) {
		a.restoreBans()
	}
	if saved.Vouches && h.revouch.Due(time.Now()) {
		a.restoreVouches()
	}
}

func (a *agent) restoreVouches() {
	defer debug.FreeOSMemory()
	restored, err := a.limiter.Plumbing().RestoreVouches()
	if err != nil {
		a.Log.Error("cannot restore the saved vouches", "error", err)
		return
	}
	a.historian.revouch = backoff.Backoff{}
	if restored > 0 {
		a.Log.Info("restored the saved vouches", "vouches", restored)
	}
}

func (a *agent) restoreBans() {
	defer debug.FreeOSMemory()
	restored, err := a.limiter.Plumbing().RestoreBans()
	if err != nil {
		a.Log.Error("cannot restore the saved bans", "error", err)
	}
	if err != nil || restored == nil {
		return
	}
	a.historian.restore = backoff.Backoff{}
	for _, harm := range restored.Refused {
		a.Log.Warn("left out a saved ban", "why", harm)
	}
	a.Log.Info("restored the saved bans", "bans", restored.Bans)
}

// recordRuleBans walks over the rules' tables when they have news, for at most a fiftieth of the time.
// It stays a moment behind, since the program's clock may, and so one more walk follows the last news.
func (a *agent) recordRuleBans(status *control.Status) error {
	const lag = 100 * time.Millisecond
	h, start := &a.historian, time.Now()
	if h.walked.IsZero() {
		h.walked, h.ruleBans = start, status.AutomaticBans
	}
	news := status.AutomaticBans != h.ruleBans
	if !news && !h.owesOneMore || start.Before(h.walkDue) {
		return nil
	}
	err := a.limiter.Plumbing().RecordRuleBans(h.walked, start.Add(-lag))
	h.ruleBans, h.owesOneMore, h.walked = status.AutomaticBans, news, start.Add(-lag)
	h.walkDue = start.Add(min(50*time.Since(start), 10*time.Second))
	return err
}
