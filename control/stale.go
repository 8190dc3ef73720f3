package control

import (
	"slices"

	"github.com/xdplimit/xdplimit/policy"
)

const staleNote = "stale"

// NoteStaleFeeds records, by name, the feeds whose last refresh by the agent failed or was rejected.
// It takes the lock only if that is news.
func (l Plumbing) NoteStaleFeeds(names []string) error {
	if slices.Equal(l.notedStale(), names) {
		return nil
	}
	return l.WriteNote(staleNote, names)
}

// StaleFeeds returns those of the noted feeds that a policy still has.
func (l Plumbing) StaleFeeds(p *policy.Policy) []string {
	return slices.DeleteFunc(l.notedStale(), func(name string) bool {
		return !slices.ContainsFunc(p.FeedParts(), func(part *policy.Part) bool { return part.Feed().String() == name })
	})
}

func (l *Limiter) notedStale() (names []string) {
	_ = l.Plumbing().ReadNote(staleNote, &names) // most limiters have none
	return names
}
