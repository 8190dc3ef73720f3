package agent

import (
	"errors"
	"maps"
	"runtime/debug"
	"slices"
	"time"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/internal/base/backoff"
)

// awaited is an interface to attach to as soon as that can be done.
type awaited struct {
	xdp        control.XDPMode
	replaces   bool // one of its name that is gone, or was renamed
	missing    bool // and the log has said so
	retry      backoff.Backoff
	retryIndex int // a new interface of the name is tried at once
}

func (a *agent) await(names []string) {
	for _, name := range names {
		a.awaited[name] = &awaited{xdp: a.XDP}
	}
}

// mend attaches to interfaces that have appeared, and reports whether it may have changed anything.
func (a *agent) mend(status *control.Status) (acted bool) {
	a.awaitGone(status.Interfaces)
	due := map[control.XDPMode][]string{}
	for _, name := range slices.Sorted(maps.Keys(a.awaited)) {
		if w := a.awaited[name]; a.isDue(name, w) {
			due[w.xdp], acted = append(due[w.xdp], name), true
		}
	}
	for xdp, names := range due {
		a.attachAwaited(names, xdp)
	}
	a.mendReplies()
	if acted {
		debug.FreeOSMemory()
	}
	return acted
}

// mendReplies has to read every route, of which a router has a million. So it
// takes at most a hundredth of the time.
func (a *agent) mendReplies() {
	const leastGap, gapAfterFailure = 3 * time.Second, time.Minute
	start := time.Now()
	if start.Before(a.repliesDue) {
		return
	}
	needed, err := a.limiter.Plumbing().MendReplies()
	a.repliesDue = time.Now().Add(max(leastGap, 100*time.Since(start)))
	if err != nil && !isDetached(err) {
		a.Log.Warn("some replies are limited like other traffic", "error", err)
		a.repliesDue = a.repliesDue.Add(gapAfterFailure)
	} else if needed && err == nil {
		a.Log.Info("put the egress program first where it was missing or overtaken")
	}
}

// awaitGone waits for the successor of each deleted interface, until it is detached by hand.
// A renamed interface is still filtered, so its successor is wanted only once there is one.
func (a *agent) awaitGone(interfaces []control.Interface) {
	wanted := map[string]control.XDPMode{}
	for _, i := range interfaces {
		if i.Gone {
			wanted[i.Name] = i.Requested
		} else if i.FormerName != "" && hasSuccessor(i, interfaces) {
			wanted[i.FormerName] = i.Requested
		}
	}
	for name, xdp := range wanted {
		if a.awaited[name] == nil {
			a.awaited[name] = &awaited{xdp: xdp, replaces: true}
		}
	}
	maps.DeleteFunc(a.awaited, func(name string, w *awaited) bool {
		_, stillWanted := wanted[name]
		return w.replaces && !stillWanted
	})
}

// hasSuccessor reports whether an interface that is not filtered has taken a renamed one's name.
func hasSuccessor(renamed control.Interface, interfaces []control.Interface) bool {
	_, indexes := present([]string{renamed.FormerName})
	return len(indexes) > 0 && !slices.ContainsFunc(interfaces, func(i control.Interface) bool { return i.Index == indexes[0] && !i.Gone })
}

// isDue reports whether an awaited interface is there, and it is time to try it.
func (a *agent) isDue(name string, w *awaited) bool {
	_, indexes := present([]string{name})
	if len(indexes) == 0 {
		if !w.missing {
			a.Log.Warn("waiting for an interface that does not exist", "interface", name)
		}
		w.missing = true
		return false
	}
	if w.retryIndex != indexes[0] {
		w.retry, w.retryIndex = backoff.Backoff{}, indexes[0]
	}
	return w.retry.Due(time.Now())
}

// attachAwaited takes all in one attach, since each looks at every interface of the host.
// If that fails it takes them by halves, so that one that refuses holds up no other.
func (a *agent) attachAwaited(names []string, xdp control.XDPMode) {
	switch err := a.join(names, xdp); {
	case err == nil:
		for _, name := range names {
			delete(a.awaited, name)
		}
	case len(names) == 1:
		a.Log.Error("cannot attach", "interface", names[0], "error", err)
	default:
		a.attachAwaited(names[:len(names)/2], xdp)
		a.attachAwaited(names[len(names)/2:], xdp)
	}
}

// upgrade brings the running limiter up to this binary's version. That is done only
// at a start or a reload, since another version that appears later may be newer.
func (a *agent) upgrade() {
	if status, err := a.status(); !errors.Is(err, control.ErrOtherVersion) && (err != nil || !status.Outdated) {
		return
	}
	if outcome, err := control.Upgrade(a.BPFFS, a.options()); err != nil {
		a.Log.Error("cannot upgrade; the running program stays", "error", err)
	} else {
		a.logAttach(outcome)
	}
}

func (a *agent) join(names []string, xdp control.XDPMode) error {
	limiter, outcome, err := control.Attach(a.BPFFS, control.Attachment{Interfaces: names, XDP: xdp, Options: a.options()})
	if err != nil {
		return reword(err)
	}
	a.logAttach(outcome)
	return limiter.Close()
}

func (a *agent) logAttach(outcome *control.Outcome) {
	outcome.LogWarnings(a.Log)
	if outcome.Upgraded {
		a.Log.Info("upgraded the program in place")
	}
}
