//go:build vm

package devices

import (
	"strings"
	"testing"

	"github.com/vishvananda/netlink"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
	"github.com/xdplimit/xdplimit/loader"
	"github.com/xdplimit/xdplimit/loader/clsact"
	"github.com/xdplimit/xdplimit/loader/queue"
)

var modes = []control.XDPMode{loader.Native, loader.Generic}

// TestDevices is one test around one limiter, because loading the program
// takes an emulated CPU seconds. Each part brings its own interfaces.
func TestDevices(t *testing.T) {
	r := newRig(t)
	t.Run("queue without fq", r.refusesWithoutFQ)
	for _, mode := range modes {
		t.Run("queue in "+string(mode)+" mode", func(t *testing.T) { r.queues(t, mode) })
	}
	t.Run("queue before other filters", r.meetsOtherFilters)
	t.Run("queue in a change that is not confirmed", r.leavesQueueChangesPending)
	t.Run("virtio with host offloads", r.fallsBackForOffloads)
	t.Run("virtio with MTU 9000", r.takesJumboFrames)
	t.Run("VLAN", r.limitsVLANs)
	t.Run("bond", r.limitsBonds)
	t.Run("GRE with no remote", r.refusesMultipointGRE)
	t.Run("queue until detach", r.givesAddressesBackUntilDetach)
}

// rig is two hosts with nothing between them. The server's limiter is kept
// alive by an interface that receives nothing.
type rig struct {
	server, client *testbed.Host
	limiter        *control.Limiter
}

func newRig(t *testing.T) *rig {
	t.Helper()
	r := &rig{}
	r.server, r.client = testbed.Pair(t)
	testbed.Check(t, r.server.Netlink.LinkDel(linkOf(t, r.server, "eth0")))
	add(t, r.server, &netlink.Dummy{LinkAttrs: named("unused")})
	r.server.Run(t, "attach", "unused", "--rate", "100/s")
	r.server.In(t, func() (err error) {
		r.limiter, err = control.Open(r.server.BPFFS)
		return err
	})
	t.Cleanup(func() { r.limiter.Close() })
	return r
}

func (r *rig) hosts() []*testbed.Host { return []*testbed.Host{r.server, r.client} }

// tryAttach puts the limiter on an interface, with the policy of these tests, until the test ends.
func (r *rig) tryAttach(t *testing.T, name string, mode control.XDPMode) (attached control.Interface, err error) {
	t.Helper()
	err = r.server.Do(func() error {
		a := control.Attachment{Interfaces: []string{name}, XDP: mode, Edit: control.Replace(testbed.Policy(t, queuePolicy))}
		limiter, outcome, err := control.Attach(r.server.BPFFS, a)
		if err != nil {
			return err
		}
		attached = outcome.Interfaces[0]
		t.Cleanup(func() { r.detach(name) })
		return limiter.Close()
	})
	return attached, err
}

func (r *rig) attach(t *testing.T, name string, mode control.XDPMode) control.Interface {
	t.Helper()
	attached, err := r.tryAttach(t, name, mode)
	testbed.Check(t, err)
	return attached
}

func (r *rig) refusal(t *testing.T, name string, mode control.XDPMode) string {
	t.Helper()
	_, err := r.tryAttach(t, name, mode)
	if err == nil {
		t.Fatalf("%s was attached in %s mode", name, mode)
	}
	return err.Error()
}

// detach ignores errors, since a test may have detached already.
func (r *rig) detach(name string) {
	_ = r.server.Do(func() error {
		_, err := control.Detach(r.server.BPFFS, []string{name})
		return err
	})
}

func (r *rig) apply(t *testing.T, text string) error {
	t.Helper()
	return r.server.Do(func() error {
		_, err := r.limiter.Apply(testbed.Policy(t, text), control.Options{})
		return err
	})
}

// doctor returns each finding as attach would word it.
func (r *rig) doctor(t *testing.T, name string) (text string) {
	t.Helper()
	r.server.In(t, func() error {
		findings, err := control.Doctor(r.server.BPFFS, name)
		for _, f := range findings {
			text += f.Detail + ": " + f.Remedy + "\n"
		}
		return err
	})
	return text
}

func (r *rig) skipped(t *testing.T) int {
	t.Helper()
	counters, err := r.limiter.Counters()
	testbed.Check(t, err)
	return int(counters.Queue.Skipped)
}

func (r *rig) wantNoQueue(t *testing.T) {
	t.Helper()
	if _, err := r.server.Netlink.LinkByName(queue.DeviceName); err == nil {
		t.Error("the queue's device is still there")
	}
	r.server.In(t, func() error {
		places, err := clsact.Places(clsact.Ingress)
		if len(places) > 0 {
			t.Errorf("the queue's filters are still there: %v", places)
		}
		return err
	})
}

func wantWords(t *testing.T, text string, words ...string) {
	t.Helper()
	for _, word := range words {
		if !strings.Contains(text, word) {
			t.Errorf("want %q in:\n%s", word, text)
		}
	}
}
