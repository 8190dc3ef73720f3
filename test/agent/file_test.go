package agent

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/xdplimit/xdplimit/internal/testing/testbed"
)

func TestFileIsAppliedOnlyWhenDue(t *testing.T) {
	t.Parallel()
	host, _ := testbed.Pair(t)
	file := policyFile(t, admitting(11))
	agent := startAgent(t, host, "eth0", "--policy", file)
	restart := func() {
		agent.stop(syscall.SIGTERM)
		agent = startAgent(t, host, "eth0", "--policy", file)
	}
	wantInPolicy(t, host, "first start", "11/day")

	host.Run(t, "set", "--rate", "22/day")
	writeFile(t, file, admitting(11))
	restart()
	wantInPolicy(t, host, "a restart with the same text in the file", "22/day")
	agent.awaitMetric("xdplimit_policy_drifted", 1)

	agent.reload()
	agent.awaitMetric("xdplimit_policy_drifted", 0)
	wantInPolicy(t, host, "a reload", "11/day")

	writeFile(t, file, admitting(33))
	restart()
	wantInPolicy(t, host, "a restart with a changed file", "33/day")

	writeFile(t, file, admitting(44))
	host.Run(t, "apply", file)
	host.Run(t, "set", "--rate", "55/day")
	restart()
	wantInPolicy(t, host, "a restart after the file was applied by hand", "55/day")

	writeFile(t, file, admitting(33))
	restart()
	wantInPolicy(t, host, "a restart after the file went back", "33/day")
}

func TestRestartDoesNotBringBackAFileThatWasRolledBack(t *testing.T) {
	t.Parallel()
	host, _ := testbed.Pair(t)
	file := policyFile(t, admitting(11))
	agent := startAgent(t, host, "eth0", "--policy", file)

	writeFile(t, file, admitting(22))
	host.Run(t, "apply", file, "--confirm-within", "1s")
	testbed.Eventually(t, "status to say that the file holds what was rolled back", func() bool {
		return strings.Contains(host.Run(t, "status", "--json"), "differs from the agent's file, "+file)
	})
	host.Run(t, "apply", policyFile(t, admitting(33)))
	agent.stop(syscall.SIGTERM)
	startAgent(t, host, "eth0", "--policy", file)
	wantInPolicy(t, host, "a restart", "33/day")
}

func TestAnyPolicyButTheFilesHasDrifted(t *testing.T) {
	t.Parallel()
	host, _ := testbed.Pair(t)
	file := policyFile(t, "rules: [{name: default, limits: [{rate: 11}]}]")
	host.Run(t, "attach", "eth0", "--policy", file)
	agent := startAgent(t, host, "eth0", "--policy", file)
	for _, change := range [][]string{{"attach", "eth0", "--rate", "7"}, {"apply", policyFile(t, admitting(22))}} {
		host.Run(t, change...)
		agent.awaitMetric("xdplimit_policy_drifted", 1)
		host.Run(t, "apply", file)
		agent.awaitMetric("xdplimit_policy_drifted", 0)
	}
}

func TestRuleThatHasEndedIsNoDrift(t *testing.T) {
	t.Parallel()
	host, _ := testbed.Pair(t)
	agent := startAgent(t, host, "eth0", "--policy", policyFile(t, admitting(11)))
	host.Run(t, "drop", "--ports", "9001", "--for", "1s")
	agent.awaitMetric("xdplimit_policy_drifted", 0)
}

func TestListThatChangedWhileTheAgentWasDownIsRead(t *testing.T) {
	t.Parallel()
	host, client := testbed.Pair(t)
	file := policyFile(t, "deny: [{file: drop.txt}]")
	list := writeFile(t, filepath.Join(filepath.Dir(file), "drop.txt"), "203.0.113.1\n")
	startAgent(t, host, "eth0", "--policy", file).stop(syscall.SIGKILL)

	writeFile(t, list, client.IPv4.String())
	startAgent(t, host, "eth0", "--policy", file).awaitLog("refreshed a feed")
	if got := delivered(t, host, client); got != 0 {
		t.Errorf("%d of 100 arrived", got)
	}
}

func TestBadFileKeepsTheLivePolicy(t *testing.T) {
	t.Parallel()
	host, router := testbed.Pair(t)
	testbed.Check(t, host.SetGateway(router.IPv4))
	file := policyFile(t, admitting(11))
	agent := startAgent(t, host, "eth0", "--policy", file)

	for text, complaint := range map[string]string{
		"rules:\n  - name: a\n    limits: [{rate: 10mb/s}]": "policy.yaml:3",
		"":                     "is empty",
		"deny: [{file: gone}]": "gone",
		"deny: [192.0.2.0/24]": "default gateway 192.0.2.2: put 192.0.2.2 on the allow list, or start the agent with --force",
	} {
		writeFile(t, file, text)
		agent.reload()
		agent.awaitLog(complaint)
		wantInPolicy(t, host, complaint, "11/day")
	}
	agent.awaitMetric("xdplimit_agent_file_applied", 0)

	agent.stop(syscall.SIGTERM)
	testbed.Check(t, os.Remove(file))
	agent = startAgent(t, host, "eth0", "--policy", file)
	wantInPolicy(t, host, "a restart with no file", "11/day")
	agent.awaitMetric("xdplimit_agent_file_applied", 0)

	writeFile(t, file, admitting(22))
	agent.reload()
	agent.awaitMetric("xdplimit_agent_file_applied", 1)
	wantInPolicy(t, host, "a mended file", "22/day")
}

func TestBadFileAtBootLeavesTheLastGoodCopy(t *testing.T) {
	t.Parallel()
	host, router := testbed.Pair(t)
	testbed.Check(t, host.SetGateway(router.IPv4))
	file := policyFile(t, admitting(11))
	agent := startAgent(t, host, "eth0", "--policy", file)

	writeFile(t, filepath.Join(filepath.Dir(file), "drop.txt"), "203.0.113.7")
	writeFile(t, file, withDenied("{file: drop.txt}"))
	host.Run(t, "apply", file)
	testbed.Eventually(t, "a copy of what was applied by hand", func() bool {
		copies, _ := filepath.Glob(host.StateDir + "/policy-*")
		text, _ := os.ReadFile(strings.Join(copies, ""))
		return strings.Contains(string(text), "drop.txt")
	})
	writeFile(t, file, admitting(33))
	host.Run(t, "apply", file, "--confirm-within", "1h") // and never confirmed
	agent.reload()
	agent.awaitLog("applied the policy file")

	for text, complaint := range map[string]string{"rule: []": "policy.yaml:1", "deny: [192.0.2.0/24]": "default gateway"} {
		agent.reboot()
		writeFile(t, file, text)
		agent = startAgent(t, host, "eth0", "--policy", file)
		agent.awaitLog("its last good copy is in force")
		agent.awaitLog(complaint)
		agent.awaitMetric("xdplimit_agent_file_applied", 0)
		wantInPolicy(t, host, complaint, "11/day")
		awaitDenied(t, host, "203.0.113.7")
	}
	writeFile(t, file, admitting(22))
	agent.reload()
	agent.awaitMetric("xdplimit_agent_file_applied", 1)
	wantInPolicy(t, host, "a mended file", "22/day")

	agent.reboot()
	if result := host.Try(t, "agent", "eth0", "--policy", policyFile(t, "rule: []")); result.Status != 2 {
		t.Errorf("another bad file, which has no copy: %+v", result)
	}
}

func TestBadStartChangesNothing(t *testing.T) {
	t.Parallel()
	host, _ := testbed.Pair(t)
	for _, c := range []struct {
		args   []string
		status int
		says   string
	}{
		{[]string{"eth0", "--policy", policyFile(t, "rule: []")}, 2, "policy.yaml:1"},
		{[]string{"eth0", "--policy", t.TempDir()}, 2, "not a regular file"},
		{[]string{"eth0", "--policy", "-"}, 2, "must name a file"},
		{[]string{"eth0", "--listen", "9842"}, 2, "127.0.0.1:9842"},
		{[]string{"eth0", "--fleet", "edge"}, 2, "--redis"},
		{[]string{"eth0", "--redis", "reddis://user:hunter2@192.0.2.2"}, 2, "redis://"},
		{[]string{"eth0", "--redis", "redis://:hunter2@192.0.2.2", "--policy", policyFile(t, "deny: [192.0.2.2]")}, 1, "Redis at 192.0.2.2:6379"},
		{[]string{"eht0"}, 1, `no interface "eht0"`},
	} {
		result := host.Try(t, append([]string{"agent"}, c.args...)...)
		oneLine := strings.Count(result.Stderr, "\n") == 1
		if result.Status != c.status || !oneLine || !strings.Contains(result.Stderr, c.says) || strings.Contains(result.Stderr, "hunter2") {
			t.Errorf("%q: want status %d and one line that says %q, got %+v", c.args, c.status, c.says, result)
		}
		if result := host.Try(t, "status"); result.Status != 3 {
			t.Fatalf("%q left a limiter: %+v", c.args, result)
		}
	}
}
