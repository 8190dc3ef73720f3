package e2e_test

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/xdplimit/xdplimit/internal/demo/lab"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
)

// The examples are those that the release shipped, from this repository's history.
func TestPolicyFilesOfEachReleaseMeanTheSame(t *testing.T) {
	fromEachRelease(t, func(t *testing.T, r *rig) {
		r.writeUpgradePolicy()
		files, _ := filepath.Glob(filepath.Join(r.release.Examples(t), "*.yaml"))
		if len(files) < 3 {
			t.Fatalf("the release has only the examples %q", files)
		}
		r.released("attach eth0 --rate 1/s")
		var printed []string
		for _, file := range append(files, "p.yaml") {
			r.released("apply " + file)
			// The first release printed its default, where later ones find the ports.
			printed = append(printed, strings.Replace(r.released("policy"), "admin_ports: [22]\n", "", 1))
		}
		r.run("attach eth0")
		for i, file := range append(files, "p.yaml") {
			r.run("apply " + file)
			now := r.run("policy")
			r.run("apply " + r.write("printed.yaml", printed[i]))
			if diff := cmp.Diff(r.run("policy"), now); diff != "" {
				t.Errorf("%s: -as the release read it +as this version does:\n%s", filepath.Base(file), diff)
			}
		}
	})
}

// serveFeed publishes a list on the server's own loopback.
func (r *rig) serveFeed(text string) (url string, stop func()) {
	var listener net.Listener
	r.server.In(r.t, func() (err error) { listener, err = net.Listen("tcp", "127.0.0.1:0"); return err })
	server := &http.Server{ReadTimeout: time.Minute, Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, text) })}
	go func() { _ = server.Serve(listener) }()
	r.t.Cleanup(func() { server.Close() })
	return "http://" + listener.Addr().String() + "/drop?key=secret", func() { server.Close() }
}

// The first release had no state folder. After this upgrade and reboot, the feed's
// server is down and the policy file is broken, so only the copies can serve.
func TestUpgradeOpensTheStateFolder(t *testing.T) {
	const args = "eth0 --policy p.yaml --listen off"
	r := newReleasedRig(t, testbed.SecondRelease)
	url, stopFeed := r.serveFeed("198.51.100.10\n2001:db8:0:66::/64\n")
	table := r.write("table.csv", "198.51.100.11,NO\n198.51.100.12,DE\n")
	r.write("p.yaml", fmt.Sprintf(`deny: [{url: %q}, {file: table.csv, select: "NO"}]
rules: [{name: dns, ports: [53], limits: [{rate: 10/day}], ban: {after: 100, within: 1h, for: 1h}}]`, url))
	old := r.startAgent(r.server.Released(t, r.release, strings.Fields("agent "+args)...))
	running := r.client.StartFlood(t, lab.Flood{Packet: r.client.UDP(r.server.Host, 53), Rate: 3000, For: time.Minute})
	testbed.Eventually(t, "an incident", func() bool { return strings.Contains(old.logged(), "flood began") })
	running.Stop()
	old.stop(syscall.SIGTERM)
	r.released("detach")
	stopFeed()
	testbed.Check(t, os.Remove(table))
	r.write("p.yaml", "rules: [")

	type incidents struct{ Incidents []map[string]any }
	before := decode[incidents](t, r.released("incidents --json")).Incidents
	r.startService(args).stop(syscall.SIGTERM)
	for source, want := range map[string]int{"198.51.100.10": 0, "2001:db8:0:66::1": 0, "198.51.100.11": 0, "198.51.100.12": 10} {
		r.wantAdmitted(want, source, 53)
	}
	after := decode[incidents](t, r.run("incidents --json")).Incidents
	if len(before) != 1 || len(after) != 1 {
		t.Fatalf("the incidents were %v, and are %v", before, after)
	}
	for field, was := range before[0] {
		if diff := cmp.Diff(was, after[0][field]); diff != "" {
			t.Errorf("the incident's %s: -before +after:\n%s", field, diff)
		}
	}
	r.run("incidents last", "udp/53", "192.0.2.2")
	r.run(fmt.Sprint("replay --rate 1/s ", after[0]["capture"]), "192.0.2.2")
}
