package probe

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/xdplimit/xdplimit/internal/testing/testbed"
)

// inOwnMounts runs f on a thread with a mount namespace of its own, as "ip netns exec" would.
func inOwnMounts(t *testing.T, f func() error) {
	t.Helper()
	testbed.RequireRoot(t)
	done := make(chan error)
	go func() {
		runtime.LockOSThread() // never unlocked, so that the namespace ends with the thread
		if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
			done <- err
		} else if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
			done <- err
		} else {
			done <- f()
		}
	}()
	testbed.Check(t, <-done)
}

func refused(err error, parts ...string) error {
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			return fmt.Errorf("want a refusal with %q: %w", part, err)
		}
	}
	return nil
}

func TestBPFFSThatWouldVanishIsRefused(t *testing.T) {
	dir := t.TempDir()
	inOwnMounts(t, func() error {
		return errors.Join(
			refused(BPFFS(dir, false, true), "--bpffs", "nsenter --net"),
			refused(BPFFS(dir, true, true), "is not on a BPF file system", "mount -t bpf"),
			unix.Mount("bpf", dir, "bpf", 0, ""),
			refused(BPFFS(dir, false, true), "--bpffs", "nsenter --net"),
			refused(BPFFS(dir, true, true), "--bpffs", "nsenter --net"),
		)
	})
}

func TestNamedBPFFSLastsWhileAnotherProcessHoldsIt(t *testing.T) {
	dir := t.TempDir()
	inOwnMounts(t, func() error {
		holder, folder := exec.Command("sleep", "30"), filepath.Join(dir, "folder")
		if err := errors.Join(unix.Mount("bpf", dir, "bpf", 0, ""), os.Mkdir(folder, 0o700), holder.Start()); err != nil {
			return err
		}
		defer func() { _, _ = holder.Process.Kill(), holder.Wait() }()
		return errors.Join(BPFFS(dir, true, false), BPFFS(folder, true, false), refused(BPFFS(dir, false, false), "vanish"))
	})
	held, err := testbed.Lab(t).BPFFS()
	testbed.Check(t, err)
	testbed.Check(t, BPFFS(held, true, false))
}
