package agent

import (
	"slices"
	"time"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/internal/integrations/kubernetes"
)

// lapseAfter leaves the next pod time to pull its image.
const lapseAfter = 15 * time.Minute

// leave is the agent's last act. The limiter stays for the next agent. A pod cannot know that one
// will come, so its limiter lapses if none does, and is detached if none can.
func (a *agent) leave() error {
	a.saveCalmAtExit()
	if a.DaemonSet == "" || a.open() != nil {
		a.Log.Info("stopping; the limiter stays as it is")
		return nil
	}
	a.stopHolder()
	if err := a.limiter.Plumbing().Lapse(lapseAfter); err != nil {
		a.Log.Error("the limiter will not lapse", "error", err, "remedy", `if no pod follows, run "xdplimit detach" on this node`)
	} else {
		a.Log.Info("stopping; the limiter will only observe unless an agent starts in time", "within", lapseAfter)
	}
	removed, err := kubernetes.IsRemoved(a.DaemonSet)
	if err != nil {
		a.Log.Warn("cannot tell a rollout from an uninstall", "error", err)
	} else if removed {
		a.Log.Info("the DaemonSet is removed, so the limiter is detached")
		if _, err := control.Detach(a.BPFFS, nil); !isDetached(err) {
			return err
		}
	}
	return nil
}

// resume takes back the lapse that the last pod left.
func (a *agent) resume() {
	if a.open() != nil {
		return // converge tells of that
	}
	if err := a.limiter.Plumbing().Resume(); err != nil {
		a.Log.Error("cannot keep the limiter from lapsing into observe mode", "error", err)
	}
}

// detachInherited takes the limiter off the interfaces that the pod is not configured for, and reports whether there were any.
// It waits until one of the pod's own is filtered, since the limiter's state would go with its last interface.
func (a *agent) detachInherited(status *control.Status) (acted bool) {
	if !a.inherited {
		return false
	}
	others, ownFiltered := a.otherInterfaces(status.Interfaces)
	if a.inherited = !ownFiltered; a.inherited || len(others) == 0 {
		return false
	}
	if _, err := control.Detach(a.BPFFS, others); err != nil {
		a.Log.Error("cannot detach the interfaces that are not configured", "interfaces", others, "error", err,
			"remedy", `run "xdplimit detach" with their names on this node`)
	} else {
		a.Log.Info("detached the interfaces that are not configured", "interfaces", others)
	}
	return true
}

// otherInterfaces names those that are not configured, by their name, an alternative one or a former one.
func (a *agent) otherInterfaces(all []control.Interface) (others []string, ownFiltered bool) {
	_, indexes := present(a.Interfaces)
	for _, i := range all {
		if slices.Contains(a.Interfaces, i.Name) || slices.Contains(a.Interfaces, i.FormerName) || !i.Gone && slices.Contains(indexes, i.Index) {
			ownFiltered = ownFiltered || !i.Gone
		} else {
			others = append(others, i.Name)
		}
	}
	return others, ownFiltered
}
