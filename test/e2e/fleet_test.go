package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/xdplimit/xdplimit/internal/testing/redisbed"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
)

// The rest of the fleet's tests are in test/fleet. This one needs sshd.
func TestAFleetCannotCutOffAnAdministrator(t *testing.T) {
	t.Parallel()
	server, admin := testbed.Pair(t)
	session := startSSHServer(t, server).logIn(t, admin, server.IPv4, 22)
	url := redisbed.Start(t).URL()
	write := func(text string) string {
		path := filepath.Join(t.TempDir(), "policy.yaml")
		testbed.Check(t, os.WriteFile(path, []byte(text), 0o600))
		return path
	}
	agent := server.Xdplimit(t, "agent", "eth0", "--policy", write("rules: []"), "--redis", url)
	testbed.Check(t, agent.Start())
	t.Cleanup(func() { _ = agent.Process.Kill(); _ = agent.Wait() })
	testbed.Eventually(t, "the agent to join", func() bool {
		return strings.Contains(admin.Run(t, "fleet", "status", "--redis", url), "1 host")
	})

	for _, change := range [][]string{{"ban", admin.IPv4.String()}, {"apply", write("deny: [" + admin.IPv4.String() + "]")}} {
		got := admin.Try(t, append([]string{"fleet", "--redis", url}, change...)...)
		if got.Status != 1 || !strings.Contains(got.Stderr, "SSH") {
			t.Errorf("fleet %s: exit status %d\n%s", change, got.Status, got.Stderr)
		}
		session.mustRun(t, "true")
	}
}
