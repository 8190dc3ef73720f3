package agent

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/xdplimit/xdplimit/internal/testing/redisbed"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
	"github.com/xdplimit/xdplimit/loader"
)

func TestItFiltersThoughNoSideJobCanStart(t *testing.T) {
	t.Parallel()
	host, client := testbed.Pair(t)
	var squatter net.Listener
	host.In(t, func() (err error) { squatter, err = net.Listen("tcp", "127.0.0.1:9842"); return err })
	defer squatter.Close()
	host.StateDir = filepath.Join(os.DevNull, "state")
	agent := startAgent(t, host, "eth0", "--policy", policyFile(t, admitting(11)),
		"--on-event", "/no/such/program", "--redis", "rediss://127.0.0.1:6379?ca_file=/no/such/file")
	for _, complaint := range []string{"address already in use", "cannot be run", "bad ca_file", "cannot keep a copy"} {
		agent.awaitLog(complaint)
	}
	if got := delivered(t, host, client); got != 11 {
		t.Errorf("%d packets arrived under a limit of 11", got)
	}
	squatter.Close()
	agent.awaitHealth(http.StatusOK, "filtering eth0")
}

func TestASecondAgentIsRefused(t *testing.T) {
	t.Parallel()
	host, neighbour := testbed.Pair(t)
	startAgent(t, host, "eth0")
	if result := host.Try(t, "agent"); result.Status != 1 || !strings.Contains(result.Stderr, "another agent is running") {
		t.Errorf("got %+v", result)
	}
	neighbour.StateDir = host.StateDir
	startAgent(t, neighbour, "eth0")
}

func TestIdleConnectionsDoNotKeepScrapesOut(t *testing.T) {
	t.Parallel()
	host, _ := testbed.Pair(t)
	agent := startAgent(t, host, "eth0")
	for _, sent := range []string{"", "GET /met", "GET /healthz HTTP/1.1\r\nHost: a\r\n\r\n", "GET /healthz HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\n"} {
		for range 300 {
			var conn net.Conn
			host.In(t, func() (err error) { conn, err = net.Dial("tcp", "127.0.0.1:9842"); return err })
			defer conn.Close()
			fmt.Fprint(conn, sent)
		}
		agent.metrics()
	}
	if open := agent.metric("process_open_fds"); open > 300 {
		t.Errorf("the agent has %v descriptors", open)
	}
}

func TestAStepThatFailsAfterTheCommitIsLogged(t *testing.T) {
	t.Parallel()
	host, _ := testbed.Pair(t)
	list := writeFile(t, filepath.Join(t.TempDir(), "drop.txt"), "203.0.113.1")
	file := policyFile(t, admitting(11))
	agent := startAgent(t, host, "eth0", "--policy", file)
	inFolder(t, host, func(folder loader.Folder) error { // it looks like a stale pin, and cannot be removed
		return os.MkdirAll(filepath.Join(string(folder.Pins), "clsact_99999", "obstacle"), 0o700)
	})
	for _, change := range []func(){
		func() { writeFile(t, file, withDenied("{file: "+list+"}")); agent.reload() },
		func() { replaceFile(t, list, "203.0.113.2") },
	} {
		before := len(agent.log())
		change()
		testbed.Eventually(t, "a warning", func() bool { return strings.Contains(agent.log()[before:], "could not match the devices") })
	}
	awaitDenied(t, host, "203.0.113.2")
}

func TestTheRemedyForRedisOnASocketWorks(t *testing.T) {
	t.Parallel()
	const redisUser = 65534
	host, _ := testbed.Pair(t)
	redis := redisbed.Start(t, "unixsocketperm 770")
	testbed.Check(t, os.Chown(redis.Socket, redisUser, redisUser))
	for groups, want := range map[string]string{"0": "SupplementaryGroups=redis", fmt.Sprint(redisUser): "joined the fleet"} {
		// The service, too, is root without the capability to ignore a file's mode.
		cmd := host.Command("setpriv", "--bounding-set=-dac_override", "--inh-caps=-all", "--groups", groups,
			testbed.Binary(t), "agent", "eth0", "--redis", redis.URL())
		cmd.Env = host.Environ()
		agent := startService(t, host, cmd)
		agent.awaitLog(want)
		agent.reboot()
	}
}
