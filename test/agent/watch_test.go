package agent

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/xdplimit/xdplimit/internal/testing/testbed"
)

func awaitInPolicy(t *testing.T, host *testbed.Host, text string) {
	t.Helper()
	testbed.Eventually(t, "the policy to have "+text, func() bool { return strings.Contains(host.Run(t, "policy"), text) })
}

func TestWatchFollowsAConfigMap(t *testing.T) {
	t.Parallel()
	host, _ := testbed.Pair(t)
	dir := t.TempDir()
	update := func(version, text string) {
		testbed.Check(t, os.Mkdir(filepath.Join(dir, version), 0o700))
		writeFile(t, filepath.Join(dir, version, "policy.yaml"), text)
		testbed.Check(t, errors.Join(os.Symlink(version, dir+"/..data_tmp"), os.Rename(dir+"/..data_tmp", dir+"/..data")))
	}
	update("..1", admitting(11))
	testbed.Check(t, os.Symlink("..data/policy.yaml", dir+"/policy.yaml"))
	agent := startAgent(t, host, "eth0", "--policy", dir+"/policy.yaml", "--watch")

	update("..2", "rules: nonsense")
	agent.awaitMetric("xdplimit_agent_file_applied", 0)
	wantInPolicy(t, host, "a bad file", "11/day")
	update("..3", admitting(33))
	awaitInPolicy(t, host, "33/day")
	agent.awaitMetric("xdplimit_agent_file_applied", 1)
}

func TestWatchWaitsForAnUnconfirmedChange(t *testing.T) {
	t.Parallel()
	host, _ := testbed.Pair(t)
	file := policyFile(t, admitting(11))
	startAgent(t, host, "eth0", "--policy", file, "--watch")
	host.Run(t, "set", "--rate", "22/day", "--confirm-within", "3s")
	writeFile(t, file, admitting(33))
	awaitInPolicy(t, host, "33/day")
}

func TestAMistypedAllowEntryLoadsAtBootButIsNotAddedLater(t *testing.T) {
	t.Parallel()
	host, _ := testbed.Pair(t)
	const stored = "allow: [198.51.100.7/3]\n"
	file := policyFile(t, stored+admitting(11))
	agent := startAgent(t, host, "eth0", "--policy", file, "--watch")
	wantInPolicy(t, host, "the boot", "192.0.0.0/3")
	host.Run(t, "apply", policyFile(t, stored+admitting(22)))

	writeFile(t, file, "allow: [100.64.0.7/3]\n"+admitting(33))
	agent.awaitMetric("xdplimit_agent_file_applied", 0)
	wantInPolicy(t, host, "a new mistake", "22/day")
}
