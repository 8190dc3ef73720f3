package metrics

import (
	"runtime"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/xdplimit/xdplimit/control"
)

// banCensus counts bans, which takes a walk over all of them.
type banCensus struct {
	mu    sync.Mutex
	last  control.BanCounts
	stale time.Time
}

// count reuses its last answer for 200 times as long as the walk took, up to a
// minute, so that frequent scrapes of many bans take little of a core.
func (c *banCensus) count(limiter *control.Limiter) (control.BanCounts, error) {
	const restPerWalk = 200
	c.mu.Lock()
	defer c.mu.Unlock()
	if time.Now().Before(c.stale) {
		return c.last, nil
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	start := threadTime()
	n, err := limiter.CountBans()
	if err == nil {
		c.last, c.stale = n, time.Now().Add(min(restPerWalk*(threadTime()-start), time.Minute))
	}
	return n, err
}

// threadTime is the CPU time of this thread. Wall time would include waiting for
// a CPU, and make the count stalest under a flood, when bans change most.
func threadTime() time.Duration {
	var used unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &used) // every Linux has this clock
	return time.Duration(used.Nano())
}
