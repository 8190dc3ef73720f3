package e2e_test

import (
	"strings"
	"testing"
	"time"

	"github.com/xdplimit/xdplimit/internal/demo/lab"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
)

func (r *rig) awaitStatus(text string) {
	r.t.Helper()
	testbed.Eventually(r.t, "status says "+text, func() bool {
		return strings.Contains(strings.Join(strings.Fields(r.run("status")), " "), text)
	})
}

func TestStatusAdvisesOnAThinFlood(t *testing.T) {
	r := newRig(t)
	r.run("attach eth0 --rate 1000/s")
	r.wantAdmitted(sent, "198.51.100.1", 53)
	r.run("status --json", `"advice": []`)

	r.client.StartFlood(t, lab.Flood{Packet: r.client.UDP(r.server.Host, 53), Sources: lab.Forged4, Rate: 10_000, For: time.Minute})
	r.awaitStatus(`too thin for per-source limits: run "xdplimit set --capacity`)
	r.run("set --capacity 100/s")
	r.awaitStatus("capacity: 100/s, overloaded")
	if status := r.run("status"); strings.Contains(status, "--capacity") {
		t.Errorf("the advice outlasts its remedy:\n%s", status)
	}
}

func TestStatusSaysThatATableWasFull(t *testing.T) {
	r := newRig(t)
	r.run("attach eth0 --rate 10/day --sources 1")
	r.client.Blast(t, lab.Flood{Packet: r.client.UDP(r.server.Host, 53), Sources: lab.Forged4, Count: 20_000})
	r.awaitStatus("xdplimit set --sources")
}

func TestStatusExplainsItsInterfaces(t *testing.T) {
	r := newRig(t)
	r.server.Exec(t, "ip link add br0 up type bridge")
	r.run("attach br0 eth0 --rate 5/s", "br0: attached, generic XDP", "no native XDP")
	r.run("status", "br0, generic XDP", "no native XDP")
	r.server.Exec(t, "ip link delete br0")
	r.run("status", "br0, gone", `"xdplimit attach br0"`)
}

func TestAutomaticBansAreListedAndLifted(t *testing.T) {
	r := newRig(t)
	r.write("p.yaml", "rules: [{name: dns, ports: 53, limits: [10/day], ban: {after: 5, within: 1h, for: 1h}}]")
	r.run("attach eth0 --policy p.yaml")
	r.wantAdmitted(10, "198.51.100.1", 53)
	r.run("bans", "198.51.100.1", "rule dns")
	r.run("status", "1 automatic", "(ban 25, source 5)")
	r.run("unban 198.51.100.1")
	r.run("bans", "No source is banned")
}

func TestColourOnlyOnATerminal(t *testing.T) {
	r := newRig(t)
	r.run("attach eth0 --rate 5/s")
	for setting, want := range map[string]bool{"NO_COLOR=": true, "NO_COLOR=1": false} {
		cmd := r.server.Command("script", "--quiet", "--return", "--command", `"$BINARY"`, "/dev/null")
		cmd.Env = append(testbed.Environ(), "BINARY="+testbed.Binary(t), "XDPLIMIT_BPFFS="+r.server.BPFFS, "SHELL=/bin/sh", "TERM=xterm", setting)
		if result := testbed.Finish(t, cmd); result.Status != 0 || strings.Contains(result.Stdout, "\x1b[") != want {
			t.Errorf("with %s: %+v", setting, result)
		}
	}
}
