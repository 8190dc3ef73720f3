package control

import (
	"github.com/xdplimit/xdplimit/control/history"
	"github.com/xdplimit/xdplimit/maps"
)

// SaveCalm writes what the program has learnt in calm to the state folder, for the next boot's first attach.
func (l Plumbing) SaveCalm() error {
	calm, err := Reread(l.Limiter, func(l *Limiter) (*maps.Calm, error) {
		live, err := l.live()
		if err != nil {
			return nil, err
		}
		return l.maps.Calm(live.Generation)
	})
	if calm == nil || err != nil || l.StateDir() == "" {
		return err
	}
	return l.History().KeepCalm(calm)
}

// recallCalm is for a first attach, which goes on without it if it cannot be read.
func (l *Limiter) recallCalm(c *change, stateDir string) error {
	if c.live != nil || stateDir == "" {
		return nil
	}
	calm, err := history.In(stateDir, history.Namespace()).Calm()
	if c.warn("restore what it had learnt", err); calm == nil {
		return nil
	}
	return l.maps.Recall(c.plan, calm)
}
