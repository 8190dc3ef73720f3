package fleet

import (
	"context"
	"encoding/json"
	"log/slog"
	"os"
	"sync"
	"time"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/policy"
)

// A Member keeps one host's limiter in step with its fleet.
type Member struct {
	fleet   *Fleet
	limiter *control.Limiter
	log     *slog.Logger

	// These belong to the goroutine that exchanges.
	name       string
	traffic    traffic
	reported   progress
	reportedAt time.Time
	survived   stamp
	hashes     hashCache

	mu    sync.Mutex
	stats Stats
}

// Stats are a member's figures.
type Stats struct {
	LastExchange time.Time // zero if there has been none
	Hosts        int       // in touch with Redis
	Silent       int       // not in touch, but with a share kept for them
	Sources      int       // and subnets, whose limits are being shared
	Failures     uint64    // of exchanges
	Refused      bool      // this host has not applied the fleet's latest policy
}

// NewMember returns a member that has yet to run.
func NewMember(f *Fleet, limiter *control.Limiter, log *slog.Logger) *Member {
	name, _ := os.Hostname() // a host with none is listed by its ID
	log = log.With("fleet", f.name)
	return &Member{fleet: f, limiter: limiter, log: log, name: name, traffic: traffic{limiter: limiter}}
}

// Stats may be called from any goroutine.
func (m *Member) Stats() Stats {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.stats
}

// Run exchanges until ctx ends, and outlasts every failure. It leaves the
// shares to lapse, so that stopping is no different from being killed.
func (m *Member) Run(ctx context.Context) {
	// Loading a policy can take seconds, and shares must not wait for that.
	follower := newFollower(m.fleet, m.limiter, m.log)
	var following sync.WaitGroup
	following.Go(func() { follower.run(ctx) })
	defer following.Wait()
	defer m.traffic.close()

	measuring := condition{log: m.log, failed: "cannot measure demand", mended: "measuring demand again"}
	exchanging := condition{log: m.log, failed: "no exchange with Redis: fleet limits fall back", mended: "exchanging with Redis again"}
	ticker := time.NewTicker(round)
	defer ticker.Stop()
	for {
		measuring.set(m.traffic.measure())
		err := m.exchange(ctx, follower)
		if ctx.Err() != nil {
			return
		}
		exchanging.set(err)
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
	}
}

func (m *Member) exchange(ctx context.Context, follower *follower) error {
	b, p := &m.traffic.budget, follower.progress()
	p.Survived = m.survived
	news := m.report(p)
	granted, a, err := b.trade(ctx, m.fleet, follower.host, news)
	if err != nil {
		m.fail()
		return err
	}
	if news != nil {
		m.reported, m.reportedAt = p, time.Now()
	}
	m.survived = p.Unconfirmed.Stamp
	follower.tell(a)

	m.mu.Lock()
	first := m.stats.LastExchange.IsZero()
	m.stats = Stats{
		LastExchange: time.Now(), Hosts: a.live, Silent: a.counted - a.live, Sources: len(b.sources.heavy),
		Failures: m.stats.Failures, Refused: p.Policy.Refusal != "",
	}
	m.mu.Unlock()
	if first {
		m.log.Info("joined the fleet", "redis", m.fleet.server.label, "id", follower.host)
	}

	shares := make([]control.Share, len(granted))
	for i, c := range granted {
		shares[i] = control.Share{Limit: c.limit.id, Source: c.source, Fraction: c.grant.Share, For: lease, Then: c.fallback()}
	}
	return m.limiter.Plumbing().SetShares(shares)
}

// fail counts a failed exchange. Existing shares fall back by themselves. A limit
// that was added since the last exchange has no share, so it gets an equal one here.
func (m *Member) fail() {
	m.mu.Lock()
	m.stats.Failures++
	last := m.stats.LastExchange
	m.mu.Unlock()
	if last.IsZero() || time.Since(last) < lease {
		return
	}
	b := &m.traffic.budget
	equal := 1 / float64(b.hosts())
	shares := make([]control.Share, len(b.common))
	for i, c := range b.common {
		shares[i] = control.Share{Limit: c.limit.id, Fraction: equal, Then: equal}
	}
	_ = m.limiter.Plumbing().SetShares(shares) // a limiter that fails this fails measure too, which is logged
}

// RestoreWholeLimits is for a host that has left its fleet. A share falls back to an
// equal part of its limit, and would stay there. It reports whether any had.
func RestoreWholeLimits(limiter *control.Limiter) (restored bool, err error) {
	status, err := limiter.Status()
	if err != nil {
		return false, err
	}
	var shares []control.Share
	for _, live := range status.Shares {
		shares = append(shares, control.Share{Limit: live.Limit, Fraction: 1, Then: 1})
		restored = restored || live.Fraction < 1
	}
	return restored, limiter.Plumbing().SetShares(shares)
}

// report returns nil if Redis has a fresh one.
func (m *Member) report(p progress) []byte {
	if p == m.reported && time.Since(m.reportedAt) < reportEvery-round/2 {
		return nil
	}
	r := report{Name: m.name, Progress: p, Shares: m.traffic.budget.shares()}
	if origin, live, err := m.limiter.Plumbing().Origin(); err == nil {
		if r.Hash = m.hashes.of(live); len(live.FeedParts()) > 0 && live.WrittenHash() == origin.Written {
			r.Hash = origin.Hash // a refresh of its lists is no drift
		}
	}
	encoded, _ := json.Marshal(r) // plain data, and every number is finite
	return encoded
}

// hashCache saves hashing the live policy, which is one pointer until it changes.
type hashCache struct {
	policy *policy.Policy
	hash   string
}

func (c *hashCache) of(p *policy.Policy) string {
	if p != c.policy {
		c.policy, c.hash = p, p.Hash()
	}
	return c.hash
}
