package agent

import (
	"net/http"
	"strings"
	"testing"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/internal/demo/lab"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
)

func TestMetricsCountExactly(t *testing.T) {
	t.Parallel()
	host, client := testbed.Pair(t)
	agent := startAgent(t, host, "eth0", "--policy", policyFile(t, `
rules:
  - {name: game, ports: [9000], limits: [{rate: 10/day}], ban: {after: 30, within: 1m, for: 1h}}
  - {name: trial, ports: [9001], mode: observe, limits: [{rate: 25/day}]}`))
	series := strings.Count(agent.metrics(), "\n")
	host.Run(t, "ban", "203.0.113.1", "203.0.113.2", "--for", "1h")
	for _, port := range []uint16{9000, 9001} {
		client.Blast(t, lab.Flood{Packet: client.UDP(host.Host, port), Count: 100})
	}
	var status control.Status
	host.JSON(t, &status, "status")

	for series, want := range map[string]float64{
		`xdplimit_packets_total{reason="within",rule="game",verdict="pass"}`:            10,
		`xdplimit_packets_total{reason="source",rule="game",verdict="drop"}`:            30,
		`xdplimit_packets_total{reason="ban",rule="game",verdict="drop"}`:               60,
		`xdplimit_bytes_total{reason="ban",rule="game",verdict="drop"}`:                 60 * 60,
		`xdplimit_packets_total{reason="source",rule="trial",verdict="pass"}`:           75,
		`xdplimit_observed_packets_total{rule="trial"}`:                                 75,
		`xdplimit_packets_total{reason="deny",rule="",verdict="drop"}`:                  0,
		`xdplimit_bans{kind="manual"}`:                                                  2,
		`xdplimit_bans{kind="automatic"}`:                                               1,
		`xdplimit_automatic_bans_total`:                                                 1,
		`xdplimit_interface_filtered{interface="eth0",xdp="native"}`:                    1,
		`xdplimit_policy_info{hash="` + status.Hash + `",mode="enforce",origin="file"}`: 1,
	} {
		agent.awaitMetric(series, want)
	}
	agent.awaitLog(`msg="automatic banning began" banned_sources=1`)

	client.Blast(t, lab.Flood{Packet: client.UDP(host.Host, 9000), Sources: lab.Forged4, Count: 1000})
	if now := strings.Count(agent.metrics(), "\n"); now != series {
		t.Errorf("traffic took the metrics from %d lines to %d", series, now)
	}
}

func TestOverloadIsLogged(t *testing.T) {
	t.Parallel()
	host, client := testbed.Pair(t)
	agent := startAgent(t, host, "eth0", "--policy", policyFile(t, "capacity: [{rate: 10/s}]"))
	client.StartFlood(t, lab.Flood{Packet: client.UDP(host.Host, 9000), Sources: lab.Forged4, Rate: 1000, Count: 60_000})
	agent.awaitLog(`msg="overload began"`)
	agent.awaitLog("limits=capacity")
	agent.awaitMetric(`xdplimit_overload{per="capacity",rule=""}`, 1)
}

func TestServerIsReadOnlyAndOnLoopback(t *testing.T) {
	t.Parallel()
	host, client := testbed.Pair(t)
	startAgent(t, host, "eth0")
	for _, c := range []struct {
		from        *testbed.Host
		method, url string
		want        int
	}{
		{host, http.MethodGet, agentURL + "/healthz", http.StatusOK},
		{host, http.MethodPost, agentURL + "/metrics", http.StatusMethodNotAllowed},
		{host, http.MethodGet, agentURL + "/debug/pprof/", http.StatusNotFound},
		{client, http.MethodGet, "http://192.0.2.1:9842/metrics", 0},
	} {
		if status, body := c.from.Request(t, c.method, c.url); status != c.want {
			t.Errorf("%s %s: status %d, want %d: %s", c.method, c.url, status, c.want, body)
		}
	}
}
