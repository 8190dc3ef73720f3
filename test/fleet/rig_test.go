// Package fleet_test runs fleets of three hosts: real agents, a real Redis and
// real packets, in throwaway namespaces.
package fleet_test

import (
	"flag"
	"fmt"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/internal/demo/lab"
	"github.com/xdplimit/xdplimit/internal/integrations/fleet"
	"github.com/xdplimit/xdplimit/internal/testing/redisbed"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
)

const (
	port     = 9000
	limit    = 300 // packets a second
	password = "hunter2"

	metricsAddress = "127.0.0.1:9100"

	noLimits  = "rules: []"
	perRule   = "rules: [{name: app, protocol: udp, ports: [9000], limits: [{per: rule, rate: 300/s, fleet: true}]}]\n"
	perSource = "rules: [{name: app, protocol: udp, ports: [9000], limits: [{per: source, rate: 300/s, fleet: true}]}]\n"
)

// The tests mostly wait, so more of them can run at once than there are CPUs.
func TestMain(m *testing.M) {
	if err := flag.Set("test.parallel", "8"); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

// rig is three servers, a client, and a host for Redis and the operator, on one switch.
type rig struct {
	t        testing.TB
	servers  []*server
	client   *testbed.Host
	operator *testbed.Host
	redis    *redisbed.Server
	url      string
	floods   []*testbed.Running
}

type server struct {
	*testbed.Host
	rig        *rig
	sink       *lab.Sink
	policyFile string
	logFile    string
	agent      *lab.Cmd
	release    testbed.Release // of its agent, or empty for this version
}

// newRig starts Redis, and no agent. The policy is each server's own file.
func newRig(t testing.TB, policy string) *rig {
	hosts := testbed.Switch(t, 5)
	r := &rig{t: t, client: hosts[3], operator: hosts[4]}
	r.redis = redisbed.StartIn(t, r.operator.Namespace, "port 6379", manualsUser(t))
	r.url = fmt.Sprintf("redis://xdplimit:%s@%s", password, r.operator.IPv4)
	for _, host := range hosts[:3] {
		s := &server{Host: host, rig: r, sink: host.Listen(t, port), policyFile: r.write(policy), logFile: r.write("")}
		r.servers = append(r.servers, s)
		t.Cleanup(func() {
			s.kill()
			if strings.Contains(s.log(), password) {
				t.Error("an agent logged the password")
			}
			if t.Failed() {
				t.Logf("the agent of %s:\n%s", s.IPv4, s.log())
			}
		})
	}
	return r
}

// manualsUser returns the Redis user that the manual recommends, as a line of configuration.
func manualsUser(t testing.TB) string {
	manual, err := os.ReadFile("../../docs/fleet.md")
	testbed.Check(t, err)
	_, rest, _ := strings.Cut(string(manual), "ACL SETUSER ")
	line, _, _ := strings.Cut(rest, "\n")
	return "user " + strings.Replace(line, "PASSWORD", password, 1)
}

// startRig returns a running fleet.
func startRig(t testing.TB, policy string) *rig {
	r := newRig(t, policy)
	r.start(r.servers...)
	return r
}

func (r *rig) write(text string) string {
	path := filepath.Join(r.t.TempDir(), "file")
	testbed.Check(r.t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func (r *rig) launch(servers ...*server) {
	for _, s := range servers {
		log, err := os.Create(s.logFile)
		testbed.Check(r.t, err)
		args := []string{"agent", lab.Interface, "--policy", s.policyFile, "--listen", metricsAddress}
		if s.agent = s.Xdplimit(r.t, args...); s.release != "" {
			s.agent = s.Released(r.t, s.release, args...)
		}
		s.agent.Env = append(s.agent.Env, "XDPLIMIT_REDIS="+r.url)
		s.agent.Stderr = log
		testbed.Check(r.t, s.agent.Start())
		log.Close()
	}
}

// start launches agents, and waits until each has exchanged and heard of the others.
func (r *rig) start(servers ...*server) {
	r.t.Helper()
	r.launch(servers...)
	for _, s := range servers {
		r.eventually("an agent to join", func() bool { return strings.Contains(s.log(), "joined the fleet") })
	}
	for _, s := range servers {
		r.eventually("an agent to hear of the others", func() bool { return s.metric("fleet_hosts") >= float64(len(servers)) })
	}
}

// exchanges waits until the fleet has made so many more exchanges.
func (r *rig) exchanges(count float64) {
	r.t.Helper()
	target := r.redis.Calls("evalsha") + count
	r.eventually("more exchanges", func() bool { return r.redis.Calls("evalsha") >= target })
}

// metric scrapes the agent.
func (s *server) metric(name string) float64 {
	t := s.rig.t
	t.Helper()
	_, page := s.Request(t, http.MethodGet, "http://"+metricsAddress+"/metrics")
	_, rest, _ := strings.Cut(page, "\nxdplimit_"+name+" ")
	var value float64
	if _, err := fmt.Sscan(rest, &value); err != nil {
		t.Fatalf("the metrics lack %s:\n%s", name, page)
	}
	return value
}

func (s *server) kill() {
	if s.agent != nil {
		_ = s.agent.Process.Kill() // it may have ended already
		_ = s.agent.Wait()         // reports the kill
		s.agent = nil
	}
}

func (s *server) log() string {
	text, err := os.ReadFile(s.logFile)
	testbed.Check(s.rig.t, err)
	return string(text)
}

// reboot leaves the server with no agent and no limiter.
func (s *server) reboot() {
	s.kill()
	s.Run(s.rig.t, "detach")
}

// cutOff makes Redis's answers to the server vanish, until mend is called.
func (s *server) cutOff() (mend func()) {
	r := s.rig
	r.operator.Exec(r.t, "ip route add blackhole "+s.IPv4.String())
	return func() { r.operator.Exec(r.t, "ip route del blackhole "+s.IPv4.String()) }
}

func (s *server) status() (status control.Status) {
	s.JSON(s.rig.t, &status, "status")
	return status
}

// hears reports whether a datagram from a source gets through.
func (s *server) hears(source string) bool {
	packet := s.rig.client.UDP(s.Host.Host, port)
	if packet.Source = netip.MustParseAddr(source); packet.Source.Is6() {
		packet.Destination = s.IPv6
	}
	testbed.Check(s.rig.t, s.rig.client.Send(packet.Bytes()))
	return s.sink.Take()[packet.Source] > 0
}

// heardBy waits until exactly these servers hear a source.
func (r *rig) heardBy(source string, want ...bool) {
	r.t.Helper()
	r.eventually(fmt.Sprintf("%s to be heard as %v", source, want), func() bool { return slices.Equal(r.hearing(source), want) })
}

// wantHeard is heardBy with no wait.
func (r *rig) wantHeard(source string, want ...bool) {
	r.t.Helper()
	if got := r.hearing(source); !slices.Equal(got, want) {
		r.t.Fatalf("%s is heard as %v, want %v", source, got, want)
	}
}

func (r *rig) hearing(source string) []bool {
	return onEach(r, func(s *server) bool { return s.hears(source) })
}

func onEach[T any](r *rig, f func(*server) T) []T {
	results := make([]T, len(r.servers))
	var running sync.WaitGroup
	for i, s := range r.servers {
		running.Go(func() { results[i] = f(s) })
	}
	running.Wait()
	return results
}

func (r *rig) eventually(what string, condition func() bool) {
	r.t.Helper()
	testbed.Eventually(r.t, what, func() bool {
		defer time.Sleep(50 * time.Millisecond)
		return condition()
	})
}

// try runs a fleet command.
func (r *rig) try(args ...string) testbed.Result {
	r.t.Helper()
	result := r.operator.Try(r.t, append([]string{"fleet", "--redis", r.url}, args...)...)
	if strings.Contains(result.Stdout+result.Stderr, password) {
		r.t.Errorf("fleet %s printed the password", args)
	}
	return result
}

// run runs a fleet command that must end with a status and print a text.
func (r *rig) run(status int, text string, args ...string) {
	r.t.Helper()
	if got := r.try(args...); got.Status != status || !strings.Contains(got.Stdout+got.Stderr, text) {
		r.t.Fatalf("fleet %s: exit status %d, want %d and %q:\n%s%s", args, got.Status, status, text, got.Stdout, got.Stderr)
	}
}

func (r *rig) status() (status fleet.Status) {
	r.t.Helper()
	r.operator.JSON(r.t, &status, "fleet", "status", "--redis", r.url)
	return status
}
