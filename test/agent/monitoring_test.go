package agent

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/xdplimit/xdplimit/internal/demo/lab"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
)

const monitoring = "../../packaging/monitoring/"

func promtool(t *testing.T, input string, args ...string) {
	t.Helper()
	cmd := exec.Command("promtool", args...)
	cmd.Stdin = strings.NewReader(input)
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Errorf("promtool %q: %v\n%s", args, err, output)
	}
}

func TestAlertRules(t *testing.T) {
	t.Parallel()
	promtool(t, "", "check", "rules", monitoring+"alerts.yaml")
	promtool(t, "", "test", "rules", monitoring+"alerts_test.yaml")
}

// shippedQueries returns every query of the alerts and the dashboard.
func shippedQueries(t *testing.T) (queries []string) {
	t.Helper()
	type query struct{ Expr string }
	var shipped struct {
		Groups []struct{ Rules []query }
		Panels []struct{ Targets []query }
	}
	for name, decode := range map[string]func([]byte, any) error{"alerts.yaml": yaml.Unmarshal, "dashboard.json": json.Unmarshal} {
		text, err := os.ReadFile(monitoring + name)
		testbed.Check(t, err)
		testbed.Check(t, decode(text, &shipped))
	}
	all := shipped.Groups[0].Rules
	for _, panel := range shipped.Panels {
		all = append(all, panel.Targets...)
	}
	grafana := strings.NewReplacer("$instance", ".+", "$__rate_interval", "1m")
	for _, q := range all {
		queries = append(queries, grafana.Replace(q.Expr))
	}
	return queries
}

func startPrometheus(t *testing.T, host *testbed.Host, targets ...string) {
	t.Helper()
	dir := t.TempDir()
	config := writeFile(t, filepath.Join(dir, "prometheus.yaml"), fmt.Sprintf(
		"scrape_configs: [{job_name: xdplimit, scrape_interval: 1s, static_configs: [{targets: ['%s']}]}]", strings.Join(targets, "', '")))
	startService(t, host, host.Command("prometheus", "--config.file", config, "--storage.tsdb.path", dir, "--web.listen-address", "127.0.0.1:9090"))
}

func hasData(t *testing.T, host *testbed.Host, query string) bool {
	t.Helper()
	status, body := host.Request(t, http.MethodGet, "http://127.0.0.1:9090/api/v1/query?query="+url.QueryEscape(query))
	if status == http.StatusBadRequest {
		t.Fatalf("%s: %s", query, body)
	}
	var answer struct {
		Data struct{ Result []json.RawMessage }
	}
	return json.Unmarshal([]byte(body), &answer) == nil && len(answer.Data.Result) > 0
}

// Two hosts have, between them, everything wrong that an alert is for, so each
// query is run whole, thresholds and all.
func TestEveryQueryReturnsDataFromPrometheus(t *testing.T) {
	t.Parallel()
	hosts := testbed.Switch(t, 4)
	monitor, overloaded, neglected := hosts[0], hosts[1], hosts[2]
	startPrometheus(t, monitor, "192.0.2.2:9842", "192.0.2.3:9842", "192.0.2.4:9842", "127.0.0.1:9842")
	startAgent(t, hosts[3], "eth0", "--listen", ":9842") // only its clients are known to fare well
	const redis = "redis://192.0.2.1:6379"
	startService(t, monitor, monitor.Command("redis-server", "--save", "", "--protected-mode", "no", "--dir", t.TempDir())).awaitLog("Ready to accept")

	file := policyFile(t, "{allow: [192.0.2.1], deny: [{file: gone}], capacity: [{rate: 2k/s}], rules: [{name: default, limits: [{rate: 1/min, sources: 100}]}]}")
	agent := startAgent(t, overloaded, "eth0", "eth1", "--xdp", "generic", "--policy", file, "--listen", ":9842", "--redis", "redis://192.0.2.1:1")
	writeFile(t, file, "not a policy")
	agent.reload()
	agent.awaitLog("not applied")
	overloaded.Run(t, "set", "--rate", "10/s", "--capacity", "200/s")
	overloaded.Run(t, "shed", "low")

	startAgent(t, neglected, "eth0", "--policy", policyFile(t, admitting(10)), "--listen", ":9842", "--redis", redis)
	monitor.Try(t, "fleet", "apply", "--redis", redis, policyFile(t, "deny: [192.0.2.1]"))

	for _, host := range []*testbed.Host{overloaded, neglected} {
		monitor.StartFlood(t, lab.Flood{Packet: monitor.UDP(host.Host, 9000), Sources: lab.Forged4, Rate: 30_000, For: 90 * time.Second})
	}
	queries := shippedQueries(t)
	for _, query := range queries {
		testbed.Eventually(t, "data for "+query, func() bool { return hasData(t, monitor, query) })
	}
	if len(queries) < 25 {
		t.Errorf("found only %d queries", len(queries))
	}
	promtool(t, agent.metrics(), "check", "metrics")
}
