package agent

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/internal/base/statedir"
	"github.com/xdplimit/xdplimit/policy"
	"github.com/xdplimit/xdplimit/policy/lists"
)

func (a *agent) copies() statedir.Folder {
	return statedir.New(a.StateDir, "", `policy-[0-9a-f]{32}\.yaml`)
}

// copyName names the last good copy of the policy file. Each file has its own,
// so an agent that is told another never starts with this one's policy.
func (a *agent) copyName() string { return "policy-" + lists.Digest([]byte(a.PolicyFile)) + ".yaml" }

func (a *agent) copyPath() string { return a.copies().Path(a.copyName()) }

// copyHeading starts a copy's first line, which ends with the digest of the rest.
// A policy that is cut short is often still valid, so nothing else would tell.
const copyHeading = "# A copy made by xdplimit, with the digest "

// checkCopy accepts a copy with no heading, which is how they were first written.
func (a *agent) checkCopy() error {
	text, err := a.copies().ReadFile(a.copyName())
	if rest, headed := bytes.CutPrefix(text, []byte(copyHeading)); headed {
		if digest, body, _ := bytes.Cut(rest, []byte("\n")); string(digest) != lists.Digest(body) {
			return fmt.Errorf("%s is cut short or damaged", a.copyPath())
		}
	}
	return err
}

// attachWithCopy stands in for a file that failed. If it fails too, the file's error is the one to mend.
func (a *agent) attachWithCopy(ctx context.Context, fileErr error) error {
	if err := a.checkCopy(); errors.Is(err, fs.ErrNotExist) {
		return fileErr
	} else if err != nil {
		return fmt.Errorf("%w; its last good copy cannot stand in: %w", fileErr, err)
	}
	if a.onCopy = true; a.attachWithFile(ctx) != nil {
		a.onCopy = false
		return fileErr
	}
	a.Log.Error("the policy file is not applied; its last good copy is in force until you fix it and reload",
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
	text, err := os.ReadFile(a.PolicyFile)
	if err == nil { // a byte order mark counts only at the start, where the heading goes
		text, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), text)
	}
	if err != nil {
		return err
	}
	errChanged := errors.New("the file has changed")
	err = a.copies().Write(a.copyName(), func(file *os.File) error {
		_, err := fmt.Fprintf(file, "%s%s\n%s", copyHeading, lists.Digest(text), text)
		// The file's time decides whether "entries" are newer than their list.
		if err := errors.Join(err, os.Chtimes(file.Name(), time.Time{}, info.ModTime())); err != nil {
			return err
		}
		if outline, err := a.load(file.Name(), noEntries); err != nil || outline.WrittenHash() != written {
			return errChanged
		}
		return nil
	})
	if errors.Is(err, errChanged) {
		return nil
	}
	return err
}

func noEntries(policy.Feed) (*policy.Addresses, error) { return policy.NewAddresses(nil), nil }
