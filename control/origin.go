package control

import (
	"errors"
	"slices"
	"time"

	"github.com/xdplimit/xdplimit/maps"
	"github.com/xdplimit/xdplimit/policy"
)

// appliedNote is where the first release kept Origin.File.
const appliedNote = "applied"

// originOf returns the origin of the policy in force. The file in it is that of the
// last commit, even if that was rolled back, so that a restart does not bring it back.
func (l *Limiter) originOf(live *maps.Live) Origin {
	origin := live.Origin
	if origin.File = live.Manifest.Current.Origin.File; origin.File.Path == "" {
		_ = l.ReadNote(appliedNote, &origin.File) // most limiters have none
	}
	// The first release recorded only Hash, which changes when a list is refreshed.
	// While that still matches the live policy, its WrittenHash can be filled in.
	if origin.Written == "" && origin.Hash != "" && origin.Hash == live.Policy.Hash() {
		origin.Written = live.Policy.WrittenHash()
	}
	if file := origin.File; (file.Digest != "" || !file.Time.IsZero()) && file.Hash == live.Policy.Hash() {
		origin.File = AppliedFile{Path: file.Path, Hash: live.Policy.WrittenHash(), Agents: file.Agents}
	}
	return origin
}

// takeOrigin records where the policy comes from, if it was given as a whole.
func (c *change) takeOrigin() {
	if c.Origin == nil {
		return
	}
	old, p := c.after.Origin, c.after.Policy
	origin := Origin{Kind: c.Origin.Kind, Name: c.Origin.Name, Hash: p.Hash(), Written: p.WrittenHash(), Time: old.Time, File: old.File}
	origin.FleetLists = origin.Kind == FromFlags && old.ListsAreForeign() // flags leave the lists in place
	agents := c.Origin.File.Agents || old.File.Agents && old.File.Path == origin.Name
	if origin.Kind == FromFile && (agents || !old.File.Agents) {
		origin.File = maps.AppliedFile{Path: origin.Name, Hash: origin.Written, Agents: agents}
	}
	if origin.Kind != old.Kind || origin.Name != old.Name || origin.Hash != old.Hash {
		origin.Time = time.Now()
	}
	c.after.Origin = origin
}

// ClaimFile records whether the last file applied is the agent's, which may have been told another.
// It does nothing while a change waits to be confirmed.
func (l *Limiter) ClaimFile(path string) error {
	outcome, err := l.change(func(s *maps.Setting) error {
		s.Origin.File.Agents = path != "" && s.Origin.File.Path == path
		return nil
	}, Options{})
	if err != nil {
		return err
	}
	return errors.Join(outcome.Warnings...)
}

// Origin returns where the live policy came from, with that policy.
func (l *Limiter) Origin() (Origin, *policy.Policy, error) {
	live, err := l.live()
	if err != nil {
		return Origin{}, nil, err
	}
	return l.originOf(live), live.Policy, nil
}

// noteDrift compares the policy with its origin, and with the agent's file. What a
// list's file or URL holds at the moment does not count, nor does a rule that has ended.
func (s *Status) noteDrift() {
	written, pruned := []string{s.Hash}, s.Policy.Clone()
	if len(s.Policy.FeedParts()) > 0 {
		written[0] = s.Policy.WrittenHash()
	}
	if pruned.Prune(time.Now()); len(pruned.Rules) < len(s.Policy.Rules) {
		written = append(written, pruned.WrittenHash())
	}
	s.Drifted = s.Origin.Hash != "" && !slices.Contains(written, s.Origin.Written)
	if file := s.Origin.File; file.Agents && !slices.Contains(written, file.Hash) && s.Origin.Kind != FromFleet {
		s.DiffersFrom = file.Path
	}
}
