package queue

import (
	"testing"

	"github.com/xdplimit/xdplimit/internal/testbed"
)

func TestIngressChainOfNftablesIsNeverBypassed(t *testing.T) {
	for name, c := range map[string]struct {
		family, hook string
		refused      bool
	}{
		"netdev":            {"netdev", "ingress device eth0", true},
		"one of a list":     {"netdev", "ingress devices = { lo, eth0 }", true},
		"inet":              {"inet", "ingress device eth0", true},
		"another interface": {"netdev", "ingress device lo", false},
		"egress":            {"netdev", "egress device eth0", false},
		"prerouting":        {"inet", "prerouting", false},
	} {
		t.Run(name, func(t *testing.T) {
			host, _ := testbed.Pair(t)
			host.Exec(t, "nft add table "+c.family+" wall; add chain "+c.family+" wall gate { type filter hook "+c.hook+" priority 0; }")
			eth0, before := linkOf(t, host, "eth0"), plumbing(t, host)
			if !c.refused {
				host.In(t, func() error { return Bypassed(eth0) })
				return
			}
			wantError(t, host.Do(func() error { return Install(classifier(t), []int{eth0.Attrs().Index}) }), `"gate"`, `"wall"`, "prerouting")
			if after := plumbing(t, host); after != before {
				t.Errorf("a refusal changed\n%s\ninto\n%s", before, after)
			}
		})
	}
}
