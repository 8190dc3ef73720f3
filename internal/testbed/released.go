package testbed

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/xdplimit/xdplimit/internal/lab"
)

// releasedVariable is to Released what binaryVariable is to Binary.
const releasedVariable = "XDPLIMIT_TEST_RELEASED"

// Released returns the path of the last release's xdplimit, for tests of upgrades.
func Released(t testing.TB) string {
	t.Helper()
	if path := os.Getenv(releasedVariable); path != "" {
		return path
	}
	path, err := buildReleased()
	if err != nil {
		t.Fatalf("build the released xdplimit (or name one in %s): %v", releasedVariable, err)
	}
	return path
}

var buildReleased = sync.OnceValues(func() (string, error) {
	root, err := checkout()
	if err != nil {
		return "", err
	}
	var complaint strings.Builder
	cmd := exec.Command(filepath.Join(root, "scripts", "released"))
	cmd.Stderr = &complaint
	path, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%w\n%s", err, &complaint)
	}
	return string(bytes.TrimSpace(path)), nil
})

// Released is Xdplimit with the last release's binary.
func (h *Host) Released(t testing.TB, args ...string) *lab.Cmd {
	t.Helper()
	return h.command(Released(t), args)
}

// RunReleased is Run with the last release's binary.
func (h *Host) RunReleased(t testing.TB, args ...string) string {
	t.Helper()
	return succeed(t, h.Released(t, args...))
}
