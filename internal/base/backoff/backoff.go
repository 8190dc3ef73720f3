// Package backoff spaces out the turns of a loop.
package backoff

import (
	"context"
	"time"
)

const (
	shortest = time.Second
	longest  = 5 * time.Minute
)

// Backoff doubles the gap between attempts, from a second to five minutes. It is for a
// loop that runs anyway, so it never sleeps. The zero value is due.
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

// Sleep waits for a time, and reports false if the context ended first.
func Sleep(ctx context.Context, length time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(length):
		return true
	}
}
