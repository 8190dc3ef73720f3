package agent

import (
	"cmp"
	"time"
)

// hostPeriod is how often the agent looks for new admin ports and subnets. Each look reads every process.
const hostPeriod = 5 * time.Second

// hostCheck remembers the last look at the host.
type hostCheck struct {
	at      time.Time
	failure string // so that it is logged once
}

func (a *agent) followHost(now time.Time) {
	if now.Sub(a.hostCheck.at) < hostPeriod {
		return
	}
	changed, err := a.limiter.Plumbing().FollowHost()
	last := a.hostCheck
	a.hostCheck = hostCheck{at: now}
	if changed {
		a.Log.Info("followed a change of the host's admin ports, subnets or outgoing ports")
	}
	aligned, clockErr := a.limiter.Plumbing().FollowClock()
	if aligned {
		a.Log.Info("aligned the fixed windows, since the date was set forward")
	}
	if err = cmp.Or(err, clockErr); err != nil && !isDetached(err) {
		if a.hostCheck.failure = err.Error(); a.hostCheck.failure != last.failure {
			a.Log.Error("cannot follow a change of the host's admin ports, subnets, outgoing ports or date", "error", reword(err))
		}
	}
}
