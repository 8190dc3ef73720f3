package agent

import (
	"sync"
	"time"

	"github.com/xdplimit/xdplimit/control"
)

// What was learnt is saved at intervals that double from the first to the longest. It is also saved
// when an overload begins, since that is when people reboot, and when the agent stops.
const firstCalmGap, longestCalmGap = 5 * time.Second, 5 * time.Minute

// calmKeeper saves in the background, so that a slow disk holds up no look.
type calmKeeper struct {
	saved      time.Time
	gap        time.Duration
	overloaded bool // at the last save, and ever since

	saving  sync.Mutex
	failing bool
}

func (a *agent) keepCalm(status *control.Status) {
	k, overloaded := &a.calmKeeper, len(status.Overloaded) > 0
	if k.saved.IsZero() {
		k.saved, k.gap = time.Now(), firstCalmGap
	}
	k.overloaded = k.overloaded && overloaded
	since := time.Since(k.saved)
	if since < k.gap && (!overloaded || k.overloaded || since < min(k.gap/8, 30*time.Second)) || !k.saving.TryLock() {
		return
	}
	k.saved, k.gap, k.overloaded = time.Now(), min(2*k.gap, longestCalmGap), overloaded
	go func() {
		defer k.saving.Unlock()
		a.saveCalm()
	}()
}

func (a *agent) saveCalmAtExit() {
	a.calmKeeper.saving.Lock()
	defer a.calmKeeper.saving.Unlock()
	a.saveCalm()
}

func (a *agent) saveCalm() {
	limiter, err := a.openLimiter()
	if err != nil {
		return // the next look says why
	}
	defer limiter.Close()
	if err = limiter.Plumbing().SaveCalm(); err != nil && !a.calmKeeper.failing && !isDetached(err) {
		a.Log.Warn("cannot save what was learnt of the clients, so a reboot would lose it", "error", err)
	}
	a.calmKeeper.failing = err != nil
}
