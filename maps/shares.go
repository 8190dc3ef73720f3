package maps

import (
	"errors"
	"net/netip"
	"time"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/xdplimit/xdplimit/bpf"
	"github.com/xdplimit/xdplimit/maps/compiler"
	"github.com/xdplimit/xdplimit/policy"
)

const shareSweepEvery = 5 * time.Second

// Share gives this host a fraction of a fleet limit's rate and burst.
type Share struct {
	Limit    policy.LimitID
	Source   netip.Prefix // zero for a rule's or capacity's bucket
	Fraction float64      // from 1/16384 to 1
	For      time.Duration
	Then     float64 // the fraction that the program falls back to after that
}

func multiplier(fraction float64) uint32 {
	if !(fraction > 1.0/compiler.MaxMultiple) {
		return compiler.MaxMultiple * bpf.WholeShare
	}
	return uint32(bpf.WholeShare / min(fraction, 1))
}

// SetShares needs no lock. It ignores shares of limits that are not there, and
// sources beyond the room in the map, which keep their whole limit.
func (m *Maps) SetShares(g *Generation, shares []Share) error {
	now := m.clock.Now()
	if err := m.sweepShares(g, now); err != nil {
		return err
	}
	for _, s := range shares {
		table, ok := g.Tables[compiler.LimitKey(s.Limit)]
		if !ok {
			continue
		}
		key := bpf.ShareKey{Limit: table.ID}
		if s.Source.IsValid() {
			key.Source, key.IPv6 = bpf.AddressOf(s.Source.Masked().Addr()), bpf.Flag[uint32](1, s.Source.Addr().Is6())
		}
		share := bpf.Share{Until: now + uint64(s.For), Multiplier: multiplier(s.Fraction), MultiplierAfter: multiplier(s.Then)}
		if err := m.Shares.Put(&key, &share); err != nil && !errors.Is(err, unix.E2BIG) {
			return err
		}
	}
	return nil
}

// LiveShare is the part of a fleet's rule or capacity limit that this host has now.
type LiveShare struct {
	Limit    policy.LimitID `json:"limit"`
	Fraction float64        `json:"share"`
	Lapsed   bool           `json:"lapsed"` // the fleet has given none lately, so this is the fallback
}

// LiveShares reads them as share_multiplier of shares.h does.
func (m *Maps) LiveShares(g *Generation) (shares []LiveShare, err error) {
	for i, l := range compiler.AllLimits(g.Policy) {
		if !l.Fleet || !compiler.IsSingle(l) {
			continue
		}
		share := bpf.Share{MultiplierAfter: bpf.WholeShare}
		err := m.Shares.Lookup(&bpf.ShareKey{Limit: g.Tables[compiler.LimitKey(g.Limits[i].ID)].ID}, &share)
		if err != nil && !errors.Is(err, ebpf.ErrKeyNotExist) {
			return nil, err
		}
		lapsed := m.clock.Now() >= share.Until
		if lapsed {
			share.Multiplier = share.MultiplierAfter
		}
		shares = append(shares, LiveShare{g.Limits[i].ID, bpf.WholeShare / float64(share.Multiplier), lapsed})
	}
	return shares, nil
}

// sweepShares now and then removes the shares that no longer change anything.
func (m *Maps) sweepShares(g *Generation, now uint64) error {
	if now < m.sharesSwept.Load()+uint64(shareSweepEvery) {
		return nil
	}
	m.sharesSwept.Store(now)
	limits := map[uint32]bool{}
	for _, t := range g.Tables {
		limits[t.ID] = true
	}
	return eachEntry(m.Shares, func(key bpf.ShareKey, share bpf.Share) {
		if !limits[key.Limit] || share.Until <= now && share.MultiplierAfter == bpf.WholeShare {
			_ = m.Shares.Delete(&key) // another process may have been first
		}
	})
}
