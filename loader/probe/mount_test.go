//go:build vm

package probe

import (
	"os"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/xdplimit/xdplimit/internal/testing/testbed"
)

// Only in the VM is a test sure to share its mounts with pid 1.
func TestDefaultBPFFSIsMountedOnce(t *testing.T) {
	dir := t.TempDir()
	mounts := func() int {
		table, err := os.ReadFile("/proc/thread-self/mountinfo")
		testbed.Check(t, err)
		return strings.Count(string(table), " "+dir+" ")
	}
	testbed.Check(t, BPFFS(dir, false, false))
	if mounts() != 0 {
		t.Fatal("a mere check mounted a file system")
	}
	var callers sync.WaitGroup
	for range 8 {
		callers.Go(func() {
			if err := BPFFS(dir, false, true); err != nil {
				t.Error(err)
			}
		})
	}
	callers.Wait()
	if got := mounts(); got != 1 {
		t.Errorf("%d mounts, want 1", got)
	}
	inOwnMounts(t, func() error { return BPFFS(dir, false, true) }) // as under systemd's ProtectSystem
	testbed.Check(t, unix.Unmount(dir, 0))
}
