// Package e2e_test drives the real binary over veth, in throwaway namespaces.
package e2e_test

import (
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/xdplimit/xdplimit/internal/demo/lab"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
)

// rig is a server to run commands on, and a client that sends to it. Its tests
// use rates per day, so that a bucket admits its burst however slow the machine.
type rig struct {
	t              *testing.T
	server, client *testbed.Host
	dir            string
	release        testbed.Release // that an upgrade starts from
	sinks          map[uint16]*lab.Sink
}

func newRig(t *testing.T) *rig {
	t.Parallel()
	server, client := testbed.Pair(t)
	server.Exec(t, "ip route add 198.51.100.0/24 dev eth0") // or a reverse-path filter would drop forged sources
	return &rig{t: t, server: server, client: client, dir: t.TempDir(), sinks: map[uint16]*lab.Sink{}}
}

func (r *rig) write(name, text string) string {
	path := filepath.Join(r.dir, name)
	testbed.Check(r.t, os.WriteFile(path, []byte(text), 0o644))
	return path
}

// try runs a command line, which is split at spaces, in the rig's directory.
func (r *rig) try(line string) testbed.Result {
	r.t.Helper()
	return r.feed(line, "")
}

func (r *rig) feed(line, stdin string) testbed.Result {
	r.t.Helper()
	cmd := r.server.Xdplimit(r.t, strings.Fields(line)...)
	cmd.Dir, cmd.Stdin = r.dir, strings.NewReader(stdin)
	return testbed.Finish(r.t, cmd)
}

// run wants success, and each text in what was printed. It returns stdout.
func (r *rig) run(line string, texts ...string) string {
	r.t.Helper()
	result := r.try(line)
	if result.Status != 0 {
		r.t.Fatalf("%s: exit status %d\n%s", line, result.Status, result.Stderr)
	}
	r.wantTexts(line, result.Stdout+result.Stderr, texts)
	return result.Stdout
}

// refuse wants an exit status, and one line of error with each text.
func (r *rig) refuse(line string, status int, texts ...string) {
	r.t.Helper()
	r.wantRefusal(line, r.try(line), status, texts...)
}

func (r *rig) wantRefusal(what string, result testbed.Result, status int, texts ...string) {
	r.t.Helper()
	isOneLine := strings.HasPrefix(result.Stderr, "xdplimit: ") && strings.Count(result.Stderr, "\n") == 1
	if result.Status != status || result.Stdout != "" || !isOneLine {
		r.t.Errorf("%s: got %+v, want exit status %d and one line of error", what, result, status)
	}
	r.wantTexts(what, result.Stderr, texts)
}

func (r *rig) wantTexts(what, output string, texts []string) {
	r.t.Helper()
	for _, text := range texts {
		if !strings.Contains(output, text) {
			r.t.Errorf("%s: no %q in\n%s", what, text, output)
		}
	}
}

func (r *rig) wantAdmitted(want int, source string, port uint16) {
	r.t.Helper()
	if got := r.admitted(source, port); got != want {
		r.t.Errorf("%d of %d datagrams from %s reached port %d, want %d", got, sent, source, port, want)
	}
}

// admitted sends 40 datagrams from a source to a port, and counts those that arrive.
func (r *rig) admitted(source string, port uint16) int {
	r.t.Helper()
	if r.sinks[port] == nil {
		r.sinks[port] = r.server.Listen(r.t, port)
	}
	packet := r.client.UDP(r.server.Host, port)
	if packet.Source = netip.MustParseAddr(source); packet.Source.Is6() {
		packet.Destination = r.server.IPv6
	}
	r.client.Blast(r.t, lab.Flood{Packet: packet, Count: sent})
	return r.sinks[port].Take().Total()
}

const sent = 40

// statusJSON is what scripts may rely on, spelled out apart from the product's types.
type statusJSON struct {
	Interfaces []struct {
		Name string `json:"name"`
		XDP  string `json:"xdp"`
	} `json:"interfaces"`
	Mode     string               `json:"mode"`
	Passed   countJSON            `json:"passed"`
	Dropped  countJSON            `json:"dropped"`
	Observed countJSON            `json:"observed"`
	Reasons  map[string]countJSON `json:"reasons"`
	Rules    []struct {
		Name    string    `json:"name"`
		Passed  countJSON `json:"passed"`
		Dropped countJSON `json:"dropped"`
	} `json:"rules"`
}

type countJSON struct {
	Packets int `json:"packets"`
	Bytes   int `json:"bytes"`
}

func (r *rig) status() (status statusJSON) {
	r.t.Helper()
	r.server.JSON(r.t, &status, "status")
	return status
}
