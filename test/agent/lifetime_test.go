package agent

import (
	"net"
	"net/http"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/xdplimit/xdplimit/internal/demo/lab"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
	"github.com/xdplimit/xdplimit/loader"
	"github.com/xdplimit/xdplimit/maps"
)

func inFolder(t *testing.T, host *testbed.Host, use func(loader.Folder) error) {
	t.Helper()
	host.In(t, func() error {
		folder, err := loader.Locate(host.BPFFS)
		testbed.Check(t, err)
		return use(folder)
	})
}

// programID is of the program that judges packets. The link's own only hands them on.
func programID(t *testing.T, host *testbed.Host) (id uint32) {
	t.Helper()
	inFolder(t, host, func(folder loader.Folder) error {
		programs, err := folder.Get("programs")
		testbed.Check(t, err)
		defer programs.Close()
		return programs.Lookup(uint32(0), &id)
	})
	return id
}

// poseAsAnotherVersion makes the limiter say that another object, with the same structs, is loaded.
func poseAsAnotherVersion(t *testing.T, host *testbed.Host) {
	t.Helper()
	inFolder(t, host, func(folder loader.Folder) error {
		return maps.PutJSON(folder.Pins, "build", loader.Build{Object: "another version", Structs: folder.Build().Structs})
	})
}

func deleteInterface(t *testing.T, host *testbed.Host, name string) {
	t.Helper()
	link, err := host.Netlink.LinkByName(name)
	testbed.Check(t, err)
	testbed.Check(t, host.Netlink.LinkDel(link))
}

func TestWithNoPolicyNothingIsLimited(t *testing.T) {
	t.Parallel()
	host, client := testbed.Pair(t)
	agent := startAgent(t, host, "eth0")
	if got := delivered(t, host, client); got != 100 {
		t.Errorf("%d of 100 arrived", got)
	}
	agent.awaitMetric(`xdplimit_packets_total{reason="within",rule="",verdict="pass"}`, 100)

	host.Run(t, "set", "--rate", "10/day")
	if got := delivered(t, host, client); got != 10 {
		t.Errorf("%d packets passed a limit of 10 that was set by hand", got)
	}
}

func TestStoppingOrKillingChangesNothingForPackets(t *testing.T) {
	t.Parallel()
	host, client := testbed.Pair(t)
	file := policyFile(t, admitting(10))
	if status := startAgent(t, host, "eth0", "--policy", file).stop(syscall.SIGTERM); status != 0 {
		t.Errorf("exit status %d after SIGTERM", status)
	}
	program, total := programID(t, host), delivered(t, host, client)
	startAgent(t, host, "eth0", "--policy", file).stop(syscall.SIGKILL)
	total += delivered(t, host, client)
	agent := startAgent(t, host, "eth0", "--policy", file)
	total += delivered(t, host, client)

	if total != 10 || programID(t, host) != program {
		t.Errorf("%d packets passed a limit of 10, and the program went from %d to %d", total, program, programID(t, host))
	}
	agent.awaitMetric(`xdplimit_packets_total{reason="source",rule="default",verdict="drop"}`, 290)
}

func TestStartUpgradesButNeverUndoesAnUpgrade(t *testing.T) {
	t.Parallel()
	host, client := testbed.Pair(t)
	host.Run(t, "attach", "eth0", "--policy", policyFile(t, admitting(10)))
	total, old := delivered(t, host, client), programID(t, host)
	poseAsAnotherVersion(t, host)

	agent := startAgent(t, host)
	upgraded := programID(t, host)
	if total += delivered(t, host, client); total != 10 || upgraded == old {
		t.Errorf("%d packets passed a limit of 10, and the program went from %d to %d", total, old, upgraded)
	}

	poseAsAnotherVersion(t, host)
	host.Run(t, "shed", "low")
	agent.awaitLog("shedding")
	if programID(t, host) != upgraded {
		t.Error("the running agent replaced a program of another version")
	}
}

func TestRecreatedInterfaceIsAttachedAgain(t *testing.T) {
	t.Parallel()
	host, client := testbed.Pair(t)
	host.Run(t, "attach", "eth0", "--xdp", "generic", "--policy", policyFile(t, admitting(10)))
	agent := startAgent(t, host)
	total := delivered(t, host, client)

	deleteInterface(t, host, "eth0")
	agent.awaitHealth(http.StatusServiceUnavailable, "not filtering eth0")
	agent.awaitMetric(`xdplimit_interface_filtered{interface="eth0",xdp="generic"}`, 0)

	testbed.Check(t, lab.Join(host.Host, client.Host))
	agent.awaitHealth(http.StatusOK, "filtering eth0")
	agent.awaitMetric(`xdplimit_interface_filtered{interface="eth0",xdp="generic"}`, 1)
	if total += delivered(t, host, client); total != 10 {
		t.Errorf("%d packets passed a limit of 10", total)
	}
}

func TestLateInterfaceIsAwaited(t *testing.T) {
	t.Parallel()
	host, client := testbed.Pair(t)
	agent := startAgent(t, host, "eth0", "eth1")
	agent.awaitHealth(http.StatusServiceUnavailable, "not filtering eth1")
	testbed.Check(t, lab.Veth(host.Namespace, "eth1", client.Namespace, "eth1"))
	agent.awaitHealth(http.StatusOK, "filtering eth0, eth1")

	deleteInterface(t, host, "eth1")
	agent.awaitHealth(http.StatusServiceUnavailable, "not filtering eth1")
	host.Run(t, "detach", "eth1")
	agent.awaitHealth(http.StatusOK, "filtering eth0")
}

func TestDetachByHandHoldsUntilAReload(t *testing.T) {
	t.Parallel()
	host, client := testbed.Pair(t)
	agent := startAgent(t, host, "eth0", "--policy", policyFile(t, admitting(10)))

	host.Run(t, "detach")
	agent.awaitHealth(http.StatusServiceUnavailable, "nothing is attached")
	agent.awaitMetric("xdplimit_attached", 0)
	if got := delivered(t, host, client); got != 100 {
		t.Errorf("%d of 100 arrived after a detach", got)
	}

	host.Run(t, "attach", "eth0", "--rate", "777/s")
	agent.awaitHealth(http.StatusOK, "filtering eth0")
	wantInPolicy(t, host, "an attach by hand", "777/s")

	host.Run(t, "detach")
	agent.reload()
	agent.awaitMetric("xdplimit_attached", 1)
	if got := delivered(t, host, client); got != 10 {
		t.Errorf("%d packets passed a limit of 10 after a reload", got)
	}
}

func TestAsAServiceOfSystemd(t *testing.T) {
	t.Parallel()
	host, client := testbed.Pair(t)
	testbed.Check(t, lab.Veth(host.Namespace, "eth1", client.Namespace, "eth1"))
	socket := filepath.Join(t.TempDir(), "notify")
	systemd, err := net.ListenPacket("unixgram", socket)
	testbed.Check(t, err)
	defer systemd.Close()
	testbed.Check(t, systemd.SetDeadline(time.Now().Add(time.Minute)))
	awaitState := func(state string) {
		for message := make([]byte, 256); ; {
			n, _, err := systemd.ReadFrom(message)
			testbed.Check(t, err)
			if strings.HasPrefix(string(message[:n]), state) {
				return
			}
		}
	}

	cmd := host.Xdplimit(t, "agent")
	cmd.Env = append(cmd.Env, "NOTIFY_SOCKET="+socket, "XDPLIMIT_INTERFACES=eth0, eth1", "XDPLIMIT_LISTEN=off",
		"XDPLIMIT_POLICY="+policyFile(t, admitting(10)))
	agent := startService(t, host, cmd)
	awaitState("STATUS=filtering eth0, eth1")
	awaitState("READY=1")
	if got := delivered(t, host, client); got != 10 {
		t.Errorf("%d packets passed a limit of 10 once the agent was ready", got)
	}
	if status, _ := host.Request(t, http.MethodGet, agentURL+"/healthz"); status != 0 {
		t.Error("the agent listens, though told not to")
	}
	awaitState("WATCHDOG=1")
	agent.reload()
	awaitState("RELOADING=1\nMONOTONIC_USEC=")
	awaitState("READY=1")
	agent.stop(syscall.SIGTERM)
	awaitState("STOPPING=1")
}

func TestRedisIsGuardedEvenWhileTheAgentIsStopped(t *testing.T) {
	t.Parallel()
	host, _ := testbed.Pair(t)
	startAgent(t, host, "eth0", "--redis", "redis://192.0.2.2:6379").stop(syscall.SIGKILL)
	if result := host.Try(t, "deny", "192.0.2.0/24"); result.Status == 0 || !strings.Contains(result.Stderr, "Redis at 192.0.2.2:6379") {
		t.Errorf("want a refusal, got %+v", result)
	}
	startAgent(t, host, "eth0")
	host.Run(t, "deny", "192.0.2.0/24")
}
