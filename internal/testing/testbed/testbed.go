// Package testbed gives tests throwaway networks, BPF file systems and the xdplimit binary. All that
// it makes goes when the test ends, and whatever it cannot make fails the test.
package testbed

import (
	"os"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/xdplimit/xdplimit/internal/demo/lab"
	"github.com/xdplimit/xdplimit/policy"
)

// RequireRoot fails the test unless it runs as root.
func RequireRoot(t testing.TB) {
	t.Helper()
	if os.Geteuid() != 0 {
		t.Fatal(`this test needs root: run "make test-host", or "go test -exec sudo"`)
	}
}

// Lab returns an empty lab.
func Lab(t testing.TB) *lab.Lab {
	t.Helper()
	RequireRoot(t)
	l := new(lab.Lab)
	t.Cleanup(func() { Check(t, l.Close()) })
	return l
}

// Namespace returns a network namespace that has only loopback.
func Namespace(t testing.TB) *lab.Namespace {
	t.Helper()
	namespace, err := Lab(t).Namespace()
	Check(t, err)
	return namespace
}

// BPFFS mounts an empty BPF file system. Unlike a lab's it has an ordinary path, as a user's has.
func BPFFS(t testing.TB) string {
	t.Helper()
	RequireRoot(t)
	dir := t.TempDir()
	Check(t, unix.Mount("bpf", dir, "bpf", 0, "mode=0700"))
	t.Cleanup(func() { Check(t, unix.Unmount(dir, unix.MNT_DETACH)) })
	return dir
}

// Policy parses the text of a policy file.
func Policy(t testing.TB, text string) *policy.Policy {
	t.Helper()
	p, err := policy.Parse([]byte(text), "policy.yaml", "")
	Check(t, err)
	return p
}

// Check ends the test on an error.
func Check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Eventually waits for a condition, for long enough that a busy or emulated machine meets it.
func Eventually(t testing.TB, what string, condition func() bool) {
	t.Helper()
	const patience = 30 * time.Second
	for start := time.Now(); !condition(); time.Sleep(10 * time.Millisecond) {
		if time.Since(start) > patience {
			t.Fatalf("waited %s for %s", patience, what)
		}
	}
}
