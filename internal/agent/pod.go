package agent

import (
	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/internal/integrations/kubernetes"
)

// leave is the agent's last act. The limiter stays for the next agent, unless none will come.
func (a *agent) leave() error {
	if a.DaemonSet != "" {
		removed, err := kubernetes.IsRemoved(a.DaemonSet)
		if err != nil {
			a.Log.Error("cannot tell a rollout from an uninstall", "error", err, "remedy", `after an uninstall, run "xdplimit detach" on this node`)
		} else if removed {
			a.Log.Info("the DaemonSet is removed, so the limiter is detached")
			if _, err := control.Detach(a.BPFFS, nil); !isDetached(err) {
				return err
			}
			return nil
		}
	}
	a.saveCalmAtExit()
	a.Log.Info("stopping; the limiter stays as it is")
	return nil
}
