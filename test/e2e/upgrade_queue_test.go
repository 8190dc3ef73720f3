//go:build vm

package e2e_test

import (
	"strings"
	"testing"

	"github.com/xdplimit/xdplimit/internal/demo/lab"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
	"github.com/xdplimit/xdplimit/loader/queue"
)

// The first release's queue was an ifb device, and on Linux 6.1 its clsact qdisc must take the egress program too.
func TestUpgradeMovesTheQueue(t *testing.T) {
	r := newReleasedRig(t, testbed.FirstRelease)
	plumbing := func() string { return r.server.Exec(t, "tc qdisc show") }
	before := plumbing()
	r.write("p.yaml", `
rules:
  - {name: default, ports: [53], limits: [{rate: 10/day, sources: 100}]}
  - {name: paced, ports: [54], limits: [{rate: 100/s, algorithm: leaky-bucket, sources: 100}]}`)
	r.released("attach eth0 --policy p.yaml")
	r.wantAdmitted(10, flooder, 53)
	r.run("attach eth0", "upgraded in place")
	r.wantAdmitted(0, flooder, 53)
	if now := plumbing(); !strings.Contains(now, queue.DeviceName) || strings.Contains(now, "xdplimit-queue") {
		t.Errorf("want the new queue alone:\n%s", now)
	}

	sink, arrived := r.server.Listen(t, 54), 0
	r.client.Blast(t, lab.Flood{Packet: r.client.UDP(r.server.Host, 54), Count: sent})
	testbed.Eventually(t, "the queue to empty", func() bool { arrived += sink.Take().Total(); return arrived == sent })
	var status struct{ Queue struct{ Queued, Skipped int } }
	if r.server.JSON(t, &status, "status"); status.Queue.Queued < sent/2 || status.Queue.Skipped > 0 {
		t.Errorf("%+v, want most of %d queued", status.Queue, sent)
	}
	r.run("detach")
	if after := plumbing(); after != before {
		t.Errorf("detach left\n%s", after)
	}
}
