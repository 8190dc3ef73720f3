package metrics

import (
	"sync"
	"time"

	"github.com/xdplimit/xdplimit/control"
)

// banCensus counts bans, which takes a walk over all of them.
type banCensus struct {
	mu    sync.Mutex
	last  control.BanCounts
	stale time.Time
}

// count repeats its last answer as long as it must to spend only a small share
// of the time on walking.
func (c *banCensus) count(limiter *control.Limiter) (control.BanCounts, error) {
	const restPerWalk = 200
	c.mu.Lock()
	defer c.mu.Unlock()
	start := time.Now()
	if start.Before(c.stale) {
		return c.last, nil
	}
	n, err := limiter.CountBans()
	if err == nil {
		c.last, c.stale = n, start.Add(min(restPerWalk*time.Since(start), time.Minute))
	}
	return n, err
}
