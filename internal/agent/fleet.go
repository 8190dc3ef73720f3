package agent

import (
	"context"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/internal/base/backoff"
	"github.com/xdplimit/xdplimit/internal/integrations/fleet"
	"github.com/xdplimit/xdplimit/internal/observe/metrics"
)

// membership runs the fleet's member for as long as one limiter exists.
type membership struct {
	Config
	started time.Time
	member  atomic.Pointer[fleet.Member] // the latest; scrapes read it
	stop    func()                       // nil while none runs
}

func (m *membership) join(ctx context.Context) {
	if m.stop != nil {
		return
	}
	limiter, err := m.openLimiter()
	if err != nil {
		return // the next look will say why, and try again
	}
	if m.Fleet == nil {
		m.standAlone(limiter)
		return
	}
	member := fleet.NewMember(m.Fleet, limiter.Plumbing().Via("the fleet"), m.Log)
	m.member.Store(member)
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() { member.Run(ctx) })
	running.Go(func() { m.followRedis(ctx, limiter) })
	m.stop = func() {
		cancel()
		running.Wait()
		_ = limiter.Close() // only descriptors
	}
}

// standAlone undoes the shares that an earlier agent with a fleet has left behind.
func (m *membership) standAlone(limiter *control.Limiter) {
	defer limiter.Close()
	m.stop = func() {}
	switch restored, err := fleet.RestoreWholeLimits(limiter); {
	case err != nil:
		m.Log.Error("cannot give the fleet's limits back whole", "error", err)
	case restored:
		m.Log.Info("no Redis is named, so this host has the whole of each fleet limit again")
	}
}

func (m *membership) leave() {
	if m.stop != nil {
		m.stop()
		m.stop = nil
	}
}

// followRedis keeps the guard's note true through failovers and changes in DNS.
func (m *membership) followRedis(ctx context.Context, limiter *control.Limiter) {
	for ctx.Err() == nil {
		m.recordRedis(ctx, limiter)
		backoff.Sleep(ctx, 5*time.Second)
	}
}

// recordRedis tells the lock-out guard where Redis is. The note outlives the
// agent, and a name that does not resolve just now leaves it as it is.
func (m *membership) recordRedis(ctx context.Context, limiter *control.Limiter) {
	var noted []netip.AddrPort
	_ = limiter.Plumbing().ReadNote(control.RedisNote, &noted) // absent at first
	addresses := m.redis(ctx)
	if slices.Equal(addresses, noted) || m.Fleet != nil && len(addresses) == 0 {
		return
	}
	if err := limiter.Plumbing().WriteNote(control.RedisNote, addresses); err != nil && !isDetached(err) {
		m.Log.Error("cannot tell the lock-out guard where Redis is", "error", err)
	}
}

func (m *membership) redis(ctx context.Context) []netip.AddrPort {
	if m.Fleet == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second) // attaching must not wait long for DNS
	defer cancel()
	return slices.SortedFunc(slices.Values(m.Fleet.Addresses(ctx)), netip.AddrPort.Compare)
}

func (m *membership) stats() (stats fleet.Stats) {
	if member := m.member.Load(); member != nil {
		stats = member.Stats()
	}
	if stats.LastExchange.IsZero() {
		stats.LastExchange = m.started
	}
	return stats
}

func (m *membership) collectors() []prometheus.Collector {
	return []prometheus.Collector{
		metrics.Gauge("fleet_last_exchange_age_seconds",
			"Time since the last exchange with Redis or, before the first, since the agent started.",
			func() float64 { return time.Since(m.stats().LastExchange).Seconds() }),
		metrics.Counter("fleet_exchange_failures_total", "Exchanges with Redis that failed.",
			func() float64 { return float64(m.stats().Failures) }),
		metrics.Gauge("fleet_hosts", "Hosts of the fleet at the last exchange.",
			func() float64 { return float64(m.stats().Hosts) }),
		metrics.Gauge("fleet_silent_hosts", "Hosts of the fleet that have stopped reporting.",
			func() float64 { return float64(m.stats().Silent) }),
		metrics.Gauge("fleet_sources", "Sources whose limits this host shares with others.",
			func() float64 { return float64(m.stats().Sources) }),
		metrics.Flag("fleet_policy_refused", "Whether this host has refused the fleet's policy.",
			func() bool { return m.stats().Refused }),
	}
}
