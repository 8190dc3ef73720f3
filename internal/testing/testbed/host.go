package testbed

import (
	"context"
	"sync"
	"testing"

	"github.com/xdplimit/xdplimit/internal/demo/lab"
)

// Host is a host of a lab, with a BPF file system and a state folder of its own.
type Host struct {
	*lab.Host
	BPFFS    string
	StateDir string
}

// Pair returns two hosts whose eth0 are the ends of a veth pair: 192.0.2.1 and 192.0.2.2.
func Pair(t testing.TB) (server, client *Host) {
	t.Helper()
	a, b, err := Lab(t).Pair()
	Check(t, err)
	return &Host{a, BPFFS(t), t.TempDir()}, &Host{b, BPFFS(t), t.TempDir()}
}

// Switch returns hosts whose eth0 share a bridge: 192.0.2.1 and up.
func Switch(t testing.TB, count int) []*Host {
	t.Helper()
	plugged, err := Lab(t).Switch(count)
	Check(t, err)
	hosts := make([]*Host, count)
	for i, host := range plugged {
		hosts[i] = &Host{host, BPFFS(t), t.TempDir()}
	}
	return hosts
}

// In calls f inside the host's namespace, and ends the test if it fails.
func (h *Host) In(t testing.TB, f func() error) {
	t.Helper()
	Check(t, h.Do(f))
}

// Listen counts the datagrams that reach a UDP port.
func (h *Host) Listen(t testing.TB, port uint16) *lab.Sink {
	t.Helper()
	sink, err := h.Sink(port)
	Check(t, err)
	t.Cleanup(sink.Close)
	return sink
}

// Blast sends a whole flood, and returns how many packets that was.
func (h *Host) Blast(t testing.TB, flood lab.Flood) int {
	t.Helper()
	sent, err := h.Flood(t.Context(), flood)
	Check(t, err)
	return sent
}

// Running is a flood in the background. It ends with the test at the latest.
type Running struct {
	cancel context.CancelFunc
	done   sync.WaitGroup
	sent   int
}

// StartFlood sends a flood in the background.
func (h *Host) StartFlood(t testing.TB, flood lab.Flood) *Running {
	ctx, cancel := context.WithCancel(t.Context())
	running := &Running{cancel: cancel}
	running.done.Go(func() {
		var err error
		if running.sent, err = h.Flood(ctx, flood); err != nil {
			t.Errorf("flood: %v", err)
		}
	})
	t.Cleanup(func() { running.Stop() })
	return running
}

// Wait lets the flood finish, and returns how many packets it sent.
func (r *Running) Wait() int {
	r.done.Wait()
	return r.sent
}

// Stop ends the flood, and returns how many packets it sent.
func (r *Running) Stop() int {
	r.cancel()
	return r.Wait()
}
