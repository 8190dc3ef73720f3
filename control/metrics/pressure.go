package metrics

import (
	"slices"
	"sync"
	"time"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/policy"
)

func (s scrape) pressure(status *control.Status) {
	s.put(tableFull, float64(status.SharedBuckets))
	s.put(newcomers, float64(status.Newcomers))
	s.put(automaticBans, float64(status.AutomaticBans))

	// Capacity's series is there even with no capacity, so that the family never goes missing.
	s.overload(status, "", policy.PerHost)
	s.rates("", status.Policy.Capacity)
	for _, rule := range status.Policy.Rules {
		s.rates(rule.Name, rule.Limits)
		if slices.ContainsFunc(rule.Limits, func(l policy.Limit) bool { return l.Per == policy.PerRule && l.Algorithm == policy.TokenBucket }) {
			s.overload(status, rule.Name, policy.PerRule)
		}
	}
}

func (s scrape) overload(status *control.Status, rule string, per policy.Per) {
	refusing := slices.ContainsFunc(status.Overloaded, func(id policy.LimitID) bool { return id.Rule == rule && id.Per == per })
	s.flag(overload, refusing, rule, string(per))
}

func (s scrape) rates(rule string, limits []policy.Limit) {
	lowest := map[policy.LimitID]float64{}
	for _, limit := range limits {
		id := policy.LimitID{Per: limit.Per, Unit: limit.Rate.Unit}
		if rate, seen := lowest[id]; !seen || limit.Rate.PerSecond() < rate {
			lowest[id] = limit.Rate.PerSecond()
		}
	}
	for id, rate := range lowest {
		s.put(limitRate, rate, rule, string(id.Per), string(id.Unit))
	}
}

type banCount struct{ manual, automatic int }

// banCensus counts bans. They expire unseen, so that means a walk over all of them.
type banCensus struct {
	mu    sync.Mutex
	last  banCount
	stale time.Time
}

// count repeats its last answer as long as it must to spend only a small share
// of the time on walking.
func (c *banCensus) count(limiter *control.Limiter) (banCount, error) {
	const restPerWalk = 200
	c.mu.Lock()
	defer c.mu.Unlock()
	start := time.Now()
	if start.Before(c.stale) {
		return c.last, nil
	}
	var n banCount
	err := limiter.EachBan(func(ban control.Ban) {
		if ban.Rule == "" {
			n.manual++
		} else {
			n.automatic++
		}
	})
	if err == nil {
		c.last, c.stale = n, start.Add(min(restPerWalk*time.Since(start), time.Minute))
	}
	return n, err
}
