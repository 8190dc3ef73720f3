package impact

import (
	"strings"
	"testing"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/policy"
)

func TestAdviceIsToRaiseALimitOnlyIfAFixedOneIsShort(t *testing.T) {
	host, subnet := policy.LimitID{Per: policy.PerHost}, policy.LimitID{Rule: "dns", Per: policy.PerSubnet}
	var counts Counts
	counts.Overload, counts.Regular.Packets, counts.Regular.Refused = 1, 100, 50
	for name, c := range map[string]struct {
		holds      int
		capacity   []policy.Limit
		overloaded []policy.LimitID
		raise      bool
	}{
		"a hold":                {1, nil, []policy.LimitID{host}, false},
		"a hold and a subnet":   {1, nil, []policy.LimitID{subnet, host}, true},
		"a fixed capacity":      {0, make([]policy.Limit, 1), []policy.LimitID{host}, true},
		"a hold and a capacity": {1, make([]policy.Limit, 1), []policy.LimitID{host}, true},
	} {
		status := &control.Status{Policy: policy.New(), Holds: make([]control.LiveHold, c.holds), Overloaded: c.overloaded}
		status.Policy.Capacity = c.capacity
		if action := counts.Report(SettingOf(status, true)).Action; action == "" || strings.Contains(action, "raise") != c.raise {
			t.Errorf("with %s short, the advice is %q", name, action)
		}
	}
}
