package agent

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/google/renameio/v2"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/policy"
	"github.com/xdplimit/xdplimit/policy/lists"
)

// copyPath is where the last good copy of the policy file is. Each file has its own,
// so an agent that is told another never starts with this one's policy.
func (a *agent) copyPath() string {
	return filepath.Join(a.StateDir, "policy-"+lists.Digest([]byte(a.PolicyFile))+".yaml")
}

// attachWithCopy stands in for a file that failed. If it fails too, the file's error is the one to mend.
func (a *agent) attachWithCopy(ctx context.Context, fileErr error) error {
	if a.onCopy = true; a.attachWithFile(ctx) != nil {
		a.onCopy = false
		return fileErr
	}
	a.Log.Error("the policy file is not applied; its last good copy is in force until you mend it and reload",
		"copy", a.copyPath(), "error", fileErr)
	return nil
}

// keepCopy copies the policy file once it is in force for good, whether the agent or "apply" put it there.
func (a *agent) keepCopy(status *control.Status) {
	origin := status.Origin
	if origin.Kind != control.FromFile || origin.Name != a.PolicyFile || !status.ConfirmBy.IsZero() || origin.Written == a.copied {
		return
	}
	a.copied = origin.Written
	if err := a.saveCopy(origin.Written); err != nil {
		a.Log.Warn("cannot keep a copy of the policy file", "error", err)
	}
}

// saveCopy leaves the old copy if the file no longer has the policy with that hash.
func (a *agent) saveCopy(written string) error {
	info, err := os.Stat(a.PolicyFile)
	if err != nil || !info.Mode().IsRegular() {
		return nil //nolint:nilerr // there is nothing to copy
	}
	if err := os.MkdirAll(a.StateDir, 0o700); err != nil {
		return err
	}
	pending, err := renameio.TempFile(a.StateDir, a.copyPath())
	if err != nil {
		return err
	}
	defer pending.Cleanup() //nolint:errcheck // nothing reads what is left
	// The file's time decides whether "entries" are newer than their list.
	if err := errors.Join(copyFile(pending, a.PolicyFile), os.Chtimes(pending.Name(), time.Time{}, info.ModTime())); err != nil {
		return err
	}
	if outline, err := a.load(pending.Name(), noEntries); err == nil && outline.WrittenHash() == written {
		return pending.CloseAtomicallyReplace()
	}
	return nil
}

func copyFile(to io.Writer, path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	_, err = io.Copy(to, file)
	return err
}

func noEntries(policy.Feed) (*policy.Addresses, error) { return policy.NewAddresses(nil), nil }
