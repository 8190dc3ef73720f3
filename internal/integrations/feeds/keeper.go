package feeds

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/internal/base/secret"
	"github.com/xdplimit/xdplimit/policy"
)

// Keeper refreshes the lists of the live policy: a file when it changes, and a
// URL when its time has come. Each is read in the background, so none that is
// slow holds up the caller.
type Keeper struct {
	Fetcher Fetcher
	Copies  Copies
	Log     *slog.Logger
	// Change edits the live policy, through the lock-out guard.
	Change func(edit func(*policy.Policy) error) error

	mu      sync.Mutex
	feeds   map[policy.Feed]*tracked
	named   []string // the locations that this host's own settings name
	expired []policy.Feed
	pruned  time.Time
	running sync.WaitGroup
	reading chan struct{} // bounds the memory of many long lists
}

// tracked is what the keeper knows of one feed.
type tracked struct {
	busy    bool
	entries string // names the entries in force at the last look
	seen    stamp  // of a file, at the last look
	read    stamp  // and at the last attempt
	due     time.Time

	since   time.Time // when the entries in force were fetched, or their file was written
	problem string    // with the last attempt
	failing time.Time // since when there has been one
}

// Name says which files and URLs this host's own settings name. Of a fleet's policy no other is read.
func (k *Keeper) Name(locations []string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.named = locations
}

// Expire has feeds read again at the next look, whether or not they seem to have changed.
func (k *Keeper) Expire(feeds []policy.Feed) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.expired = feeds
}

// Wait returns once nothing is being read. End the context of the looks to hurry it.
func (k *Keeper) Wait() { k.running.Wait() }

// Look starts the refreshes that are due. Call it about once a second.
func (k *Keeper) Look(ctx context.Context, now time.Time, status *control.Status) {
	const mostAtOnce = 4
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.feeds == nil {
		k.feeds, k.reading = map[policy.Feed]*tracked{}, make(chan struct{}, mostAtOnce)
	}
	attempts := k.attempts(now, status)
	maps.DeleteFunc(k.feeds, func(feed policy.Feed, f *tracked) bool { return attempts[feed] == nil && !f.busy })
	if now.Sub(k.pruned) > 24*time.Hour {
		k.pruned = now
		k.Copies.prune(now, slices.Collect(maps.Keys(attempts)))
	}
	if !status.ConfirmBy.IsZero() { // no change can be made until then
		return
	}
	for feed, a := range attempts {
		if k.feeds[feed] == nil {
			k.feeds[feed] = &tracked{since: now}
			if kept := k.Copies.Time(feed); !kept.IsZero() {
				k.feeds[feed].since = kept
			}
		}
		if f := k.feeds[feed]; !f.busy && k.isDue(f, a) {
			f.busy = true
			k.running.Go(func() { k.finish(ctx, f, a, a.run(ctx)) })
		}
	}
}

// attempts returns what reading each feed of the live policy would take.
func (k *Keeper) attempts(now time.Time, status *control.Status) map[policy.Feed]*attempt {
	attempts := map[policy.Feed]*attempt{}
	for _, part := range status.Policy.FeedParts() {
		feed := k.resolve(part.Feed())
		named := slices.Contains(k.named, feed.Location())
		if !named && (status.Origin.ListsAreForeign() || secret.IsName(feed.URL)) {
			continue
		}
		if attempts[feed] == nil {
			attempts[feed] = &attempt{Keeper: k, feed: feed, now: now, every: part.Every, named: named, origin: status.Origin}
		}
		a := attempts[feed]
		a.every, a.entries = min(a.every, part.Every), a.entries+part.Addresses.Digest+part.Every.String()
	}
	return attempts
}

// resolve gives a feed of which a fleet has only the name its whole URL, if this host's settings have that.
func (k *Keeper) resolve(feed policy.Feed) policy.Feed {
	for _, location := range k.named {
		if secret.IsName(feed.URL) && secret.Name(location) == feed.URL {
			feed.URL = location
		}
	}
	return feed
}

// isDue decides whether to make an attempt, and completes it if so.
func (k *Keeper) isDue(f *tracked, a *attempt) bool {
	settled := true
	if a.feed.File != "" {
		a.stamp = stampOf(a.feed.File)
		settled, f.seen = a.stamp == f.seen || f.entries == "", a.stamp // it may still be being written
	}
	expired := slices.Index(k.expired, a.feed)
	switch {
	case !settled:
		return false
	case expired >= 0:
		k.expired = slices.Delete(k.expired, expired, expired+1)
	case f.entries != "" && a.stamp != f.read:
		f.failing = a.now
	case f.entries != a.entries:
		a.checking = true
	case f.due.IsZero() || a.now.Before(f.due):
		return false
	}
	f.entries, f.read = a.entries, a.stamp
	return true
}

func (k *Keeper) finish(ctx context.Context, f *tracked, a *attempt, r result) {
	k.mu.Lock()
	defer k.mu.Unlock()
	before := f.problem
	f.busy, f.due, f.problem = false, r.due, ""
	switch {
	case ctx.Err() != nil:
	case r.problem != nil:
		if f.problem = r.problem.Error(); f.problem != before {
			k.Log.Error("a feed is not refreshed", "feed", a.feed.String(), "error", f.problem)
		}
	case r.changed || before != "":
		k.Log.Info("refreshed a feed", "feed", a.feed.String(), "entries", r.entries)
	}
	if !r.since.IsZero() {
		f.since = r.since
	}
	if before == "" {
		f.failing = a.now
	}
	if r.retry { // the gap doubles, since some publishers ban those who ask too often
		f.due = a.now.Add(min(max(a.now.Sub(f.failing), time.Second), cmp.Or(a.every, time.Minute)))
	}
	if r.notBefore.After(f.due) {
		f.due = r.notBefore
	}
}

// State is how one list is doing.
type State struct {
	Since time.Time // when the entries in force were fetched, or their file was written
	Stale bool      // the last refresh failed, or was rejected
}

// States returns the lists that are looked after, by name. Of several with one name it gives the worst.
func (k *Keeper) States() map[string]State {
	k.mu.Lock()
	defer k.mu.Unlock()
	states := map[string]State{}
	for feed, f := range k.feeds {
		state, ok := states[feed.String()]
		if !ok || f.since.Before(state.Since) {
			state.Since = f.since
		}
		state.Stale = state.Stale || f.problem != ""
		states[feed.String()] = state
	}
	return states
}
