package control

import (
	"cmp"
	"errors"

	"github.com/xdplimit/xdplimit/control/history"
	"github.com/xdplimit/xdplimit/policy"
)

// record tells the history of a detach. With the last interface the limiter's notes have gone, so kept is from before.
func (d *Detachment) record(l *Limiter, kept keeping, detached []Interface) {
	dir := cmp.Or(kept.StateDir, d.StateDir)
	if dir == "" {
		return
	}
	r := l.stamp(history.Record{Kind: history.Change})
	for _, i := range detached {
		r.Changes = append(r.Changes, policy.Change{Subject: "interface", Before: i.Name})
	}
	store := history.In(dir, kept.Namespace)
	if exists, _ := l.folder.Exists(); exists {
		if len(detached) == 0 {
			return
		}
		if err := store.Add(r); !errors.Is(err, history.ErrEmpty) {
			d.warn(err)
		}
		return
	}
	r.Kind = history.Stop
	d.warn(store.End(r))
	if d.StateDir != "" && absolute(d.StateDir) != dir {
		d.endSaved()
	}
}

// endSaved is for when nothing is attached, as after a boot without the agent.
func (d *Detachment) endSaved() {
	if d.StateDir == "" || len(d.Interfaces) > 0 || PinnedElsewhere() != nil {
		return
	}
	store := history.In(d.StateDir, history.Namespace())
	if state, _ := store.Now(); state.Setting != nil || len(state.Bans)+len(state.Waiting) > 0 {
		d.warn(store.End(new(Limiter).stamp(history.Record{Kind: history.Stop})))
	}
}

func (d *Detachment) warn(err error) {
	if err != nil && d.Unrecorded != nil {
		d.Unrecorded(err)
	}
}
