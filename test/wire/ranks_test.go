package wire_test

import (
	"net"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"github.com/xdplimit/xdplimit/internal/demo/lab"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
)

func (s *site) wantWords(text string, words ...string) {
	s.t.Helper()
	for _, word := range words {
		if !strings.Contains(text, word) {
			s.t.Errorf("%q is not in:\n%s", word, text)
		}
	}
}

// The bucket has room for two SYNs. The third visitor answers each challenge, and still finds no room.
func TestRanksAndCookiesAreShown(t *testing.T) {
	t.Parallel()
	s := newSite(t, onHost)
	c := s.addCrowd(s.routes()[0])
	s.hearCookies()
	listenTCP(t, s.host, 80, nil)
	s.attachPolicy("rules: [{name: connections, syn: true, limits: [{per: rule, rate: 2/day}]}]")
	for range 2 {
		dialWith(t, c.Host, net.Dialer{LocalAddr: &net.TCPAddr{IP: c.newAddress().AsSlice()}}, "tcp", c.server)
	}
	third := c.newAddress().String()
	curl := c.Command("curl", "--disable", "--silent", "--noproxy", "*", "--max-time", "60", "--interface", third, "http://"+c.server.String())
	agent := s.host.Xdplimit(t, "agent")
	for _, process := range []*lab.Cmd{curl, agent} {
		testbed.Check(t, process.Start())
		t.Cleanup(func() { _, _ = process.Process.Kill(), process.Wait() })
	}

	var metrics string
	testbed.Eventually(t, "the metrics to show a returning source", func() bool {
		_, metrics = s.host.Request(t, http.MethodGet, "http://127.0.0.1:9842/metrics")
		return regexp.MustCompile(`ranked_packets_total{outcome="refused",rank="returning"} [1-9]`).MatchString(metrics)
	})
	s.wantWords(metrics, `ranked_packets_total{outcome="admitted",rank="stranger"} 2`+"\n")
	if !regexp.MustCompile(`cookies_back_total [1-9]`).MatchString(metrics) {
		t.Errorf("no cookie came back in:\n%s", metrics)
	}
	s.wantWords(s.host.Run(t, "status"), "of 3 packets admitted", "returning:", "came back")
	s.wantWords(s.host.Run(t, "why", third, "--port", "80", "--protocol", "tcp"), "returning")
	s.wantWords(s.host.Run(t, "why", c.newAddress().String(), "--port", "80", "--protocol", "tcp"), "stranger", "cookie")
}
