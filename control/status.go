package control

import (
	"time"

	"github.com/xdplimit/xdplimit/maps"
	"github.com/xdplimit/xdplimit/policy"
)

// Status is the limiter at one moment.
type Status struct {
	Interfaces []Interface `json:"interfaces"`
	Counters

	Policy  *policy.Policy  `json:"-"`
	Hash    string          `json:"policy_hash"`
	Origin  Origin          `json:"origin"`
	Drifted bool            `json:"drifted"` // edited since it was taken from its origin
	Shed    policy.Priority `json:"shed,omitempty"`

	AdminPorts []policy.PortRange `json:"admin_ports"` // those in force

	// DiffersFrom is the agent's file, if the live policy is not what was last applied from it.
	DiffersFrom string `json:"differs_from,omitempty"`

	ConfirmBy time.Time `json:"confirm_by,omitzero"` // when a pending change will be rolled back
	UndoneAt  time.Time `json:"undone_at,omitzero"`  // when the last change was, for want of confirming

	Overloaded []policy.LimitID `json:"overloaded,omitempty"` // the shared buckets that refused a packet within the last second
	Shares     []LiveShare      `json:"fleet_shares,omitempty"`

	Signatures []policy.Conditions `json:"-"`
	Holds      []LiveHold          `json:"holds,omitempty"`

	Outdated bool `json:"outdated"` // attaching again would upgrade the program
}

// Status waits for no other command, and reads no list and no ban.
func (l *Limiter) Status() (*Status, error) { return Reread(l, (*Limiter).status) }

func (l *Limiter) status() (*Status, error) {
	live, err := l.live()
	if err != nil {
		return nil, err
	}
	counters, err := readCounters(l.maps, live)
	if err != nil {
		return nil, err
	}
	s := &Status{
		Counters: *counters, Policy: live.Policy, Hash: live.Policy.Hash(), Origin: live.OriginInForce(), Shed: live.Shed,
		Outdated: l.folder.Build().Outdated(),
	}
	s.AdminPorts = append([]policy.PortRange{}, live.AdminPorts()...)
	s.Drifted, s.DiffersFrom = s.Origin.Drift(s.Policy, time.Now())
	if live.Pending > 0 {
		s.ConfirmBy = l.maps.Date(live.Manifest.Deadline)
	} else if live.RolledBack() {
		s.UndoneAt = l.maps.Date(live.Manifest.Deadline)
	}
	if s.Overloaded, err = l.maps.Overloaded(live.Generation); err != nil {
		return nil, l.folder.Damaged(err)
	}
	if s.Signatures, err = l.maps.Signatures(); err != nil {
		return nil, err
	}
	if s.Holds, err = l.maps.Holds(); err != nil {
		return nil, err
	}
	if s.Shares, err = l.maps.LiveShares(live.Generation); err != nil {
		return nil, err
	}
	if s.Interfaces, err = l.folder.Interfaces(); err == nil && len(s.Interfaces) == 0 {
		err = ErrNotAttached
	}
	return s, err
}

// Explain returns what the running program would do with a frame now. It
// charges and counts nothing.
func (l *Limiter) Explain(frame []byte) (Verdict, error) {
	live, err := l.live()
	if err != nil {
		return Verdict{}, err
	}
	program, err := l.folder.PinnedForTrials()
	if err != nil {
		return Verdict{}, err
	}
	defer program.Close()
	trial := maps.Trial{Frame: frame, Length: len(frame), At: maps.SystemClock{}.Now(), Dry: true}
	return l.maps.Try(program, live.Manifest, trial)
}

// Watch starts sampling packets. Close the watcher before the limiter.
func (l *Limiter) Watch(interest Interest) (w *Watcher, err error) {
	err = l.locked(func() error {
		w, err = l.maps.Watch(interest)
		return err
	})
	return w, err
}
