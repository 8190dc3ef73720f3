package control

import (
	"errors"
	"fmt"
	"time"

	"github.com/xdplimit/xdplimit/loader/queue"
	"github.com/xdplimit/xdplimit/maps"
	"github.com/xdplimit/xdplimit/policy"
)

// Options say how a change is made.
type Options struct {
	Force         bool          // even if it cuts off a lifeline
	Unattended    bool          // a service makes it, so every administrator's SSH session is a lifeline
	DryRun        bool          // check everything and change nothing
	ConfirmWithin time.Duration // undo it unless Confirm follows
	Origin        *Origin       // its Kind and Name; nil for an edit by hand
}

// Outcome is what a change did, or would do.
type Outcome struct {
	Before, After         *policy.Policy // Before is nil at the first attach
	ShedBefore, ShedAfter policy.Priority
	Changed               bool
	Pending               time.Duration // left to confirm

	// Attach alone sets these.
	Interfaces []Interface // those that it named
	Upgraded   bool        // a newer program replaced the running one
}

// Errors about changes that wait for Confirm.
var (
	ErrPending = errors.New("an earlier change is waiting to be confirmed")
	ErrUndone  = errors.New("the change was not confirmed in time and has been undone: make it again")
)

// Change edits a copy of the live policy and puts it in force. It is atomic,
// for packets and against other commands.
func (l *Limiter) Change(edit func(*policy.Policy) error, o Options) (*Outcome, error) {
	return l.change(func(s *maps.Setting) error { return edit(s.Policy) }, o)
}

// Apply replaces the policy. Bans and shedding are state, and stay.
func (l *Limiter) Apply(p *policy.Policy, o Options) (*Outcome, error) {
	return l.Change(Replace(p), o)
}

// Replace returns the edit that replaces a whole policy.
func Replace(p *policy.Policy) func(*policy.Policy) error {
	return func(live *policy.Policy) error {
		*live = *p.Clone()
		return nil
	}
}

// Shed switches off the traffic at or below a priority. The empty priority
// switches all back on.
func (l *Limiter) Shed(priority policy.Priority, o Options) (*Outcome, error) {
	return l.change(func(s *maps.Setting) error {
		s.Shed = priority
		return nil
	}, o)
}

func (l *Limiter) change(edit func(*maps.Setting) error, o Options) (outcome *Outcome, err error) {
	err = l.locked(func() error {
		live, err := l.live()
		if err != nil {
			return err
		}
		indexes, err := l.indexes()
		if err != nil {
			return err
		}
		c, err := l.prepare(live, edit, o)
		if err != nil {
			return err
		}
		if err := l.guard(indexes, c.before(), c.after, o); err != nil {
			return err
		}
		outcome = c.outcome()
		return l.carryOut(c, indexes)
	})
	return outcome, err
}

// proposal is a change that is valid and fits in memory.
type proposal struct {
	Options
	live    *maps.Live // nil at the first attach
	after   maps.Setting
	changed bool
	draft   *maps.Draft // nil if there is nothing to commit
}

func (c *proposal) before() maps.Setting {
	if c.live == nil {
		return maps.Setting{}
	}
	return c.live.Setting
}

func (c *proposal) outcome() *Outcome {
	before := c.before()
	o := &Outcome{Before: before.Policy, After: c.after.Policy, ShedBefore: before.Shed, ShedAfter: c.after.Shed, Changed: c.changed}
	if c.changed {
		o.Pending = c.ConfirmWithin
	} else {
		o.Pending = c.live.Pending
	}
	return o
}

func (l *Limiter) prepare(live *maps.Live, edit func(*maps.Setting) error, o Options) (*proposal, error) {
	c := &proposal{Options: o, live: live, after: maps.Setting{Policy: policy.New()}}
	before := c.before()
	if live != nil {
		c.after = maps.Setting{Policy: before.Policy.Clone(), Shed: before.Shed, Origin: before.Origin}
	}
	if err := edit(&c.after); err != nil {
		return nil, err
	}
	if err := c.after.Policy.Validate(); err != nil {
		return nil, err
	}
	c.changed = live == nil || c.after.Shed != before.Shed || !c.after.Policy.Equal(before.Policy)
	if o.Origin != nil {
		c.after.Origin = Origin{Kind: o.Origin.Kind, Name: o.Origin.Name, Hash: c.after.Policy.Hash(), Time: before.Origin.Time}
	}
	newOrigin := c.after.Origin != before.Origin
	if newOrigin {
		c.after.Origin.Time = time.Now()
	}
	switch {
	case !c.changed && (!newOrigin || live.Pending > 0):
		return c, nil
	case !c.changed:
		c.ConfirmWithin = 0
	case live != nil && live.Pending > 0 && o.ConfirmWithin == 0 && !o.DryRun:
		// Taking it for a confirmation would let a cron job lock the operator out.
		return nil, fmt.Errorf(`%w: run "xdplimit confirm", wait %s for it to be undone, or give this one --confirm-within too`,
			ErrPending, live.Pending.Round(time.Second))
	}
	var err error
	c.draft, err = l.maps.Draft(c.after)
	return c, err
}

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

// carryOut commits, with the queue in place before the first packet is sent
// to it and until the last has left.
func (l *Limiter) carryOut(c *proposal, indexes []int) (err error) {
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
	}
	// Waiting packets hold tickets, which must stay valid until they are out.
	drains := c.draft != nil && c.live != nil && maps.Queues(c.live.Policy) && !maps.Queues(c.after.Policy)
	if drains {
		draining := c.after
		draining.Draining = true
		if c.draft, err = l.maps.Draft(draining); err != nil {
			return err
		}
	}
	if c.draft != nil {
		if err := l.maps.Commit(c.draft, c.ConfirmWithin); err != nil {
			return err
		}
	}
	if queues {
		return nil
	}
	if err := queue.Remove(); err != nil || !drains {
		return err
	}
	if c.draft, err = l.maps.Draft(c.after); err != nil {
		return err
	}
	return l.maps.Commit(c.draft, 0)
}

func (l *Limiter) installQueue(indexes []int) error {
	programs, err := l.folder.Pinned()
	if err != nil {
		return err
	}
	defer programs.Close()
	return queue.Install(programs.StampDeparture, indexes)
}

// Confirm keeps a change that was made with ConfirmWithin, and reports whether
// there was one. It returns ErrUndone if it comes too late.
func (l *Limiter) Confirm() (confirmed bool, err error) {
	err = l.locked(func() error {
		live, err := l.live()
		switch {
		case err != nil:
			return err
		case live.Undone():
			return ErrUndone
		case live.Pending == 0:
			return nil
		}
		indexes, err := l.indexes()
		if err != nil {
			return err
		}
		c := &proposal{live: live, after: live.Setting}
		c.after.Draining = false
		if c.draft, err = l.maps.Draft(c.after); err != nil {
			return err
		}
		confirmed = true
		return l.carryOut(c, indexes)
	})
	return confirmed, err
}
