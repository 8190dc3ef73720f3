package control

import (
	"time"

	"github.com/xdplimit/xdplimit/loader/queue"
	"github.com/xdplimit/xdplimit/maps"
)

// queuesAfter reports whether a packet can have to wait once the change is made.
func (c *proposal) queuesAfter() bool {
	switch {
	case maps.Queues(c.after.Policy):
		return true
	case c.live == nil:
		return false
	case c.live.Pending > 0 && (c.draft == nil || c.ConfirmWithin > 0):
		return maps.Queues(c.live.Manifest.Fallback.Policy)
	default:
		return c.ConfirmWithin > 0 && maps.Queues(c.live.Policy)
	}
}

// endsQueueing reports whether the change takes away the last leaky bucket, whose packets may still wait.
func (c *proposal) endsQueueing() bool {
	return c.draft != nil && c.live != nil && !maps.Queues(c.after.Policy) &&
		(maps.Queues(c.live.Policy) || c.live.Draining)
}

// carryOut commits, with the queue in place before the first packet is sent
// to it and until the last has left.
func (l *Limiter) carryOut(c *proposal, indexes []int) error {
	queues := c.queuesAfter()
	switch {
	case c.DryRun && queues:
		return queue.Supported()
	case c.DryRun:
		return nil
	case queues:
		if err := l.installQueue(indexes); err != nil {
			return err
		}
		return l.commit(c)
	}
	if err := l.commit(c); err != nil {
		return err
	}
	// A commit with no deadline would confirm a pending change, so that keeps its tickets until Confirm.
	if err := queue.Remove(); err != nil || !c.endsQueueing() || c.ConfirmWithin > 0 {
		return err
	}
	return commitSetting(l.maps, c.after, 0)
}

// commit keeps the tickets of waiting packets valid, which they must be until those are out.
func (l *Limiter) commit(c *proposal) error {
	switch {
	case c.endsQueueing():
		draining := c.after
		draining.Draining = true
		return commitSetting(l.maps, draining, c.ConfirmWithin)
	case c.draft != nil:
		return l.maps.Commit(c.draft, c.ConfirmWithin)
	}
	return nil
}

func commitSetting(m *maps.Maps, s maps.Setting, confirmWithin time.Duration) error {
	draft, err := m.Draft(s)
	if err != nil {
		return err
	}
	return m.Commit(draft, confirmWithin)
}

func (l *Limiter) installQueue(indexes []int) error {
	programs, err := l.folder.Pinned()
	if err != nil {
		return err
	}
	defer programs.Close()
	return queue.Install(programs.StampDeparture, indexes)
}
