package agent

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
	"github.com/xdplimit/xdplimit/loader"
	"github.com/xdplimit/xdplimit/maps"
)

// wrongClock stands in for a wrong date, since no namespace has a date of its own.
type wrongClock struct {
	maps.SystemClock
	ahead time.Duration
}

func (c wrongClock) UnixOffset() uint64 { return c.SystemClock.UnixOffset() + uint64(c.ahead) }

// commitAt commits the live setting as a host with a wrong date would.
func commitAt(t *testing.T, host *testbed.Host, ahead, confirmWithin time.Duration) {
	t.Helper()
	host.In(t, func() error {
		folder, err := loader.Locate(host.BPFFS)
		if err != nil {
			return err
		}
		m, err := maps.Open(folder.Pins, wrongClock{ahead: ahead})
		if err != nil {
			return err
		}
		live, err := m.Live()
		if err != nil {
			return err
		}
		plan, err := m.Plan(live.Setting)
		if err != nil {
			return err
		}
		return errors.Join(m.Commit(plan, confirmWithin), m.Close())
	})
}

func TestFixedWindowsFollowADateThatIsSetForward(t *testing.T) {
	t.Parallel()
	host, client := testbed.Pair(t)
	file := policyFile(t, "rules: [{name: quota, ports: [9000], limits: [{rate: 10/day, algorithm: fixed-window}]}]")
	host.Run(t, "attach", "eth0", "--policy", file)
	wantLeftAlone := func(what string) {
		withLimiter(t, host, func(l control.Plumbing) error {
			followed, err := l.FollowClock()
			if followed {
				t.Errorf("it committed again after %s", what)
			}
			return err
		})
	}
	commitAt(t, host, time.Hour, 0)
	wantLeftAlone("the date was set back")
	commitAt(t, host, -time.Hour, time.Hour)
	wantLeftAlone("a change that waits to be confirmed")

	commitAt(t, host, -48*time.Hour, 0)
	delivered(t, host, client) // which uses up the wrong day's quota
	history := host.Run(t, "history", "--json")
	startAgent(t, host).awaitLog("aligned the fixed windows")
	if got := delivered(t, host, client); got < 10 || got > 20 { // midnight may pass
		t.Errorf("%d packets arrived, want today's 10", got)
	}
	wantLeftAlone("the windows were aligned")
	if host.Run(t, "history", "--json") != history || strings.Contains(host.Run(t, "status"), "by hand") {
		t.Error("it counts as a change")
	}
}
