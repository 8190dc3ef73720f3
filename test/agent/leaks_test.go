package agent

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/xdplimit/xdplimit/internal/demo/lab"
	"github.com/xdplimit/xdplimit/internal/testing/redisbed"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
)

const secretURL = "http://hunter2:hunter2@127.0.0.1:8080/hunter2/drop?key=hunter2"

func TestAURLInTheWrongPlaceIsNotPrinted(t *testing.T) {
	t.Parallel()
	host, _ := testbed.Pair(t)
	host.Run(t, "attach", "eth0", "--rate", "10/s")
	startPublisher(t, host, func(w http.ResponseWriter, r *http.Request) {
		user, password, _ := r.BasicAuth()
		fmt.Fprintln(w, user, password, r.URL.RawQuery, r.URL.Path)
	})
	lines := []string{
		"ban URL", "ban --file URL", "ban --file=URL", "ban 192.0.2.9,URL", "unban --file URL", "ban 192.0.2.9 --for URL", "deny --url URL",
		"fleet ban --file URL", "fleet apply URL", "check URL", "apply URL", "attach URL", "attach eth0 --policy URL", "detach URL", "why URL",
		"replay URL", "suggest URL", "incidents URL", "status URL", "URL", "agent --listen URL", "status --bpffs URL",
	}
	for _, text := range []string{"deny: [{url: 'URL'}]", "deny: ['URL']", "deny: [{file: 'URL'}]", "deny: [{file: 'sURL'}]", "deny: [{uri: 'URL'}]", "URL"} {
		lines = append(lines, "check "+policyFile(t, strings.ReplaceAll(text, "URL", secretURL)))
	}
	for _, line := range lines {
		if result := host.Try(t, strings.Fields(strings.ReplaceAll(line, "URL", secretURL))...); result.Status == 0 || strings.Contains(result.Stdout+result.Stderr, "hunt") {
			t.Errorf("%s: %+v", line, result)
		}
	}
	agent := startAgent(t, host, "--policy", secretURL, "--on-event", secretURL)
	if agent.awaitLog("is not applied"); strings.Contains(agent.log(), "hunt") {
		t.Error("the log has the secret")
	}
}

func TestRedisHasOnlyAURLsNameAndHostsStillRefreshIt(t *testing.T) {
	t.Parallel()
	host, _ := testbed.Pair(t)
	redis := redisbed.Start(t, "rdbcompression no")
	server := startPublisher(t, host, serving("203.0.113.1\n"))
	agent := startAgent(t, host, "eth0", "--redis", redis.URL(), "--fleet-lists", secretURL)
	file := policyFile(t, "deny: [{url: '"+secretURL+"', every: 1s}]")
	printed := host.Run(t, "fleet", "apply", "--redis", redis.URL(), file)
	server.now(serving("203.0.113.2\n"))
	awaitDenied(t, host, "203.0.113.2")

	printed += host.Run(t, "fleet", "status", "--json", "--redis", redis.URL()) + host.Run(t, "status", "--json") + agent.log() + agent.metrics()
	for _, key := range redis.Admin.Keys(t.Context(), "*").Val() {
		printed += redis.Admin.Dump(t.Context(), key).Val()
	}
	if strings.Contains(printed, "hunt") || !strings.Contains(printed, `"url":"`+feedName) || strings.Contains(printed, `"drifted": true`) {
		t.Errorf("got %q", printed)
	}
}

func TestAnEscapeCharacterInANameStaysText(t *testing.T) {
	t.Parallel()
	host, other := testbed.Pair(t)
	const name = "e\x1b[2J\xff"
	testbed.Check(t, lab.Veth(host.Namespace, name, other.Namespace, "peer"))
	list := writeFile(t, filepath.Join(t.TempDir(), name), "203.0.113.1")
	var printed string
	for _, args := range [][]string{{"attach", name, "--rate", "10/s"}, {"deny", "--file", list}, {"status"}, {"doctor", name}, {"why", "203.0.113.1"}, {"policy"}} {
		result := host.Try(t, args...)
		printed += result.Stdout + result.Stderr
	}
	agent := startAgent(t, host)
	_, health := host.Request(t, http.MethodGet, agentURL+"/healthz")
	printed += agent.metrics() + health + agent.log() + host.Run(t, "detach")
	for line := range strings.Lines(printed) {
		if strings.Contains(line, "\x1b") {
			t.Errorf("%q", line)
		}
	}
	if !strings.Contains(printed, `interface="e\\x1b[2J\\xff"`) {
		t.Errorf("no label has the name:\n%s", printed)
	}
}

func TestACopyOfThePolicyThatIsCutShortIsNotUsed(t *testing.T) {
	t.Parallel()
	host, _ := testbed.Pair(t)
	const lastRule = "  - {name: b, ports: [2], limits: [{rate: 22/day}]}\n"
	const whole = "rules:\n  - {name: a, ports: [1], limits: [{rate: 11/day}]}\n" + lastRule
	file := policyFile(t, "\ufeff"+whole)
	startAgent(t, host, "eth0", "--policy", file).reboot()
	writeFile(t, file, "rule: []")
	copies, _ := filepath.Glob(host.StateDir + "/policy-*")
	path := strings.Join(copies, "")
	saved, err := os.ReadFile(path)
	testbed.Check(t, err)

	for _, text := range []string{string(saved), whole} { // the second has no digest, as in earlier releases
		writeFile(t, path, text)
		agent := startAgent(t, host, "eth0", "--policy", file)
		wantInPolicy(t, host, "a whole copy", "22/day")
		agent.reboot()
	}
	wantRefused := func(cause string) {
		t.Helper()
		if result := host.Try(t, "agent", "eth0", "--policy", file); result.Status != 2 || !strings.Contains(result.Stderr, cause) {
			t.Errorf("got %+v", result)
		}
	}
	writeFile(t, path, strings.TrimSuffix(string(saved), lastRule))
	wantRefused("cut short")
	testbed.Check(t, os.Remove(path))
	testbed.Check(t, os.Symlink(policyFile(t, whole), path))
	wantRefused("not a regular file")
}
