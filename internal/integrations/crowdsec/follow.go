package crowdsec

import (
	"context"
	"errors"
	"log/slog"
	"runtime/debug"
	"time"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/internal/base/backoff"
)

const (
	pollPeriod = 2 * time.Second

	// Reading all decisions mends what the changes missed, as when another host has used the same key.
	leastRereadGap, longestRereadGap = time.Minute, 15 * time.Minute
)

type follower struct {
	client *Client
	bpffs  string
	log    *slog.Logger

	decisions decisions // nil until the first answer
	rereadDue time.Time
	limiter   *control.Limiter // whose bans match the decisions, or nil

	away, failure string // the last errors of CrowdSec and of the limiter, so that each is logged once
	refusals      map[string]bool
}

// Follow works until the context ends. While CrowdSec is away, each ban keeps the end that it was given.
func (c *Client) Follow(ctx context.Context, bpffs string, log *slog.Logger) {
	f := &follower{client: c, bpffs: bpffs, log: log}
	defer f.release()
	for more := true; more; more = backoff.Sleep(ctx, pollPeriod) {
		changed, err := f.poll(ctx)
		if ctx.Err() != nil {
			return
		}
		f.logOnce(&f.away, "cannot follow CrowdSec; its bans stay until they end", err)
		if f.decisions != nil && (changed || f.limiter == nil || f.limiter.Detached()) {
			f.logOnce(&f.failure, "cannot make CrowdSec's bans", f.apply())
		}
	}
}

func (f *follower) poll(ctx context.Context) (changed bool, _ error) {
	start := time.Now()
	all := !start.Before(f.rereadDue)
	news, err := f.client.ask(ctx, all)
	if err != nil {
		f.rereadDue = time.Time{} // CrowdSec may count a lost answer as delivered
		return false, err
	}
	if !all && len(news.New)+len(news.Deleted) == 0 {
		return false, nil
	}
	first := f.decisions == nil || f.away != ""
	next, unreadable := f.decisions.updated(news, all, time.Now())
	if f.decisions = next; unreadable > 0 && (first || !all) {
		f.log.Warn("left out decisions of CrowdSec with no readable address or duration", "count", unreadable)
	}
	if all {
		f.rereadDue = time.Now().Add(min(max(100*time.Since(start), leastRereadGap), longestRereadGap))
	}
	if first {
		f.log.Info("following CrowdSec", "bans", len(f.decisions))
	}
	return true, nil
}

func (f *follower) apply() (err error) {
	defer debug.FreeOSMemory() // an idle agent would hold on to it for minutes
	f.release()
	if f.limiter, err = control.Open(f.bpffs); err != nil {
		return err
	}
	f.limiter = f.limiter.Plumbing().Via("CrowdSec")
	refusals, err := matchBans(f.limiter, f.decisions.ends())
	logged := f.refusals
	f.refusals = map[string]bool{}
	for _, harm := range refusals {
		if f.refusals[harm] = true; !logged[harm] {
			f.log.Error("refused a ban of CrowdSec", "error", harm)
		}
	}
	if err != nil {
		f.release()
	}
	return err
}

func (f *follower) release() {
	if f.limiter != nil {
		_ = f.limiter.Close() // only descriptors
		f.limiter = nil
	}
}

// logOnce leaves it to the agent to say that nothing is attached.
func (f *follower) logOnce(last *string, message string, err error) {
	if err == nil || errors.Is(err, control.ErrNotAttached) {
		*last = ""
	} else if err.Error() != *last {
		*last = err.Error()
		f.log.Error(message, "error", err)
	}
}
