package fleet

import (
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"net/netip"
	"slices"
	"strings"
	"sync"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/control/guard"
	"github.com/xdplimit/xdplimit/internal/base/backoff"
	"github.com/xdplimit/xdplimit/policy"
)

const (
	noteName = "fleet"
	idLength = 10

	maxRefusalLength = 500
)

// note records which of the fleet's changes a host has applied. It is pinned with
// the limiter, so a restarted agent repeats no change, and a new limiter gets all.
type note struct {
	Fleet    string   `json:"fleet"` // and its Redis
	Host     string   `json:"host"`  // random, since cloned hosts share every other name
	Joined   stamp    `json:"joined"`
	Progress progress `json:"progress"`
	BanStamp stamp    `json:"ban_stamp"` // the latest that was handled
}

// A follower applies the fleet's policy and bans to a limiter, and puts them
// back in a Redis that has lost them.
type follower struct {
	fleet   *Fleet
	limiter *control.Limiter
	log     *slog.Logger
	host    string
	answers chan *answer

	note    note
	saved   note
	bans    banState
	retry   backoff.Backoff // of a policy that failed for a reason that may pass
	hashes  hashCache
	copied  stamp // of the policy of which this run has last made sure of a copy
	guarded []netip.AddrPort

	mu        sync.Mutex
	published progress
}

func newFollower(f *Fleet, limiter *control.Limiter, log *slog.Logger) *follower {
	fo := &follower{fleet: f, limiter: limiter, log: log, answers: make(chan *answer, 1)}
	// A host that moves to another fleet or Redis must bring nothing along.
	if err := limiter.Plumbing().ReadNote(noteName, &fo.saved); err != nil || fo.saved.Fleet != f.String() {
		fo.saved = note{}
	}
	fo.note = fo.saved
	if fo.note.Host == "" {
		fo.note = note{Fleet: f.String(), Host: strings.ToLower(rand.Text()[:idLength])}
	}
	if p := &fo.note.Progress.Policy; p.Stamp != 0 && p.Hash == "" {
		p.Retry = true // the agent before could not read the policy, and may have been upgraded since
	}
	fo.host, fo.published = fo.note.Host, fo.note.Progress
	fo.bans = banState{copy: loadBanCopy(limiter, fo.host), handledBefore: fo.note.BanStamp}
	return fo
}

// tell passes on the latest answer, in place of one that has not been taken.
func (fo *follower) tell(a *answer) {
	select {
	case <-fo.answers:
	default:
	}
	fo.answers <- a
}

func (fo *follower) progress() progress {
	fo.mu.Lock()
	defer fo.mu.Unlock()
	return fo.published
}

func (fo *follower) run(ctx context.Context) {
	following := condition{log: fo.log, failed: "cannot catch up with the fleet", mended: "caught up with the fleet"}
	for {
		select {
		case <-ctx.Done():
			return
		case a := <-fo.answers:
			if err := fo.follow(ctx, a); ctx.Err() == nil {
				following.set(err)
			}
		}
	}
}

func (fo *follower) follow(ctx context.Context, a *answer) error {
	if fo.note.Joined == 0 {
		fo.note.Joined = a.now
	}
	if err := fo.guardRedis(); err != nil {
		return err
	}
	return errors.Join(
		fo.followBans(ctx, a.heads.bans), fo.save(),
		fo.followPolicy(ctx, a.heads), fo.save(),
	)
}

// guardRedis gives the lock-out guard the addresses of Redis before any change is
// applied. Sentinel or Cluster may have led to a new master a moment ago.
func (fo *follower) guardRedis() error {
	addresses := fo.fleet.server.known()
	if slices.Equal(addresses, fo.guarded) {
		return nil
	}
	err := fo.limiter.Plumbing().WriteNote(control.RedisNote, addresses)
	if err == nil {
		fo.guarded = addresses
	}
	return err
}

func (fo *follower) save() error {
	if fo.note == fo.saved {
		return nil
	}
	err := fo.limiter.Plumbing().WriteNote(noteName, fo.note)
	if err == nil {
		fo.saved = fo.note
	}
	fo.mu.Lock()
	defer fo.mu.Unlock()
	fo.published = fo.note.Progress
	return err
}

// isFinal reports whether a refused change must not be tried again. That holds for
// the guard's refusals: a retry would pass once the operator logs off, and lock them out.
func isFinal(err error) bool {
	_, refused := errors.AsType[*guard.Refusal](err)
	return refused || policy.IsInvalid(err)
}

func refusalText(err error) string {
	text := strings.TrimPrefix(err.Error(), "refused: ")
	return strings.ToValidUTF8(text[:min(len(text), maxRefusalLength)], "")
}
