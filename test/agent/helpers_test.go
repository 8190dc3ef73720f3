// Package agent tests the service as it is run: the real binary in a throwaway network.
package agent

import (
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/xdplimit/xdplimit/internal/demo/lab"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
)

// service is a process whose output the test can read as it runs.
type service struct {
	*lab.Cmd
	t       testing.TB
	host    *testbed.Host
	logFile string
}

func startService(t testing.TB, host *testbed.Host, cmd *lab.Cmd) *service {
	t.Helper()
	log, err := os.Create(filepath.Join(t.TempDir(), "log"))
	testbed.Check(t, err)
	defer log.Close()
	cmd.Stdout, cmd.Stderr = log, log
	testbed.Check(t, cmd.Start())
	s := &service{cmd, t, host, log.Name()}
	t.Cleanup(func() {
		if s.stop(syscall.SIGKILL); t.Failed() {
			t.Logf("%s said:\n%s", filepath.Base(cmd.Path), s.log())
		}
	})
	return s
}

// startAgent returns once the agent is ready.
func startAgent(t testing.TB, host *testbed.Host, args ...string) *service {
	t.Helper()
	s := startService(t, host, host.Xdplimit(t, append([]string{"agent"}, args...)...))
	s.awaitLog("msg=ready")
	return s
}

// stop returns the exit status.
func (s *service) stop(signal syscall.Signal) int {
	_ = s.Process.Signal(signal) // it may have ended
	_ = s.Wait()
	return s.ProcessState.ExitCode()
}

func (s *service) reload() { testbed.Check(s.t, s.Process.Signal(syscall.SIGHUP)) }

func (s *service) log() string {
	text, err := os.ReadFile(s.logFile)
	testbed.Check(s.t, err)
	return string(text)
}

func (s *service) awaitLog(text string) {
	s.t.Helper()
	testbed.Eventually(s.t, "the log to say "+text, func() bool { return strings.Contains(s.log(), text) })
}

const agentURL = "http://127.0.0.1:9842"

func (s *service) metrics() string {
	s.t.Helper()
	status, body := s.host.Request(s.t, http.MethodGet, agentURL+"/metrics")
	if status != http.StatusOK {
		s.t.Fatalf("/metrics: status %d: %s", status, body)
	}
	return body
}

// metric returns the value of a series, or -1 if there is none.
func (s *service) metric(series string) float64 {
	s.t.Helper()
	for line := range strings.Lines(s.metrics()) {
		if text, ok := strings.CutPrefix(line, series+" "); ok {
			value, err := strconv.ParseFloat(strings.TrimSpace(text), 64)
			testbed.Check(s.t, err)
			return value
		}
	}
	return -1
}

func (s *service) awaitMetric(series string, want float64) {
	s.t.Helper()
	testbed.Eventually(s.t, series+" to be "+strconv.FormatFloat(want, 'f', -1, 64), func() bool { return s.metric(series) == want })
}

func (s *service) awaitHealth(want int, text string) {
	s.t.Helper()
	testbed.Eventually(s.t, "/healthz to say "+text, func() bool {
		status, body := s.host.Request(s.t, http.MethodGet, agentURL+"/healthz")
		return status == want && strings.TrimSpace(body) == text
	})
}

func writeFile(t testing.TB, path, text string) string {
	t.Helper()
	testbed.Check(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func policyFile(t testing.TB, text string) string {
	t.Helper()
	return writeFile(t, filepath.Join(t.TempDir(), "policy.yaml"), text)
}

// admitting returns a policy under which so many packets reach port 9000 in a test's time.
func admitting(packets int) string {
	return "rules: [{name: default, ports: [9000], limits: [{rate: " + strconv.Itoa(packets) + "/day}]}]"
}

// delivered sends 100 datagrams to port 9000 and returns how many arrive.
func delivered(t testing.TB, server, client *testbed.Host) int {
	t.Helper()
	sink, err := server.Sink(9000)
	testbed.Check(t, err)
	defer sink.Close()
	client.Blast(t, lab.Flood{Packet: client.UDP(server.Host, 9000), Count: 100})
	return sink.Take().Total()
}

func wantInPolicy(t *testing.T, host *testbed.Host, why, text string) {
	t.Helper()
	if live := host.Run(t, "policy"); !strings.Contains(live, text) {
		t.Fatalf("%s: the live policy lacks %q:\n%s", why, text, live)
	}
}
