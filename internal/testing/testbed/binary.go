package testbed

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/xdplimit/xdplimit/internal/demo/lab"
)

// binaryVariable names a ready binary, for where there is no Go toolchain: in a VM, or under sudo.
const binaryVariable = "XDPLIMIT_TEST_BINARY"

// Binary returns the path of the xdplimit under test.
func Binary(t testing.TB) string {
	t.Helper()
	if path := os.Getenv(binaryVariable); path != "" {
		return path
	}
	path, err := build()
	if err != nil {
		t.Fatalf("build xdplimit (or name one in %s): %v", binaryVariable, err)
	}
	return path
}

func checkout() (string, error) {
	module, err := exec.Command("go", "env", "GOMOD").Output()
	return filepath.Dir(string(bytes.TrimSpace(module))), err
}

// build keeps the binary in the checkout's cache, where Go links it again only after a change.
var build = sync.OnceValues(func() (string, error) {
	root, err := checkout()
	if err != nil {
		return "", err
	}
	// The tests of several packages run at once, and must not replace the file under each other.
	lock, err := os.Open(root)
	if err != nil {
		return "", err
	}
	defer lock.Close()
	if err := unix.Flock(int(lock.Fd()), unix.LOCK_EX); err != nil {
		return "", err
	}
	path := filepath.Join(root, ".cache", "test", "xdplimit")
	cmd := exec.Command("go", "build", "-buildvcs=false", "-o", path, "./cmd/xdplimit")
	cmd.Dir = root
	if output, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("%w\n%s", err, output)
	}
	return path, nil
})

// Environ is this process's environment without what would steer xdplimit: the developer's own SSH
// session, settings and service manager. Its state folder cannot be made, so a command that is
// given no other never touches the machine's own.
func Environ() []string {
	inherited := slices.DeleteFunc(os.Environ(), func(entry string) bool {
		return slices.ContainsFunc([]string{"SSH_", "SUDO_", "XDPLIMIT_", "NOTIFY_SOCKET="}, func(prefix string) bool {
			return strings.HasPrefix(entry, prefix)
		})
	})
	return append(inherited, "XDPLIMIT_STATE_DIR="+noStateDir)
}

// noStateDir also stands in for an empty one, which xdplimit would take for the default.
const noStateDir = os.DevNull + "/xdplimit"

// Environ is the environment of a command on the host: it names the host's BPF file system and state folder.
func (h *Host) Environ() []string {
	return append(Environ(), "XDPLIMIT_BPFFS="+h.BPFFS, "XDPLIMIT_STATE_DIR="+cmp.Or(h.StateDir, noStateDir))
}

// Xdplimit prepares a command on the host, with the host's environment. Append to its Env.
func (h *Host) Xdplimit(t testing.TB, args ...string) *lab.Cmd {
	t.Helper()
	return h.command(Binary(t), args)
}

func (h *Host) command(binary string, args []string) *lab.Cmd {
	cmd := h.Command(binary, args...)
	cmd.Env = h.Environ()
	return cmd
}

// Result is what a command printed, and its exit status.
type Result struct {
	Stdout, Stderr string
	Status         int
}

// Finish runs a prepared command to its end, whatever its exit status.
func Finish(t testing.TB, cmd *lab.Cmd) Result {
	t.Helper()
	var stdout, stderr strings.Builder
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); !errors.As(err, new(*exec.ExitError)) {
		Check(t, err)
	}
	return Result{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

// Try runs xdplimit on the host, whatever its exit status.
func (h *Host) Try(t testing.TB, args ...string) Result {
	t.Helper()
	return Finish(t, h.Xdplimit(t, args...))
}

// Run runs xdplimit on the host and returns its standard output. It ends the test if xdplimit fails.
func (h *Host) Run(t testing.TB, args ...string) string {
	t.Helper()
	return succeed(t, h.Xdplimit(t, args...))
}

func succeed(t testing.TB, cmd *lab.Cmd) string {
	t.Helper()
	result := Finish(t, cmd)
	if result.Status != 0 {
		t.Fatalf("xdplimit %s: exit status %d\n%s%s", strings.Join(cmd.Args[1:], " "), result.Status, result.Stdout, result.Stderr)
	}
	return result.Stdout
}

// JSON is Run with --json, decoded into v.
func (h *Host) JSON(t testing.TB, v any, args ...string) {
	t.Helper()
	Check(t, json.Unmarshal([]byte(h.Run(t, append(slices.Clip(args), "--json")...)), v))
}
