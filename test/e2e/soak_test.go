package e2e_test

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/cilium/ebpf"

	"github.com/xdplimit/xdplimit/internal/demo/lab"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
)

// pinnedMaps adds the ID of each pinned map to a set.
func (r *rig) pinnedMaps(ids map[ebpf.MapID]string) {
	folder := r.folder()
	for _, name := range r.pins() {
		if m, err := folder.Get(name); err == nil { // else a program or a link
			info, err := m.Info()
			testbed.Check(r.t, errors.Join(err, m.Close()))
			id, _ := info.ID()
			ids[id] = name
		}
	}
}

// footprint is what a process holds.
type footprint struct{ descriptors, mappedTables, residentKiB int }

// footprint is the least of several looks, since a look at the limiter holds more for a moment.
func (s *service) footprint() footprint {
	least := footprint{1 << 30, 1 << 30, 1 << 30}
	proc := fmt.Sprint("/proc/", s.Process.Pid)
	for range 10 {
		descriptors, errDescriptors := os.ReadDir(proc + "/fd")
		mappings, errMappings := os.ReadFile(proc + "/maps")
		status, errStatus := os.ReadFile(proc + "/status")
		_, rest, _ := strings.Cut(string(status), "RssAnon:")
		var resident int
		_, err := fmt.Sscan(rest, &resident)
		testbed.Check(s.rig.t, errors.Join(errDescriptors, errMappings, errStatus, err))
		least = footprint{
			min(least.descriptors, len(descriptors)), min(least.mappedTables, strings.Count(string(mappings), "bpf-map")),
			min(least.residentKiB, resident),
		}
		time.Sleep(50 * time.Millisecond)
	}
	return least
}

func countPins(names []string) (chunks, others int) {
	for _, name := range names {
		if strings.HasPrefix(name, "chunk_") {
			chunks++
		}
	}
	return chunks, len(names) - chunks
}

func TestSoakLeaksNoMemoryDescriptorsOrMaps(t *testing.T) {
	const warmUp, rounds, slackKiB = 5, 25, 4 << 10
	r := newRig(t)
	r.write("p.yaml", "rules: []")
	agent := r.startService("eth0 --policy p.yaml --listen off")
	r.client.StartFlood(t, lab.Flood{Packet: r.client.UDP(r.server.Host, 53), Sources: lab.Forged4, Rate: 5000, For: 5 * time.Minute})

	seen := map[ebpf.MapID]string{}
	round := func(n int) {
		name := fmt.Sprint("round", n)
		r.write("p.yaml", fmt.Sprintf(`
deny: [203.0.113.%d]
capacity: [500/s]
rules: [{name: %s, ports: [53, %d], limits: [10/s], ban: {after: 50, within: 1s, for: 1m}}]`, n, name, 1000+n))
		testbed.Check(t, agent.Process.Signal(syscall.SIGHUP))
		testbed.Eventually(t, name, func() bool { return strings.Contains(r.run("policy"), name) })
		r.run("ban 198.51.100.1") // waits for the reload's lock
		r.pinnedMaps(seen)
		r.run("set " + name + " --rate 20/s --algorithm fixed-window")
		r.run("unban 198.51.100.1")
		r.pinnedMaps(seen)
	}
	for n := range warmUp {
		round(n)
	}
	before := agent.footprint()
	chunks, others := countPins(r.pins())
	for n := range rounds {
		round(warmUp + n)
	}
	after := agent.footprint()
	t.Logf("the agent went from %+v to %+v, and %d maps were made", before, after, len(seen))
	if after.descriptors > before.descriptors || after.mappedTables > before.mappedTables || after.residentKiB > before.residentKiB+slackKiB {
		t.Errorf("the agent grew from %+v to %+v", before, after)
	}
	// Depending on where it lies, each of the four large tables may reach into one more chunk.
	const largeTables = 4
	chunksNow, othersNow := countPins(r.pins())
	if chunksNow > chunks+largeTables || othersNow != others || strings.Contains(agent.logged(), "level=ERROR") {
		t.Errorf("%d chunks and %d other pins became %v, and the agent said:\n%s", chunks, others, r.pins(), agent.logged())
	}

	inUse := map[ebpf.MapID]string{}
	r.pinnedMaps(inUse)
	r.wantFreed(seen, inUse)
	agent.stop(syscall.SIGTERM)
	r.run("detach")
	r.wantFreed(seen, nil)
}

func (r *rig) wantFreed(ids, except map[ebpf.MapID]string) {
	r.t.Helper()
	for id, name := range ids {
		for start := time.Now(); except[id] == ""; time.Sleep(100 * time.Millisecond) {
			m, err := ebpf.NewMapFromID(id)
			if errors.Is(err, fs.ErrNotExist) {
				break
			}
			testbed.Check(r.t, errors.Join(err, m.Close()))
			if time.Since(start) > 30*time.Second {
				r.t.Fatalf("the kernel still has map %d, once %s", id, name)
			}
		}
	}
}
