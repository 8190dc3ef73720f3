package control

import (
	"fmt"
	"time"

	"github.com/xdplimit/xdplimit/control/guard"
	"github.com/xdplimit/xdplimit/maps"
	"github.com/xdplimit/xdplimit/policy"
)

// change is what a user asked for, once it is known to be valid and to fit in memory.
type change struct {
	Options
	live    *maps.Live // nil at the first attach
	after   maps.Setting
	changed bool
	changes []policy.Change // in words, which need the old lists, and so cannot wait until after the commit
	plan    *maps.Plan      // nil if there is nothing to commit

	look     guard.Look // finds the admin ports and the protected peers
	warnings []error
}

func (c *change) before() maps.Setting {
	if c.live == nil {
		return maps.Setting{}
	}
	return c.live.Setting
}

func (c *change) outcome() *Outcome {
	before := c.before()
	o := &Outcome{
		Before: before.Policy, After: c.after.Policy,
		ShedBefore: before.Shed, ShedAfter: c.after.Shed, Changed: c.changed,
	}
	if c.changed {
		o.Pending = c.ConfirmWithin
	} else {
		o.Pending = c.live.Pending
	}
	return o
}

// prepare edits a copy of the live setting, checks it and plans its tables. It changes nothing.
func (l *Limiter) prepare(live *maps.Live, filtered []int, edit func(*maps.Setting) error, o Options) (*change, error) {
	c := &change{Options: o, live: live, after: maps.Setting{Policy: policy.New()}}
	before := c.before()
	if live != nil {
		c.after = maps.Setting{Policy: before.Policy.Clone(), Shed: before.Shed, Origin: live.OriginInForce()}
	}
	known := c.after.Origin
	if err := editWithoutEnded(&c.after, edit); err != nil {
		return nil, err
	}
	if err := c.after.Policy.Validate(); err != nil {
		return nil, err
	}
	c.after.Host = findHost(&c.look, c.after.Policy, before.Host, filtered)
	c.changed = live == nil || c.after.Shed != before.Shed || !c.after.Policy.Equal(before.Policy)
	if o.Origin != nil {
		c.after.Origin = c.after.Origin.Next(*o.Origin, c.after.Policy, time.Now())
	}
	newRecord := c.after.Origin != known || !c.after.Host.Equal(before.Host)
	// A Confirm that follows is for this request, not for one rolled back before it.
	forgetsRollback := live != nil && live.RolledBack() && o.ConfirmWithin > 0
	switch {
	case !c.changed && !forgetsRollback && (!newRecord || live.Pending > 0):
		return c, nil
	case !c.changed: // only the record changes, which leaves nothing to roll back
		c.ConfirmWithin = 0
	case live != nil && live.Pending > 0 && o.ConfirmWithin == 0 && !o.DryRun:
		// Taking it for a confirmation would let a cron job lock the operator out.
		return nil, fmt.Errorf(`%w: run "xdplimit confirm", wait %s for its rollback, or give this one --confirm-within too`,
			ErrPending, live.Pending.Round(time.Second))
	}
	c.changes = describe(before, c.after)
	var err error
	c.plan, err = l.maps.Plan(c.after)
	return c, err
}

// editWithoutEnded removes the rules that have ended, but only along with a real change.
func editWithoutEnded(s *maps.Setting, edit func(*maps.Setting) error) error {
	whole, shed := s.Policy.Clone(), s.Shed
	s.Policy.Prune(time.Now())
	pruned := s.Policy.Clone()
	err := edit(s)
	if err == nil && s.Shed == shed && s.Policy.Equal(pruned) && len(whole.Rules) != len(pruned.Rules) {
		s.Policy.Rules = whole.Rules
	}
	return err
}
