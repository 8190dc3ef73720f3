package agent

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/xdplimit/xdplimit/internal/testing/testbed"
)

const shopGroup = 4242

// app is a program that talks to an agent's socket.
type app struct {
	t      testing.TB
	path   string
	client *http.Client
}

func startWithSocket(t testing.TB, host *testbed.Host) (*service, *app) {
	dir, err := os.MkdirTemp("", "socket") // a test's own folder is closed to other users
	testbed.Check(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	testbed.Check(t, os.Chmod(dir, 0o755))
	a := &app{t: t, path: dir + "/run/agent.sock"}
	a.client = &http.Client{Transport: &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) {
		return net.Dial("unix", a.path)
	}}}
	file := policyFile(t, "capacity: [{rate: 10k/s}]")
	return startAgent(t, host, "eth0", "--policy", file, "--socket", a.path, "--socket-group", fmt.Sprint(shopGroup)), a
}

func (a *app) ask(method, path, body string) (status int, answer string) {
	a.t.Helper()
	request, err := http.NewRequest(method, "http://agent/v1/"+path, strings.NewReader(body))
	testbed.Check(a.t, err)
	response, err := a.client.Do(request)
	testbed.Check(a.t, err)
	defer response.Body.Close()
	text, _ := io.ReadAll(response.Body)
	return response.StatusCode, string(text)
}

func (a *app) post(path, body string, want int) {
	a.t.Helper()
	if status, answer := a.ask(http.MethodPost, path, body); status != want {
		a.t.Errorf("%s %.80s: status %d, want %d: %s", path, body, status, want, answer)
	}
}

// postAs reports whether a user with no privileges gets a request done.
func (a *app) postAs(host *testbed.Host, groups []uint32, path, body string) bool {
	curl := host.Command("curl", "-qsf", "--noproxy", "*", "--unix-socket", a.path, "-d", body, "http://agent/v1/"+path)
	curl.Dir, curl.SysProcAttr.Credential = "/", &syscall.Credential{Uid: 65534, Gid: 65534, Groups: groups}
	return testbed.Finish(a.t, curl).Status == 0
}

func wantKnown(t *testing.T, host *testbed.Host, address string, want bool) {
	t.Helper()
	if why := host.Run(t, "why", address, "--protocol", "udp", "--port", "53", "--json"); strings.Contains(why, `"known"`) != want {
		t.Errorf("known should be %t:\n%s", want, why)
	}
}

func TestOnlyTheGroupMayUseTheSocket(t *testing.T) {
	t.Parallel()
	host, _ := testbed.Pair(t)
	_, shop := startWithSocket(t, host)
	const body = `{"sources": ["198.51.100.7"], "for": "1h", "tag": "shop"}`
	if shop.postAs(host, nil, "vouch", body) {
		t.Error("a user outside the group got through")
	}
	wantKnown(t, host, "198.51.100.7", false)
	if !shop.postAs(host, []uint32{shopGroup}, "vouch", body) {
		t.Error("a member of the group did not get through")
	}
	wantKnown(t, host, "198.51.100.7", true)
	shop.post("vouch", `{"sources": ["198.51.100.7"], "remove": true}`, http.StatusOK)
	wantKnown(t, host, "198.51.100.7", false)
}

func TestSocketBansAndUnbans(t *testing.T) {
	t.Parallel()
	host, client := testbed.Pair(t)
	agent, shop := startWithSocket(t, host)
	shop.post("ban", `{"sources": ["192.0.2.2", "2001:db8:5::1"], "for": 7200, "tag": "shop"}`, http.StatusOK)
	awaitBans(t, host, "192.0.2.2/32 shop 2", "2001:db8:5::/64 shop 2")
	if got := delivered(t, host, client); got != 0 {
		t.Errorf("%d packets of a banned source arrived", got)
	}

	agent.stop(syscall.SIGKILL) // which leaves the socket's file
	startAgent(t, host, "--socket", shop.path)
	shop.client.CloseIdleConnections()
	if status, answer := shop.ask(http.MethodGet, "status", ""); status != http.StatusOK || !strings.Contains(answer, `"by_hand":2`) {
		t.Errorf("status %d: %s", status, answer)
	}
	shop.post("unban", `{"sources": ["192.0.2.2"], "tag": "other"}`, http.StatusOK)
	shop.post("unban", `{"sources": ["2001:db8:5::2"], "tag": "shop"}`, http.StatusOK)
	awaitBans(t, host, "192.0.2.2/32 shop 2")
}

func TestBadRequestChangesNothing(t *testing.T) {
	t.Parallel()
	host, _ := testbed.Pair(t)
	host.Exec(t, "ip route add default via 192.0.2.9")
	_, shop := startWithSocket(t, host)
	const good = `{"sources": ["198.51.100.7"`
	for _, path := range []string{"ban", "vouch"} {
		for _, rest := range []string{
			``, `, "nonsense"]}`, `], "for": "soon"}`, `], "for": 0}`, `], "for": true}`, `], "force": true}`, `], "tag": "a\nb"}`, `]} {}`,
			strings.Repeat(`, "198.51.100.8"`, 10_000) + "]}",
		} {
			shop.post(path, good+rest, http.StatusBadRequest)
		}
		shop.post(path, good+strings.Repeat(" ", 1<<20)+"]}", http.StatusRequestEntityTooLarge)
	}
	shop.post("ban", good+`, "192.0.2.9"]}`, http.StatusConflict)
	awaitBans(t, host)
	wantKnown(t, host, "198.51.100.7", false)
}

func TestSocketLeavesAFileInItsPlaceAlone(t *testing.T) {
	t.Parallel()
	host, _ := testbed.Pair(t)
	file := writeFile(t, t.TempDir()+"/s", "mine")
	startAgent(t, host, "eth0", "--socket", file).awaitLog("cannot serve the socket")
	if text, _ := os.ReadFile(file); string(text) != "mine" {
		t.Errorf("the file now has %q", text)
	}
}

func TestVouchCommand(t *testing.T) {
	t.Parallel()
	host, _ := testbed.Pair(t)
	host.Run(t, "attach", "eth0", "--capacity", "10k/s")
	host.Run(t, "vouch", "198.51.100.0/24", "2001:db8:5::1", "--for", "1h")
	wantKnown(t, host, "198.51.100.7", true)
	awaitBans(t, host)
	host.Run(t, "unban", "--all")
	host.Run(t, "vouch", "198.51.100.0/24", "--remove")
	wantKnown(t, host, "198.51.100.7", false)
	wantKnown(t, host, "2001:db8:5::2", true)
}

// BenchmarkSocket is one client that vouches for one new source in each request.
func BenchmarkSocket(b *testing.B) {
	host, _ := testbed.Pair(b)
	_, shop := startWithSocket(b, host)
	taken := 0
	for i := 0; b.Loop(); i++ {
		if status, _ := shop.ask(http.MethodPost, "vouch", fmt.Sprintf(`{"sources": ["10.%d.%d.%d"]}`, byte(i>>16), byte(i>>8), byte(i))); status == http.StatusOK {
			taken++
		}
	}
	b.ReportMetric(float64(taken)/b.Elapsed().Seconds(), "vouches/s")
}
