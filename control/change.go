package control

import (
	"log/slog"
	"time"

	"github.com/xdplimit/xdplimit/control/history"
	"github.com/xdplimit/xdplimit/maps"
	"github.com/xdplimit/xdplimit/policy"
)

// Options say how a change is made.
type Options struct {
	Force         bool          // even if it cuts off a protected peer
	DryRun        bool          // check everything and change nothing
	ConfirmWithin time.Duration // roll it back unless Confirm follows
	Origin        *Origin       // its Kind, Name and File.Agents; nil for an edit by hand
	UntilReboot   bool          // of bans: whatever made them makes them again, so the agent does not restore them
}

// Outcome is what a change did, or would do.
type Outcome struct {
	Before, After         *policy.Policy // Before is nil at the first attach
	ShedBefore, ShedAfter policy.Priority
	Changed               bool
	Pending               time.Duration // left to confirm
	Warnings              []error       // what failed once the change was in force

	// Attach alone sets these.
	Interfaces []Interface // those that it named
	Linked     []string    // those of them that it added, or moved to another XDP mode
	Upgraded   bool        // a newer program replaced the running one
}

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

// LogWarnings is for callers that nobody watches. A nil outcome has none.
func (o *Outcome) LogWarnings(log *slog.Logger) {
	if o == nil {
		return
	}
	for _, warning := range o.Warnings {
		log.Warn("a step after a change failed", "error", warning)
	}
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
		c, err := l.prepare(live, indexes, edit, o)
		if err != nil {
			return err
		}
		if err := l.guard(c, indexes, c.before(), c.after); err != nil {
			return err
		}
		outcome = c.outcome()
		if err := l.carryOut(c, indexes); err != nil {
			return err
		}
		l.recordChange(c, history.Change)
		outcome.Warnings = c.warnings
		return nil
	})
	return outcome, err
}
