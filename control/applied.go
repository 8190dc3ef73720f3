package control

import "time"

const appliedNote = "applied"

// Applied says when a policy file was last applied, even if that was then undone. It is of
// the agent's file, or until there is an agent, of the last file.
type Applied struct {
	Path   string    `json:"path"`
	Hash   string    `json:"hash"` // of the policy that it gave
	Time   time.Time `json:"time"`
	Agents bool      `json:"agents,omitempty"` // the agent names it
	Digest string    `json:"digest,omitempty"` // of its text, without its lists, if the agent took one
}

// Applied is zero if no file has been.
func (l *Limiter) Applied() (applied Applied) {
	if l.ReadNote(appliedNote, &applied) != nil {
		return Applied{}
	}
	return applied
}

// EditApplied is for the agent.
func (l *Limiter) EditApplied(edit func(*Applied)) error {
	return l.locked(func() error {
		before := l.Applied()
		after := before
		if edit(&after); after == before {
			return nil
		}
		return l.putNote(appliedNote, after)
	})
}

// noteApplied follows a commit.
func (l *Limiter) noteApplied(c *proposal) error {
	if c.DryRun || c.Origin == nil || c.Origin.Kind != FromFile {
		return nil
	}
	last, applied := l.Applied(), Applied{Path: c.Origin.Name, Hash: c.after.Origin.Hash, Time: time.Now()}
	switch {
	case last.Path == applied.Path:
		if applied.Agents = last.Agents; last.Hash == applied.Hash {
			applied.Digest = last.Digest
		}
	case last.Agents:
		return nil
	}
	return l.putNote(appliedNote, applied)
}

// differsFrom returns the agent's file, if a reload would replace a live policy that is not a fleet's.
func (l *Limiter) differsFrom(s *Status) string {
	if applied := l.Applied(); applied.Agents && applied.Hash != s.Hash && s.Origin.Kind != FromFleet {
		return applied.Path
	}
	return ""
}
