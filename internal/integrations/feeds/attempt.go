package feeds

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime/debug"
	"time"

	"golang.org/x/sys/unix"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/control/guard"
	"github.com/xdplimit/xdplimit/policy"
)

// stamp changes whenever a file does. It is zero for one that is missing.
type stamp struct {
	inode            uint64
	size             int64
	owner            uint32
	written, changed unix.Timespec
}

func stampOf(path string) stamp {
	var info unix.Stat_t
	if unix.Stat(path, &info) != nil {
		return stamp{}
	}
	return stamp{info.Ino, info.Size, info.Uid, info.Mtim, info.Ctim}
}

// attempt is one reading of one feed.
type attempt struct {
	*Keeper
	feed    policy.Feed
	named   bool
	origin  control.Origin
	now     time.Time
	every   time.Duration
	entries string
	stamp   stamp

	// checking means that the entries in force are new to the keeper, and the feed may not have changed.
	checking bool
}

type result struct {
	problem error
	retry   bool // the problem may pass by itself
	changed bool
	entries int
	since   time.Time // zero unless the entries in force are the feed's
	due     time.Time // zero to wait for a change of the file

	notBefore time.Time // bounds a retry
}

var errDiffers = errors.New(`the entries in force were put there after the file was last changed, and differ from it: "xdplimit refresh" reads it`)

func (a *attempt) run(ctx context.Context) result {
	select {
	case a.reading <- struct{}{}:
		defer func() { <-a.reading }()
	case <-ctx.Done():
		return result{}
	}
	defer debug.FreeOSMemory() // a long list takes many times what the agent lives on
	if a.feed.URL != "" {
		return a.fetch(ctx)
	}
	return a.reread()
}

func (a *attempt) fetch(ctx context.Context) result {
	if kept := a.Copies.Time(a.feed); a.checking && a.now.Sub(kept).Abs() < a.every {
		// A restart, or an "apply" that has just fetched it, is no reason to ask the publisher again.
		if read := a.Copies.Load(a.feed); read != nil && a.apply(read, false).problem == nil {
			return result{entries: read.Count, since: kept, due: kept.Add(a.every)}
		}
	}
	read, err := a.Copies.read(ctx, a.Fetcher, a.feed, a.now)
	if err != nil {
		return result{problem: err, retry: true, notBefore: earliestRetry(err, a.now, a.every)}
	}
	r := a.applyAndKeep(read, true, a.now)
	r.due = a.now.Add(a.every)
	return r
}

func (a *attempt) reread() result {
	path := a.feed.File
	if !a.named && mayBePlanted(path) {
		return result{problem: fmt.Errorf("%s is in a folder where any user could have made it: move it, or give it to root", path)}
	}
	read, err := a.feed.ReadFile()
	switch {
	case stampOf(path) != a.stamp: // it is being written, as a later look will see
		return result{}
	case errors.Is(err, fs.ErrNotExist) && !a.named: // it was named by hand, and then tidied away
		return result{}
	case err != nil:
		return result{problem: err}
	}
	// Entries may have been given in the policy in place of a file, and stand until that changes.
	mayChange := !a.checking || a.origin.ListsAreForeign() || time.Unix(a.stamp.changed.Unix()).After(a.origin.Time)
	return a.applyAndKeep(reading{Addresses: read}, mayChange, time.Unix(a.stamp.written.Unix()))
}

// mayBePlanted reports whether another user could have made the file, a link in its
// place or a folder above it, after one of that name was removed, as in /tmp.
func mayBePlanted(path string) bool {
	for ; path != filepath.Dir(path); path = filepath.Dir(path) {
		var own, folder unix.Stat_t
		if unix.Lstat(path, &own) != nil || unix.Stat(filepath.Dir(path), &folder) != nil {
			continue // reading it will tell why
		}
		if folder.Mode&unix.S_IWOTH != 0 && own.Uid != 0 && int(own.Uid) != os.Geteuid() {
			return true
		}
	}
	return false
}

func (a *attempt) applyAndKeep(read reading, mayChange bool, since time.Time) result {
	r := a.apply(read.Addresses, mayChange)
	if r.problem != nil {
		return r
	}
	r.since = since
	if err := a.Copies.save(a.feed, read, a.now); err != nil {
		a.Log.Error("cannot keep a copy of a feed for the next boot", "feed", a.feed.String(), "error", err)
	}
	return r
}

func (a *attempt) apply(read *policy.Addresses, mayChange bool) result {
	r, final := result{entries: read.Count}, false
	r.problem = a.Change(func(p *policy.Policy) (err error) {
		var doubt error
		switch r.changed, doubt, err = a.Copies.Refresh(p, a.feed, read); {
		case doubt != nil:
			final, err = true, HeldBack(doubt)
		case r.changed && !mayChange:
			final, err = true, errDiffers
		}
		return err
	})
	if refusal, ok := errors.AsType[*guard.Refusal](r.problem); ok {
		r.problem = fmt.Errorf(`refused: %s: put %s under "except", or on the allow list`, refusal.Harm(), refusal.Protected.Peer.Addr())
	}
	r.retry = r.problem != nil && !final // a session may end, or a change be confirmed
	return r
}
