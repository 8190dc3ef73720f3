package agent

import (
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
)

func TestAPodsLimiterLapsesUntilTheNextAgent(t *testing.T) {
	t.Parallel()
	host, client := testbed.Pair(t)
	file := policyFile(t, "capacity: auto\nrules: [{name: shut, ports: [9000], action: drop, mode: enforce}, {name: paced, limits: [{rate: 9/s}]}]")
	waits := func() bool { return strings.Contains(host.Run(t, "status", "--json"), `"confirm_by"`) }
	agent := startAgent(t, host, "eth0", "--policy", file, "--daemonset", "it") // with no API server to ask
	host.Run(t, "ban", client.IPv4.String())
	hash := liveHash(t, host)
	if agent.stop(syscall.SIGTERM); !waits() || delivered(t, host, client) != 0 {
		t.Fatal("between two pods, the limiter has no deadline or does not filter")
	}
	if agent = startAgent(t, host, "eth0", "--policy", file); waits() {
		t.Fatal("the next agent left the deadline")
	}
	agent.stop(syscall.SIGTERM)

	withLimiter(t, host, func(l control.Plumbing) error { return l.Lapse(time.Millisecond) })
	testbed.Eventually(t, "the lapse", func() bool { return !waits() })
	if got := delivered(t, host, client); got != 100 {
		t.Errorf("%d of 100 packets passed a lapsed limiter", got)
	}
	if startAgent(t, host, "eth0", "--policy", file); liveHash(t, host) != hash || delivered(t, host, client) != 0 {
		t.Error("the next agent did not put the policy back in force")
	}
}

func TestAPodDetachesTheInterfacesThatAreNotItsOwn(t *testing.T) {
	t.Parallel()
	host, client := testbed.Pair(t)
	addInterfaces(t, host, client, 3)
	host.Exec(t, "ip link property add dev eth0 altname uplink")
	host.Run(t, "attach", "port0", "port1", "--rate", "1000/s")
	host.Run(t, "ban", client.IPv4.String())
	for _, step := range []struct{ args, want string }{
		{"port2", "port0 port1 port2"},
		{"--daemonset it", "port0 port1 port2"},
		{"absent --daemonset it", "port0 port1 port2"},
		{"port1 absent --daemonset it", "port1"},
		{"uplink --daemonset it", "eth0"},
	} {
		startAgent(t, host, strings.Fields(step.args)...).stop(syscall.SIGKILL)
		if got := strings.Join(filtered(t, host), " "); got != step.want {
			t.Fatalf("after agent %s, it filters %s, want %s", step.args, got, step.want)
		}
	}
	if delivered(t, host, client) != 0 || strings.Contains(host.Run(t, "history"), "restored") {
		t.Error("the limiter did not keep its state")
	}
}
