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

	"github.com/xdplimit/xdplimit/internal/demo/lab"
)

// Release is a released commit, whose stored state every later version must open.
type Release string

// The releases, which scripts/released builds.
const (
	FirstRelease  Release = "49b0862"
	SecondRelease Release = "d8266c8"
)

// EachRelease runs a subtest for each release.
func EachRelease(t *testing.T, test func(*testing.T, Release)) {
	t.Helper()
	for _, release := range []Release{FirstRelease, SecondRelease} {
		t.Run(string(release), func(t *testing.T) { test(t, release) })
	}
}

// releasedVariable names a folder that scripts/released has filled, for the same reason as binaryVariable.
const releasedVariable = "XDPLIMIT_TEST_RELEASED"

// Examples returns the folder of the policy files that the release shipped.
func (r Release) Examples(t testing.TB) string { return r.path(t, "examples") }

func (r Release) path(t testing.TB, name string) string {
	t.Helper()
	folder := os.Getenv(releasedVariable)
	if folder == "" {
		var err error
		if folder, err = buildReleased(); err != nil {
			t.Fatalf("build the releases (or name their folder in %s): %v", releasedVariable, err)
		}
	}
	return filepath.Join(folder, string(r), name)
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

// Released is Xdplimit with a release's binary.
func (h *Host) Released(t testing.TB, release Release, args ...string) *lab.Cmd {
	t.Helper()
	return h.command(release.path(t, "xdplimit"), args)
}

// RunReleased is Run with a release's binary.
func (h *Host) RunReleased(t testing.TB, release Release, args ...string) string {
	t.Helper()
	return succeed(t, h.Released(t, release, args...))
}
