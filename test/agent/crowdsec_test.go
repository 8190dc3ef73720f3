package agent

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
)

const bouncerKey = "hunter2hunter2"

type decision struct {
	ID       int    `json:"id"`
	Type     string `json:"type"`
	Scope    string `json:"scope"`
	Value    string `json:"value"`
	Duration string `json:"duration"`
}

// localAPI answers as CrowdSec does to a bouncer that asks for every decision.
type localAPI struct {
	mu                  sync.Mutex
	all, added, deleted []decision
}

func (l *localAPI) add(decisions ...decision) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.all, l.added = append(l.all, decisions...), append(l.added, decisions...)
}

func (l *localAPI) remove(ids ...int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.all = slices.DeleteFunc(l.all, func(d decision) bool {
		if slices.Contains(ids, d.ID) {
			d.Duration = "-1s"
			l.deleted = append(l.deleted, d)
		}
		return slices.Contains(ids, d.ID)
	})
}

func (l *localAPI) serve(w http.ResponseWriter, r *http.Request) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if r.Header.Get("X-Api-Key") != bouncerKey || r.URL.Path != "/v1/decisions/stream" || r.FormValue("dedup") != "false" {
		w.WriteHeader(http.StatusForbidden)
		return
	}
	if r.FormValue("startup") == "true" {
		l.added = l.all
	}
	_ = json.NewEncoder(w).Encode(map[string][]decision{"new": l.added, "deleted": l.deleted})
	l.added, l.deleted = nil, nil
}

func startBouncer(t testing.TB, host *testbed.Host, key string) *service {
	t.Helper()
	cmd := host.Xdplimit(t, "agent", "eth0", "--crowdsec", "http://127.0.0.1:8080/")
	cmd.Env = append(cmd.Env, "XDPLIMIT_CROWDSEC_KEY="+key)
	agent := startService(t, host, cmd)
	agent.awaitLog("msg=ready")
	return agent
}

// awaitBans waits until the bans of 198.0.0.0/8, the client and IPv6 are these, each as "source tag hours".
func awaitBans(t testing.TB, host *testbed.Host, want ...string) {
	t.Helper()
	slices.Sort(want)
	testbed.Eventually(t, fmt.Sprint("the bans ", want), func() bool {
		var bans []control.Ban
		host.JSON(t, &bans, "bans")
		got := map[string]bool{}
		for _, b := range bans {
			if b.Source.Addr().Is6() || b.Source.Addr().As4()[0] >= 192 {
				got[fmt.Sprintf("%s %s %.0f", b.Source, b.Tag, time.Until(b.Until).Hours())] = true
			}
		}
		return slices.Equal(slices.Sorted(maps.Keys(got)), want)
	})
}

func TestCrowdSecsBansBeginAndEnd(t *testing.T) {
	t.Parallel()
	host, client := testbed.Pair(t)
	host.Exec(t, "ip route add default via 192.0.2.9")
	api := &localAPI{}
	api.add(
		decision{1, "ban", "Ip", "192.0.2.2", "4h"}, decision{2, "ban", "Ip", "192.0.2.2", "1h"},
		decision{3, "ban", "Range", "198.51.100.0/24", "2h"}, decision{4, "ban", "Ip", "198.51.100.7", "3h"},
		decision{5, "ban", "Ip", "2001:db8:5::1", "5h"}, decision{6, "ban", "Ip", "2001:db8:5::2", "6h"},
		decision{7, "captcha", "Ip", "198.18.0.1", "4h"}, decision{8, "ban", "Country", "FR", "4h"},
		decision{9, "ban", "Ip", "nonsense", "4h"}, decision{10, "ban", "Ip", "192.0.2.9", "4h"},
	)
	startPublisher(t, host, api.serve)
	agent := startBouncer(t, host, bouncerKey)
	host.Run(t, "ban", "198.51.100.0/24", "--for", "9h", "--tag", "mine")
	awaitBans(t, host, "192.0.2.2/32 crowdsec 4", "198.51.100.0/24 crowdsec 2", "198.51.100.0/24 mine 9",
		"198.51.100.7/32 crowdsec 3", "2001:db8:5::/64 crowdsec 6")
	agent.awaitLog("would cut off the default gateway 192.0.2.9")
	if got := delivered(t, host, client); got != 0 {
		t.Errorf("%d packets of a banned source arrived", got)
	}

	api.remove(1, 3, 5)
	awaitBans(t, host, "192.0.2.2/32 crowdsec 1", "198.51.100.0/24 mine 9", "198.51.100.7/32 crowdsec 3", "2001:db8:5::/64 crowdsec 6")

	agent.stop(syscall.SIGTERM)
	api.remove(2, 6)
	api.deleted = nil // as if another host had asked with the same key
	startBouncer(t, host, bouncerKey)
	awaitBans(t, host, "198.51.100.0/24 mine 9", "198.51.100.7/32 crowdsec 3")
	if got := delivered(t, host, client); got != 100 {
		t.Errorf("%d of 100 packets arrived after the ban's end", got)
	}
}

func TestCrowdSecsBansStayWhileItIsAway(t *testing.T) {
	t.Parallel()
	for name, away := range map[string]http.HandlerFunc{
		"failing":        failing,
		"another server": serving(`{"status": "ok"}`),
		"cut short":      serving(`{"new": [`),
		"echoing": func(w http.ResponseWriter, r *http.Request) {
			conn, _, _ := http.NewResponseController(w).Hijack()
			fmt.Fprintln(conn, r.Header.Get("X-Api-Key"))
			conn.Close()
		},
		"redirecting": func(w http.ResponseWriter, r *http.Request) {
			if strings.HasPrefix(r.Host, "127.") {
				http.Redirect(w, r, "http://localhost:8080/", http.StatusFound)
			} else if r.Header.Get("X-Api-Key") != "" {
				t.Error("the key went to another host")
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			host, _ := testbed.Pair(t)
			host.Run(t, "attach", "eth0", "--rate", "1000/s")
			host.Run(t, "ban", "198.51.100.7", "--for", "3h", "--tag", "crowdsec")
			startPublisher(t, host, away)
			agent := startBouncer(t, host, bouncerKey)
			agent.awaitLog("cannot follow CrowdSec")
			agent.stop(syscall.SIGTERM)
			awaitBans(t, host, "198.51.100.7/32 crowdsec 3")
			if strings.Contains(agent.log(), "hunter2") {
				t.Error("the log has the key")
			}
		})
	}
}

func TestNewLimiterGetsCrowdSecsBans(t *testing.T) {
	t.Parallel()
	host, _ := testbed.Pair(t)
	api := &localAPI{}
	api.add(decision{1, "ban", "Ip", "198.51.100.7", "3h"})
	server := startPublisher(t, host, api.serve)
	startBouncer(t, host, bouncerKey)
	awaitBans(t, host, "198.51.100.7/32 crowdsec 3")
	server.now(failing)
	host.Run(t, "detach")
	host.Run(t, "attach", "eth0", "--rate", "1000/s")
	awaitBans(t, host, "198.51.100.7/32 crowdsec 3")
}
