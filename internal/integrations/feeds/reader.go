package feeds

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/xdplimit/xdplimit/policy"
	"github.com/xdplimit/xdplimit/policy/lists"
)

// Reader reads the lists of a policy that is being loaded. Its methods suit
// policy.Loader, and differ in how far they fall back on the last good copy.
type Reader struct {
	Fetcher Fetcher
	Copies  Copies
	Live    *policy.Policy // its entries serve where there is no copy; may be nil
	Warn    func(error)

	fresh map[policy.Feed]*policy.Addresses
	read  map[policy.Feed]reading
}

// Read returns what a feed holds now, and leaves it to the caller to accept that.
func (r *Reader) Read(ctx context.Context, feed policy.Feed) (*policy.Addresses, error) {
	read, err := r.Copies.read(ctx, r.Fetcher, feed, time.Now())
	if r.read == nil {
		r.read = map[policy.Feed]reading{}
	}
	r.read[feed] = read
	return read.Addresses, err
}

// Fresh returns what a feed holds now.
func (r *Reader) Fresh(ctx context.Context, feed policy.Feed) (*policy.Addresses, error) {
	read, err := r.Read(ctx, feed)
	if err == nil {
		r.Accept(feed, read)
	}
	return read, err
}

// Best returns what a feed holds now, or its last good entries if that cannot
// be read or looks like an accident. It fails only if there is neither.
func (r *Reader) Best(ctx context.Context, feed policy.Feed) (*policy.Addresses, error) {
	kept := r.Kept(feed)
	if kept == nil {
		return r.Fresh(ctx, feed)
	}
	read, err := r.Read(ctx, feed)
	if err != nil {
		r.Warn(fmt.Errorf("%w; the last good copy is used", err))
		return kept, nil
	}
	if why := cmp.Or(r.Copies.checkPeak(feed, read), lists.CheckChange(kept, read)); why != nil {
		r.Warn(HeldBack(fmt.Errorf("%s looks wrong: %w", feed, why)))
		return kept, nil
	}
	r.Accept(feed, read)
	return read, nil
}

// Kept returns a feed's last good entries, or nil.
func (r *Reader) Kept(feed policy.Feed) *policy.Addresses {
	if kept := r.Copies.Load(feed); kept != nil || r.Live == nil {
		return kept
	}
	for _, part := range r.Live.FeedParts() {
		if comesFrom(part, feed) && part.Addresses.Count > 0 {
			return part.Addresses
		}
	}
	return nil
}

// Accept notes entries for Keep to save.
func (r *Reader) Accept(feed policy.Feed, read *policy.Addresses) {
	if r.fresh == nil {
		r.fresh = map[policy.Feed]*policy.Addresses{}
	}
	r.fresh[feed] = read
}

// Keep makes what was read the last good copies. Call it once that is in force.
func (r *Reader) Keep() {
	var err error
	for feed, entries := range r.fresh {
		read := r.read[feed]
		if read.Addresses != entries {
			read = reading{Addresses: entries}
		}
		err = errors.Join(err, r.Copies.save(feed, read, time.Now()))
	}
	if err != nil {
		r.Warn(fmt.Errorf("cannot keep a copy of a feed for the next boot: %w", err))
	}
}
