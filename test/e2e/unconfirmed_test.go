package e2e

import (
	"strings"
	"testing"
	"time"

	"github.com/xdplimit/xdplimit/internal/demo/lab"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
)

// reachability returns a function that says whether the client's datagrams arrive. It starts no process.
func reachability(t *testing.T, server, client *testbed.Host) func() bool {
	sink := server.Listen(t, 9000)
	return func() bool {
		client.Blast(t, lab.Flood{Packet: client.UDP(server.Host, 9000), Count: 1})
		return sink.Take().Total() > 0
	}
}

func TestUnconfirmedChangeIsRolledBackWithNoProcessAlive(t *testing.T) {
	t.Parallel()
	closed := policyFileOf(t, "rules: [{name: closed, action: drop}]")
	for _, change := range [][]string{{"deny", "192.0.2.2"}, {"apply", closed}, {"shed", "normal"}} {
		t.Run(change[0], func(t *testing.T) {
			t.Parallel()
			server, client := testbed.Pair(t)
			reachable := reachability(t, server, client)
			server.Run(t, "attach", "eth0", "--rate", "1000/s")
			before := server.Run(t, "policy")

			server.Run(t, append(change, "--confirm-within", "8s")...)
			if reachable() {
				t.Fatal("the change is not in force")
			}
			testbed.Eventually(t, "the change to be rolled back", reachable)

			if result := server.Try(t, "confirm"); result.Status == 0 || !reachable() {
				t.Errorf("a late confirm did not fail: %+v", result)
			}
			if after := server.Run(t, "policy"); after != before {
				t.Errorf("the policy is not the earlier one:\n%s", after)
			}
		})
	}
}

func TestConfirmedChangeOutlastsItsDeadline(t *testing.T) {
	t.Parallel()
	server, client := testbed.Pair(t)
	reachable := reachability(t, server, client)
	server.Run(t, "attach", "eth0", "--rate", "1000/s")

	server.Run(t, "deny", "192.0.2.2", "--confirm-within", "8s")
	deadline := time.After(8 * time.Second)
	server.Run(t, "confirm")
	<-deadline
	if reachable() || !strings.Contains(server.Run(t, "policy"), "192.0.2.2") {
		t.Error("a confirmed change was rolled back")
	}
}
