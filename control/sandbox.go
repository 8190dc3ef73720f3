package control

import (
	"errors"
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/cilium/ebpf"

	"github.com/xdplimit/xdplimit/loader"
	"github.com/xdplimit/xdplimit/loader/probe"
	"github.com/xdplimit/xdplimit/maps"
	"github.com/xdplimit/xdplimit/policy"
)

// Sandbox is the shipped program on no interface, with a clock that its caller
// sets. The same packets always get the same verdicts. It sees nothing that
// the host sends, so no packet is a reply, and each SYN that passes is taken to be accepted.
//
// Several goroutines may call Run at once, but nothing else meanwhile.
type Sandbox struct {
	clock    simulatedClock
	store    maps.Handles
	maps     *maps.Maps
	program  *ebpf.Program
	manifest *maps.Manifest
	recalled *maps.Calm
	batch    *maps.Batch // made by the first RunAll
}

// simulatedClock runs on Unix time.
type simulatedClock struct{ now atomic.Uint64 }

func (c *simulatedClock) Now() uint64      { return c.now.Load() }
func (*simulatedClock) UnixOffset() uint64 { return 0 }
func (*simulatedClock) Simulated() bool    { return true }
func (c *simulatedClock) set(at time.Time) { c.now.Store(nanoseconds(at)) }

func nanoseconds(at time.Time) uint64 { return uint64(max(at.UnixNano(), 0)) }

// NewSandbox loads the program with a policy.
func NewSandbox(p *policy.Policy, start time.Time) (*Sandbox, error) {
	return newSandbox(p, start, nil)
}

// Reboot returns a new sandbox, with another clock, that has only what this one had learnt in calm at a time.
func (s *Sandbox) Reboot(at, start time.Time) (*Sandbox, error) {
	s.clock.set(at)
	calm, err := s.maps.Calm(s.manifest.Current)
	if err != nil {
		return nil, err
	}
	return newSandbox(s.manifest.Current.Policy, start, calm)
}

func newSandbox(p *policy.Policy, start time.Time, recalled *maps.Calm) (s *Sandbox, err error) {
	if err := probe.Privileges(); err != nil {
		return nil, err
	}
	s = &Sandbox{recalled: recalled}
	if s.maps, err = maps.Create(&s.store, &s.clock); err != nil {
		return nil, probe.BlameKernel(err)
	}
	if s.program, err = loader.LoadForTrials(s.maps); err != nil {
		err = probe.BlameKernel(err)
	} else {
		err = s.Apply(p, start)
	}
	if err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// Close frees the program and its maps.
func (s *Sandbox) Close() error {
	return errors.Join(s.batch.Close(), s.program.Close(), s.maps.Close(), maps.RemoveAll(&s.store, "", nil))
}

// Apply changes the policy as Limiter.Apply does.
func (s *Sandbox) Apply(p *policy.Policy, at time.Time) error {
	return s.Commit(maps.Setting{Policy: p}, at, 0)
}

// Commit is Apply with shedding, and with a fallback after confirmWithin if that is not zero.
func (s *Sandbox) Commit(setting maps.Setting, at time.Time, confirmWithin time.Duration) error {
	if err := setting.Policy.Validate(); err != nil {
		return err
	}
	s.clock.set(at)
	plan, err := s.maps.Plan(setting)
	if err == nil && s.recalled != nil {
		err = s.maps.Recall(plan, s.recalled)
	}
	if err == nil {
		err = s.maps.Commit(plan, confirmWithin)
	}
	if err == nil {
		s.manifest, err = s.maps.Manifest()
	}
	return err
}

// Ban bans sources from the whole host.
func (s *Sandbox) Ban(sources []netip.Prefix, at time.Time, length time.Duration) error {
	s.clock.set(at)
	return s.maps.Ban(sources, length)
}

// Vouch is Limiter.Vouch, with no tag.
func (s *Sandbox) Vouch(sources []netip.Prefix, at time.Time, length time.Duration) error {
	s.clock.set(at)
	return s.maps.Vouch(sources, "", length)
}

// SetShares is Plumbing.SetShares.
func (s *Sandbox) SetShares(shares []Share, at time.Time) error {
	s.clock.set(at)
	return s.maps.SetShares(s.manifest.Current, shares)
}

// SetHolds is Plumbing.SetHolds.
func (s *Sandbox) SetHolds(holds []Hold, at time.Time, lease time.Duration) error {
	s.clock.set(at)
	return s.maps.SetHolds(s.manifest.Current, holds, lease)
}

// Run judges a frame that had a length on the wire, of which it may be only the start.
func (s *Sandbox) Run(frame []byte, length int, at time.Time) (Verdict, error) {
	return s.maps.Try(s.program, s.manifest, maps.Trial{Frame: frame, Length: length, At: nanoseconds(at)})
}

// RunAll is Run for each trial in turn, but several times quicker. It appends the verdicts.
func (s *Sandbox) RunAll(trials []maps.Trial, verdicts []Verdict) (_ []Verdict, err error) {
	if s.batch == nil {
		if s.batch, err = s.maps.NewBatch(s.program); err != nil {
			return nil, err
		}
	}
	return s.batch.Try(s.manifest, trials, verdicts)
}

// Counters returns what Run has counted.
func (s *Sandbox) Counters() (*Counters, error) {
	live, err := s.maps.Live()
	if err != nil {
		return nil, err
	}
	counters, err := readCounters(s.maps, live)
	if err == nil {
		counters.Newcomers = 0 // it is by the real clock
	}
	return counters, err
}

// KindCounts is Plumbing.KindCounts.
func (s *Sandbox) KindCounts() (*maps.KindCounts, error) { return s.maps.KindCounts() }
