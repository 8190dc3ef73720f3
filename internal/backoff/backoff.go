// Package backoff spaces out the attempts of a loop that runs anyway, so it never sleeps.
package backoff

import "time"

const (
	shortest = time.Second
	longest  = 5 * time.Minute
)

// Backoff doubles the gap between attempts, from a second to five minutes. The zero value is due.
type Backoff struct {
	next time.Time
	gap  time.Duration
}

// Due reports whether it is time for an attempt, and if so counts one.
func (b *Backoff) Due(now time.Time) bool {
	if now.Before(b.next) {
		return false
	}
	b.gap = min(max(2*b.gap, shortest), longest)
	b.next = now.Add(b.gap)
	return true
}
