package agent

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/xdplimit/xdplimit/internal/testing/testbed"
	"github.com/xdplimit/xdplimit/policy"
)

const feedURL = "http://127.0.0.1:8080/hunter2/drop?key=hunter2"

var feedName = policy.Feed{URL: feedURL}.Name()

// publisher is a web server on a host's own loopback.
type publisher struct {
	answer   atomic.Pointer[http.HandlerFunc]
	requests atomic.Int64
}

func startPublisher(t *testing.T, host *testbed.Host, answer http.HandlerFunc) *publisher {
	t.Helper()
	p := &publisher{}
	p.answer.Store(&answer)
	var listener net.Listener
	host.In(t, func() (err error) { listener, err = net.Listen("tcp", "127.0.0.1:8080"); return err })
	server := &http.Server{ReadTimeout: time.Minute, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		p.requests.Add(1)
		(*p.answer.Load())(w, r)
	})}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { server.Close() })
	return p
}

func (p *publisher) now(answer http.HandlerFunc) { p.answer.Store(&answer) }

func serving(text string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, text) }
}

func failing(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusServiceUnavailable) }

func stalling(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }

// addresses returns so many of 10.0.0.0/8, of which no two are neighbours.
func addresses(count int) string {
	var text strings.Builder
	for i := range count {
		fmt.Fprintf(&text, "10.%d.%d.%d\n", i>>15, i>>7&255, i<<1&255)
	}
	return text.String()
}

// replaceFile leaves no moment at which the file is half written.
func replaceFile(t *testing.T, path, text string) {
	t.Helper()
	testbed.Check(t, os.Rename(writeFile(t, path+".new", text), path))
}

func isDenied(t *testing.T, host *testbed.Host, address string) bool {
	t.Helper()
	return strings.Contains(host.Run(t, "why", address, "--json"), `"reason": "deny"`)
}

func awaitDenied(t *testing.T, host *testbed.Host, address string) {
	t.Helper()
	testbed.Eventually(t, address+" to be denied", func() bool {
		time.Sleep(200 * time.Millisecond)
		return isDenied(t, host, address)
	})
}

func liveHash(t *testing.T, host *testbed.Host) string {
	t.Helper()
	var status struct {
		Hash string `json:"policy_hash"`
	}
	host.JSON(t, &status, "status")
	return status.Hash
}

// reboot ends the agent and the limiter. The state folder stays.
func (s *service) reboot() {
	s.stop(syscall.SIGKILL)
	s.host.Run(s.t, "detach")
}

func withDenied(item string) string { return "deny: [" + item + "]\n" + admitting(11) }

func TestFeedStaysWholeWhateverItsServerDoes(t *testing.T) {
	t.Parallel()
	host, client := testbed.Pair(t)
	whole := addresses(100) + client.IPv4.String() + "\n"
	server := startPublisher(t, host, serving(whole))
	file := policyFile(t, withDenied("{url: "+feedURL+", every: 1s}"))
	agent := startAgent(t, host, "eth0", "--policy", file)
	want, stale := liveHash(t, host), `xdplimit_list_stale{list="`+feedName+`"}`

	for complaint, answer := range map[string]http.HandlerFunc{
		"503 Service Unavailable": failing,
		"from a web page":         serving("<html>Your address 192.0.2.1 was rate limited.</html>"),
		"redirects more than":     func(w http.ResponseWriter, r *http.Request) { http.Redirect(w, r, "/drop", http.StatusFound) },
		"from 101 entries to 4":   serving(addresses(4)),
		"such as 0.0.0.0/1":       serving(whole + "0.0.0.0/1\n"),
		"unexpected EOF": func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Length", fmt.Sprint(len(whole)))
			fmt.Fprint(w, addresses(100))
		},
	} {
		server.now(answer)
		agent.awaitLog(complaint)
		if got := liveHash(t, host); got != want || agent.metric(stale) != 1 {
			t.Errorf("%s: the policy is %s for %s, and stale is %v", complaint, got, want, agent.metric(stale))
		}
	}
	warns := func() bool { return strings.Contains(host.Run(t, "status", "--json"), "could not refresh "+feedName) }
	testbed.Eventually(t, "status to warn of the feed", warns)
	if strings.Contains(agent.log()+agent.metrics()+host.Run(t, "status", "--json"), "hunter2") {
		t.Error("the URL's key is shown")
	}

	for _, answer := range []http.HandlerFunc{stalling, failing} {
		server.now(answer)
		agent.reboot()
		agent = startAgent(t, host, "eth0", "--policy", file)
		if got := delivered(t, host, client); got != 0 || liveHash(t, host) != want {
			t.Errorf("after a reboot %d packets of a listed source arrived", got)
		}
	}
	agent.awaitMetric(stale, 1)
	if age := agent.metric(`xdplimit_list_age_seconds{list="` + feedName + `"}`); age < 5 {
		t.Errorf("the list's age of %v s started again", age)
	}

	server.now(serving(addresses(100)))
	agent.awaitMetric(stale, 0)
	testbed.Eventually(t, "the warning to end", func() bool { return !warns() })
	if got := delivered(t, host, client); got != 11 || agent.metric("xdplimit_policy_drifted") != 0 {
		t.Errorf("after a refresh %d packets arrived, or the policy has drifted", got)
	}
}

func TestBrokenFileAndARebootLeaveTheLastGoodCopy(t *testing.T) {
	t.Parallel()
	host, client := testbed.Pair(t)
	list := writeFile(t, filepath.Join(t.TempDir(), "drop.txt"), client.IPv4.String())
	file := policyFile(t, withDenied("{file: "+list+"}"))
	host.Run(t, "attach", "eth0", "--policy", file)
	host.Run(t, "detach")

	writeFile(t, list, "<!DOCTYPE html>")
	agent := startAgent(t, host, "eth0", "--policy", file)
	agent.awaitMetric(`xdplimit_list_stale{list="`+list+`"}`, 1)
	if got := delivered(t, host, client); got != 0 {
		t.Errorf("%d packets of a listed source arrived", got)
	}

	agent.reboot()
	testbed.Check(t, os.RemoveAll(host.StateDir))
	startAgent(t, host, "eth0", "--policy", file)
	if got := delivered(t, host, client); got != 11 {
		t.Errorf("with no copy either, %d packets arrived under a limit of 11", got)
	}
	replaceFile(t, list, client.IPv4.String())
	awaitDenied(t, host, client.IPv4.String())
}

func TestDropsWaitForAMissingAllowList(t *testing.T) {
	t.Parallel()
	host, client := testbed.Pair(t)
	server := startPublisher(t, host, failing)
	agent := startAgent(t, host, "eth0", "--policy", policyFile(t, "allow: [{url: "+feedURL+"}]\n"+withDenied("192.0.2.2/31")))
	if got := delivered(t, host, client); got != 11 || agent.metric("xdplimit_agent_file_applied") != 0 {
		t.Errorf("%d packets arrived under a limit of 11, or the file counts as applied", got)
	}
	server.now(serving(client.IPv4.String() + "\n"))
	agent.awaitMetric("xdplimit_agent_file_applied", 1)
	if got := delivered(t, host, client); got != 100 || !isDenied(t, host, "192.0.2.3") {
		t.Errorf("%d packets of an allowed source arrived, or the deny list is not in force", got)
	}
}

func TestFeedThatGainsTheGatewayIsRefused(t *testing.T) {
	t.Parallel()
	host, router := testbed.Pair(t)
	testbed.Check(t, host.SetGateway(router.IPv4))
	list := writeFile(t, filepath.Join(t.TempDir(), "drop.txt"), "203.0.113.1")
	file := policyFile(t, withDenied("{file: "+list+"}"))
	agent := startAgent(t, host, "eth0", "--policy", file)
	want := liveHash(t, host)

	replaceFile(t, list, "192.0.2.0/24")
	for range 2 {
		agent.awaitLog(`default gateway 192.0.2.2: put 192.0.2.2 under \"except\"`)
		if got := liveHash(t, host); got != want {
			t.Errorf("the policy is %s, and was %s", got, want)
		}
		agent.reboot()
		agent = startAgent(t, host, "eth0", "--policy", file)
	}
}

func TestRefreshKeepsChangesByHandAndRaisesNoDrift(t *testing.T) {
	t.Parallel()
	host, _ := testbed.Pair(t)
	many := addresses(300_000)
	list := writeFile(t, filepath.Join(t.TempDir(), "drop.txt"), many)
	file := policyFile(t, withDenied("{file: "+list+"}"))
	agent := startAgent(t, host, "eth0", "--policy", file)
	wantNoDrift := func(after string) {
		t.Helper()
		if agent.metric("xdplimit_policy_drifted") != 0 {
			t.Errorf("the policy has drifted after %s", after)
		}
	}
	replaceFile(t, list, many+"203.0.113.1\n")
	agent.awaitLog("entries=300001")
	wantNoDrift("a refresh")

	host.Run(t, "deny", "198.51.100.1")
	host.Run(t, "set", "--rate", "22/day")
	replaceFile(t, list, many+"203.0.113.1\n203.0.113.2\n")
	agent.reload()
	agent.awaitLog("entries=300002")
	if !isDenied(t, host, "198.51.100.1") || !isDenied(t, host, "203.0.113.2") {
		t.Error("the emergency entry or the new one is not denied")
	}
	wantInPolicy(t, host, "a refresh and a reload", "22/day")

	host.Run(t, "deny", "--remove", "198.51.100.1")
	host.Run(t, "set", "--rate", "11/day")
	wantNoDrift("the changes by hand were taken back")
}

func TestExceptionOutlivesSavingARefreshAndAReload(t *testing.T) {
	t.Parallel()
	host, _ := testbed.Pair(t)
	list := writeFile(t, filepath.Join(t.TempDir(), "drop.txt"), "198.51.100.0/24\n")
	file := policyFile(t, withDenied("{file: "+list+"}"))
	agent := startAgent(t, host, "eth0", "--policy", file)
	host.Run(t, "deny", "--remove", "198.51.100.7")
	writeFile(t, file, host.Run(t, "policy"))

	replaceFile(t, list, "198.51.100.0/24\n203.0.113.1\n")
	agent.reload()
	agent.awaitMetric("xdplimit_policy_drifted", 0)
	replaceFile(t, list, "198.51.100.0/24\n203.0.113.2\n")
	awaitDenied(t, host, "203.0.113.2")
	if isDenied(t, host, "198.51.100.7") || !isDenied(t, host, "198.51.100.8") {
		t.Error("the exception is lost, or the entry around it")
	}
}

func TestTimerThatNamesAFileAgain(t *testing.T) {
	t.Parallel()
	host, _ := testbed.Pair(t)
	list := writeFile(t, filepath.Join(t.TempDir(), "drop.txt"), addresses(100))
	host.Run(t, "attach", "eth0", "--policy", policyFile(t, withDenied("{file: "+list+", except: 10.0.0.2}")))
	for insist, again := range map[string][]string{"--force": {"deny", "--file", list}, "--accept": {"refresh"}} {
		writeFile(t, list, addresses(4))
		if result := host.Try(t, again...); result.Status != 1 || !strings.Contains(result.Stderr, "from 99 entries to 3") {
			t.Errorf("%s took a list that shrank: %+v", again, result)
		}
		host.Run(t, append(again, insist)...)
		writeFile(t, list, addresses(100))
		host.Run(t, again...)
		if isDenied(t, host, "10.0.0.2") || !isDenied(t, host, "10.0.0.100") {
			t.Errorf("%s lost the exception, or the new entries", again)
		}
	}
	writeFile(t, list, addresses(101))
	host.Run(t, "deny", "--file", list)
	if status := host.Run(t, "status", "--json"); !strings.Contains(status, `"drifted": false`) {
		t.Errorf("the policy has drifted:\n%s", status)
	}
}

func TestCommandsFetchOnce(t *testing.T) {
	t.Parallel()
	host, _ := testbed.Pair(t)
	server := startPublisher(t, host, serving("ripencc|ZZ|ipv4|198.51.100.0|192|20110414|allocated\nripencc|ZZ|ipv6|2001:db8::|32|20110414|allocated\n"))
	file := policyFile(t, withDenied("{url: "+feedURL+"}"))
	if got := host.Run(t, "check", file); !strings.Contains(got, "deny: 2 entries in "+feedName+", covering 192 IPv4 addresses and as many IPv6 addresses as a /32") {
		t.Errorf("check says %s", got)
	}
	host.Run(t, "attach", "eth0", "--policy", file)
	agent := startAgent(t, host, "eth0", "--policy", file)
	agent.awaitMetric(`xdplimit_list_stale{list="`+feedName+`"}`, 0)
	if agent.stop(syscall.SIGTERM); server.requests.Load() != 2 {
		t.Errorf("check, attach and the agent's start made %d requests", server.requests.Load())
	}

	server.now(failing)
	writeFile(t, file, strings.Replace(host.Run(t, "policy"), "11/day", "22/day", 1))
	if result := host.Try(t, "apply", file); result.Status != 0 || !strings.Contains(result.Stderr, "last good copy") || !isDenied(t, host, "198.51.100.1") {
		t.Errorf("with the server down, apply gave %+v", result)
	}
	if result := host.Try(t, "check", file); result.Status != 2 || !strings.Contains(result.Stderr, "503") {
		t.Errorf("with the server down, check gave %+v", result)
	}
}

func TestFleetsPolicyReadsOnlyWhatTheHostNames(t *testing.T) {
	t.Parallel()
	hosts := testbed.Switch(t, 2)
	office, host := hosts[0], hosts[1]
	const redis = "redis://192.0.2.1:6379"
	startService(t, office, office.Command("redis-server", "--save", "", "--protected-mode", "no", "--dir", t.TempDir())).awaitLog("Ready to accept")
	dir := t.TempDir()
	named, other := writeFile(t, filepath.Join(dir, "named"), "203.0.113.1"), writeFile(t, filepath.Join(dir, "other"), "203.0.113.2")
	startPublisher(t, office, serving("203.0.113.3\n"))
	local := startPublisher(t, host, serving("198.51.100.3\n"))
	agent := startAgent(t, host, "eth0", "--redis", redis, "--fleet-lists", named)
	office.Run(t, "fleet", "apply", "--redis", redis, policyFile(t, fmt.Sprintf("deny: [{file: %s}, {file: %s}, {url: %s, every: 1s}]", named, other, feedURL)))
	awaitDenied(t, host, "203.0.113.3")

	replaceFile(t, other, "198.51.100.2")
	replaceFile(t, named, "198.51.100.1")
	awaitDenied(t, host, "198.51.100.1")
	if status := office.Run(t, "fleet", "status", "--redis", redis); strings.Contains(status, "drifted") || agent.metric("xdplimit_policy_drifted") != 0 {
		t.Errorf("a refresh is drift:\n%s", status)
	}
	host.Run(t, "attach", "eth0", "--rate", "5/s") // the lists stay, and are still the fleet's
	replaceFile(t, named, "198.51.100.4")
	awaitDenied(t, host, "198.51.100.4")
	if host.Try(t, "refresh").Status != 1 || isDenied(t, host, "198.51.100.2") || local.requests.Load() != 0 {
		t.Errorf("the host read a file that it does not name, or made %d requests", local.requests.Load())
	}
	wantInPolicy(t, host, "a fleet's lists", "203.0.113.3")
}

func TestReleasedRecordOfTheFileIsUnderstood(t *testing.T) {
	t.Parallel()
	host, _ := testbed.Pair(t)
	list := writeFile(t, filepath.Join(t.TempDir(), "drop.txt"), "203.0.113.1")
	file := policyFile(t, withDenied("{file: "+list+"}"))
	old := startService(t, host, host.Released(t, testbed.FirstRelease, "agent", "eth0", "--policy", file))
	old.awaitLog("msg=ready")
	old.stop(syscall.SIGTERM)
	host.RunReleased(t, testbed.FirstRelease, "set", "--rate", "22/day")

	agent := startAgent(t, host, "eth0", "--policy", file)
	replaceFile(t, list, "203.0.113.2")
	awaitDenied(t, host, "203.0.113.2")
	wantInPolicy(t, host, "an upgrade and a refresh", "22/day")
	if status := host.Run(t, "status", "--json"); !strings.Contains(status, `"differs_from": "`+file) {
		t.Errorf("the change by hand is not told:\n%s", status)
	}
	host.Run(t, "apply", file)
	agent.awaitMetric("xdplimit_policy_drifted", 0)
}

func TestRuleWhoseListIsMissingMatchesNothing(t *testing.T) {
	t.Parallel()
	host, client := testbed.Pair(t)
	startAgent(t, host, "eth0", "--policy", policyFile(t, "rules: [{name: bad, from: [{file: gone}], action: drop}]"))
	if got := delivered(t, host, client); got != 100 {
		t.Errorf("%d of 100 arrived", got)
	}
}

func TestAnotherUserCannotTakeAListsName(t *testing.T) {
	t.Parallel()
	host, _ := testbed.Pair(t)
	shared := t.TempDir()
	testbed.Check(t, os.Chmod(shared, 0o777|os.ModeSticky))
	list := writeFile(t, filepath.Join(shared, "drop.txt"), "203.0.113.1")
	agent := startAgent(t, host, "eth0")
	host.Run(t, "deny", "--file", list)

	const nobody = 65534
	testbed.Check(t, os.Chown(writeFile(t, list+".new", "203.0.113.2"), nobody, nobody))
	testbed.Check(t, os.Rename(list+".new", list))
	agent.awaitLog("any user could have made it")
	if !isDenied(t, host, "203.0.113.1") {
		t.Error("the list has changed")
	}
}
