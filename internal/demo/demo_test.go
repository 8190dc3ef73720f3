package demo_test

import (
	"fmt"
	"io/fs"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/xdplimit/xdplimit/internal/demo"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
)

var row = regexp.MustCompile(`(?m)% +(\d+) of (\d+) .*% +(\d+) of (\d+) *$`)

func parse(output string) (results []demo.Result) {
	for _, match := range row.FindAllStringSubmatch(output, -1) {
		n := func(i int) int { value, _ := strconv.Atoi(match[i]); return value }
		results = append(results, demo.Result{
			Flood:  demo.Tally{Received: n(1), Sent: n(2)},
			Client: demo.Tally{Received: n(3), Sent: n(4)},
		})
	}
	return results
}

func share(tally demo.Tally) float64 { return float64(tally.Received) / float64(tally.Sent) }

func TestDemoShowsWhatItSays(t *testing.T) {
	t.Parallel()
	host, _ := testbed.Pair(t)
	output := host.Run(t, "demo")
	results := parse(output)
	if len(results) != 8 {
		t.Fatalf("%d results in:\n%s", len(results), output)
	}
	// A busy machine may hold up the last batch, and stretch a scene by that much.
	limited := func(tally demo.Tally) bool { return tally.Received > 500 && tally.Received < 4500 }
	for i, holds := range []bool{
		share(results[0].Flood) > 0.5 && share(results[0].Client) > 0.5,
		limited(results[1].Flood) && share(results[1].Client) > 0.95,
		share(results[2].Flood) > 0.5,
		limited(results[3].Flood) && share(results[3].Client) < 0.5,
		limited(results[4].Flood) && share(results[4].Client) > 0.95,
		share(results[5].Flood) > 0.5 && share(results[5].Client) > 0.5,
		limited(results[6].Flood) && share(results[6].Client) < 0.5,
		limited(results[7].Flood) && share(results[7].Client) > 0.9,
	} {
		if !holds {
			t.Errorf("result %d is not what the text says:\n%s", i+1, output)
		}
	}
	if pins, _ := filepath.Glob(host.BPFFS + "/xdplimit*"); len(pins) > 0 {
		t.Errorf("the demo used the host's BPF file system: %v", pins)
	}
}

func TestDemoLeavesNothingWhenStopped(t *testing.T) {
	t.Parallel()
	for signal, status := range map[syscall.Signal]int{syscall.SIGINT: 1, syscall.SIGKILL: -1} {
		host, _ := testbed.Pair(t)
		cmd := host.Xdplimit(t, "demo")
		testbed.Check(t, cmd.Start())
		var id ebpf.MapID
		testbed.Eventually(t, "the demo to pin a map", func() bool {
			id = pinnedMap(cmd.Process.Pid)
			return id != 0
		})
		testbed.Check(t, cmd.Process.Signal(signal))
		if err := cmd.Wait(); cmd.ProcessState.ExitCode() != status {
			t.Errorf("after %v: %v, want status %d", signal, err, status)
		}
		testbed.Eventually(t, "the map to be freed", func() bool {
			found, err := ebpf.NewMapFromID(id)
			return err != nil || found.Close() != nil
		})
	}
}

// pinnedMap finds a map in the BPF file system that a process holds open, or returns zero.
func pinnedMap(pid int) (id ebpf.MapID) {
	descriptors, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))
	for _, root := range descriptors {
		var system unix.Statfs_t
		if unix.Statfs(root, &system) != nil || system.Type != unix.BPF_FS_MAGIC {
			continue
		}
		_ = filepath.WalkDir(root+"/", func(path string, _ fs.DirEntry, _ error) error {
			if pinned, err := ebpf.LoadPinnedMap(path, nil); err == nil {
				defer pinned.Close()
				if info, err := pinned.Info(); err == nil {
					id, _ = info.ID()
				}
			}
			return nil
		})
	}
	return id
}

func TestDemoWithoutPrivilegesNamesSudo(t *testing.T) {
	host, _ := testbed.Pair(t)
	result := testbed.Finish(t, host.Command("setpriv", "--bounding-set=-all", testbed.Binary(t), "demo"))
	if result.Status != 1 || result.Stdout != "" || !strings.Contains(result.Stderr, "sudo") {
		t.Errorf("got %+v", result)
	}
}
