package control

import (
	"time"

	"github.com/xdplimit/xdplimit/control/history"
	"github.com/xdplimit/xdplimit/policy"
)

// Lapse makes the program go into observe mode by itself after a time, unless Resume or Confirm comes first.
func (l Plumbing) Lapse(after time.Duration) error {
	return l.locked(func() error {
		live, err := l.live()
		if err != nil {
			return err
		} else if live.Pending > 0 { // there is one deadline, and that change needs it
			return ErrPending
		}
		setting := live.Setting
		setting.Origin = live.OriginInForce()
		if err := l.maps.Lapse(setting, after); err != nil {
			return err
		}
		l.recordLapse("off", "after "+after.String())
		return nil
	})
}

// Resume undoes Lapse, even once the time has run out.
func (l Plumbing) Resume() error {
	return l.locked(func() error {
		live, err := l.live()
		if err != nil || live.Manifest.Fallback == nil || !live.Manifest.Fallback.Lapsed {
			return err
		}
		if err = l.recommit(live, live.Manifest.Current.Setting); err == nil {
			l.recordLapse("on", "off")
		}
		return err
	})
}

func (l *Limiter) recordLapse(before, after string) {
	l.record(func(*keeping, history.Store) (history.Record, error) {
		return history.Record{Kind: history.Change, Changes: []policy.Change{{Subject: "lapse into observe mode", Before: before, After: after}}}, nil
	})
}
