package agent

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"go4.org/netipx"
	"golang.org/x/sys/unix"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/internal/integrations/feeds"
	"github.com/xdplimit/xdplimit/policy"
)

func (a *agent) loadFile(read func(policy.Feed) (*policy.Addresses, error)) (*policy.Policy, error) {
	if a.onCopy {
		return a.load(a.copyPath(), read)
	}
	return a.load(a.PolicyFile, read)
}

// load reads the policy file or a copy, whose relative lists are still beside the file.
func (a *agent) load(path string, read func(policy.Feed) (*policy.Addresses, error)) (*policy.Policy, error) {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return nil, policy.Invalidf("%s is not a regular file: the agent needs one that it can read again", path)
	}
	return policy.Loader{
		BaseDir: filepath.Dir(a.PolicyFile), Read: read, Lenient: true,
		Warn:     func(err error) { a.Log.Warn("the policy file may have a mistake", "error", err) },
		MayAllow: func(entry netipx.IPRange) bool { return control.MayKeepAllowing(a.BPFFS, entry) },
	}.Load(path)
}

// readOutline loads the policy file with none of its lists, and tells the keeper what it names.
func (a *agent) readOutline() (*policy.Policy, error) {
	outline, err := a.loadFile(noEntries)
	if err == nil {
		a.nameLists(feeds.Of(outline))
	}
	return outline, err
}

// followFile applies the policy file to a running limiter, if the occasion calls for that.
func (a *agent) followFile(ctx context.Context, status *control.Status, when occasion) error {
	outline, err := a.readOutline()
	if err != nil {
		return err
	}
	switch written := outline.WrittenHash(); {
	case a.fileChanged(status.Origin.File, written):
	case when == ifChanged:
		return nil
	case len(outline.FeedParts()) > 0 && written != status.Policy.WrittenHash():
		// Such a reload is most likely for the lists, from a timer.
		a.Log.Info(`the policy file is unchanged, so only its lists are read again; "xdplimit apply" overwrites changes made by hand`)
		a.keeper.Expire(feeds.Of(outline))
		return nil
	}
	return a.applyFile(ctx, when)
}

// fileChanged reports whether the policy file says something else than when it was last
// applied, by the agent or by hand. So a restart does not bring back a change that was rolled back.
func (a *agent) fileChanged(last control.AppliedFile, written string) bool {
	return last.Path != a.PolicyFile || last.Hash != written && !isAsFirstReleaseSaw(last)
}

func isAsFirstReleaseSaw(last control.AppliedFile) bool {
	if last.Digest != "" {
		text, err := os.ReadFile(last.Path)
		return err == nil && fmt.Sprintf("%x", sha256.Sum256(text)) == last.Digest
	}
	var info unix.Stat_t
	return unix.Stat(last.Path, &info) == nil && time.Unix(info.Ctim.Unix()).Before(last.Time)
}

// claimFile keeps the record true of whether the last file applied is this agent's.
func (a *agent) claimFile(status *control.Status) {
	file := status.Origin.File
	if file.Agents == (a.PolicyFile != "" && file.Path == a.PolicyFile) {
		return
	}
	if err := a.limiter.Plumbing().ClaimFile(a.PolicyFile); err != nil {
		a.Log.Error("cannot note which policy file is the agent's", "error", err)
	}
}

func (a *agent) fileOptions() control.Options {
	options := a.options()
	options.Origin = &control.Origin{Kind: control.FromFile, Name: a.PolicyFile, File: control.AppliedFile{Agents: true}}
	return options
}

func (a *agent) applyFile(ctx context.Context, when occasion) error {
	limiter, err := a.openLimiter() // the agent's own handle would keep the lists alive
	if err != nil {
		return err
	}
	defer limiter.Close()
	live, err := limiter.Policy()
	if err != nil {
		return err
	}
	return a.withLists(ctx, live, when, func(p *policy.Policy) error {
		outcome, err := limiter.Apply(p, a.fileOptions())
		if outcome.LogWarnings(a.Log); err == nil {
			a.Log.Info("applied the policy file", "file", a.PolicyFile, "changed", outcome.Changed)
		}
		return reword(err)
	})
}

// withLists loads the policy file for put to bring into force. If that fails, a list may be the
// cause, so it tries the last good copies and then, with no live policy to stay with, no entries.
func (a *agent) withLists(ctx context.Context, live *policy.Policy, when occasion, put func(*policy.Policy) error) error {
	choices := []choice{newest, lastGood, nothing}
	if live != nil {
		choices = choices[:2]
	}
	var first error
	for _, choice := range choices {
		lists := a.newLists(live, choice)
		p, err := a.loadFile(lists.reader(ctx))
		if err == nil {
			err = a.putSafely(p, live, lists, put)
		}
		if err == nil {
			lists.Keep()
			a.keeper.Expire(slices.DeleteFunc(lists.asked, func(s policy.Feed) bool { return s.URL != "" && when == ifChanged }))
			return nil
		}
		if first == nil {
			first = err
		}
		if len(lists.asked) == 0 {
			break
		}
	}
	return first
}

var errIncomplete = errors.New("a list that lets sources in cannot be read, and has no copy")

// putSafely does not drop traffic that a missing list might have let in, which may be the operator's.
func (a *agent) putSafely(p, live *policy.Policy, lists *fileLists, put func(*policy.Policy) error) error {
	incomplete := lacksAdmitting(p, lists.missing) && stopDropping(p)
	if incomplete && live != nil {
		return errIncomplete
	}
	if err := put(p); err != nil {
		return err
	}
	if a.incomplete = nil; incomplete {
		a.incomplete = lists.missing
		a.Log.Error("the limits are in force, but the deny list and drop rules wait", "error", errIncomplete)
	}
	return nil
}
