package control

import (
	"errors"
	"time"

	"github.com/xdplimit/xdplimit/control/history"
	"github.com/xdplimit/xdplimit/maps"
)

// Errors about changes that wait for Confirm.
var (
	ErrPending    = errors.New("an earlier change is waiting to be confirmed")
	ErrRolledBack = errors.New("the change was not confirmed in time and has been rolled back: make it again")
)

// Confirm keeps a change that was made with ConfirmWithin, and reports whether
// there was one. It returns ErrRolledBack if it comes too late.
func (l *Limiter) Confirm() (confirmed bool, err error) {
	err = l.locked(func() error {
		live, err := l.live()
		switch {
		case err != nil:
			return err
		case live.RolledBack():
			return ErrRolledBack
		case live.Pending == 0:
			return nil
		}
		indexes, err := l.indexes()
		if err != nil {
			return err
		}
		c := &change{live: live, after: live.Setting}
		if c.plan, err = l.maps.Plan(c.after); err != nil {
			return err
		}
		if err := l.carryOut(c, indexes); err != nil {
			return err
		}
		confirmed = true
		l.recordChange(c, history.Confirm)
		return errors.Join(c.warnings...)
	})
	return confirmed, err
}

// awaitsConfirm reports whether the agent must not commit by itself: a change waits for Confirm, or
// was rolled back lately, and a commit would erase the record that a late Confirm reports.
func (l *Limiter) awaitsConfirm(live *maps.Live) bool {
	const rollbackIsNews = 10 * time.Minute
	return live.Pending > 0 || live.RolledBack() && time.Since(l.maps.Date(live.Manifest.Deadline)) < rollbackIsNews
}
