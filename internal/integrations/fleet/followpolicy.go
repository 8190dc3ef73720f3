package fleet

import (
	"context"
	"errors"
	"time"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/internal/base/backoff"
	"github.com/xdplimit/xdplimit/policy"
)

// followPolicy takes the settled policy before an unconfirmed one, so that a host that
// joins meanwhile has the same policy to fall back to as the others.
func (fo *follower) followPolicy(ctx context.Context, h heads) error {
	p := &fo.note.Progress
	if stampOf(h.policy) < p.Policy.Stamp {
		if err := fo.restorePolicy(ctx); err != nil {
			return err
		}
	} else if err := fo.followSlot(ctx, settledSlot, stampOf(h.policy), &p.Policy); err != nil {
		return err
	} else if err := fo.copyPolicy(ctx); err != nil {
		return err
	}
	if stampOf(h.unconfirmed) <= p.Policy.Stamp {
		return nil
	}
	return fo.followSlot(ctx, unconfirmedSlot, stampOf(h.unconfirmed), &p.Unconfirmed)
}

func (fo *follower) followSlot(ctx context.Context, slot policySlot, latest stamp, done *policyProgress) error {
	again := latest == done.Stamp && done.Retry && fo.retry.Due(time.Now())
	if latest <= done.Stamp && !again {
		return nil
	}
	stored, err := fo.fleet.readPolicy(ctx, slot)
	if err != nil || stored == nil || stampOf(stored.head) < done.Stamp {
		return err
	}
	next := policyProgress{Stamp: stampOf(stored.head)}
	b, err := decodePolicy(stored.body)
	if err == nil {
		next.Hash, next.Force = b.Policy.Hash(), b.Force
		if err := fo.fetchLists(ctx, stored, b.Policy); err != nil {
			return err
		}
		err = fo.apply(stored, b)
	}
	if !again {
		fo.retry = backoff.Backoff{}
	}
	if err != nil {
		next.Refusal, next.Retry = refusalText(err), !isFinal(err)
	}
	switch {
	case err == nil:
		fo.log.Info("applied the fleet's policy", "policy", next.Hash, "awaits_confirmation", slot == unconfirmedSlot)
	case !again:
		fo.log.Error("refused the fleet's policy", "policy", next.Hash, "error", err, "will_retry", next.Retry)
	}
	*done = next
	return nil
}

func (fo *follower) fetchLists(ctx context.Context, stored *storedPolicy, p *policy.Policy) error {
	live, err := fo.limiter.Policy()
	if err != nil {
		return err
	}
	return fo.fleet.fetchLists(ctx, stored, p, live)
}

func (fo *follower) apply(stored *storedPolicy, b *body) error {
	o := control.Options{Force: b.Force, Origin: &control.Origin{Kind: control.FromFleet, Name: fo.fleet.name}}
	switch {
	case stored.slot == unconfirmedSlot:
		if o.ConfirmWithin = time.Until(stored.ends); o.ConfirmWithin <= 0 {
			return policy.Invalidf("the time to confirm it ran out before it was loaded: allow more")
		}
	case stampOf(stored.head) == fo.note.Progress.Unconfirmed.Stamp:
		if err := fo.confirm(b.Policy); err != nil {
			return err
		}
	}
	outcome, err := fo.limiter.Apply(b.Policy, o)
	outcome.LogWarnings(fo.log)
	return err
}

// confirm keeps the fleet's unconfirmed policy, but no change that was made by hand on top of it.
func (fo *follower) confirm(unconfirmed *policy.Policy) error {
	live, err := fo.limiter.Policy()
	if err != nil || !live.Equal(unconfirmed) {
		return err
	}
	if confirmed, err := fo.limiter.Confirm(); confirmed && err != nil {
		(&control.Outcome{Warnings: []error{err}}).LogWarnings(fo.log)
	} else if !errors.Is(err, control.ErrRolledBack) {
		return err
	}
	return nil
}
