package maps

import (
	"fmt"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	"github.com/xdplimit/xdplimit/bpf"
	"github.com/xdplimit/xdplimit/maps/compiler"
	"github.com/xdplimit/xdplimit/policy"
)

// MaxHolds is how many holds there can be at once.
const MaxHolds = bpf.MaxHolds

// StandbyDelay is how long a standby hold waits.
const StandbyDelay = 750 * time.Millisecond

// Hold is a shared bucket that "capacity: auto" puts on one service. See holds.h.
type Hold struct {
	Protocol  int          `json:"protocol,omitempty"` // 0 for any
	Port      uint16       `json:"port,omitempty"`     // 0 for any
	Addresses netip.Prefix `json:"addresses,omitzero"` // of destinations; invalid for any
	SYN       bool         `json:"syn,omitempty"`      // only connection attempts
	Requests  bool         `json:"requests,omitempty"` // and with those, segments that have PSH
	Rate      float64      `json:"rate"`               // packets a second
	Wary      bool         `json:"-"`                  // nothing that the service is sent is learnt as calm
	Standby   bool         `json:"standby,omitempty"`  // it takes effect only if it is not set again for StandbyDelay
}

// Identity leaves out what can change while a hold keeps its debt and its counts.
func (h Hold) Identity() Hold {
	h.Rate, h.Wary = 0, false
	return h
}

// Meets reports whether the hold applies to a packet.
func (h Hold) Meets(f *policy.Flow) bool {
	return (h.Protocol == 0 || h.Protocol == f.Protocol) && (h.Port == 0 || h.Port == f.Port) &&
		(!h.Addresses.IsValid() || h.Addresses.Contains(f.Destination)) &&
		(!h.SYN || f.IsAttempt() || h.Requests && f.TCPFlags&policy.FlagPSH != 0)
}

// LiveHold is a hold in force, with what it has done since it was first set.
type LiveHold struct {
	Hold
	Outcomes
	Overloaded bool `json:"overloaded"` // it refused a packet within the last second
}

func (h Hold) flags() uint32 {
	address := h.Addresses.Addr()
	return bpf.Flag[uint32](bpf.HoldIPv4, !address.Is6()) | bpf.Flag[uint32](bpf.HoldIPv6, !address.Is4()) |
		bpf.Flag[uint32](bpf.HoldSYN, h.SYN) | bpf.Flag[uint32](bpf.HoldRequests, h.Requests) | bpf.Flag[uint32](bpf.HoldWary, h.Wary)
}

func holdIn(raw *bpf.Hold) Hold {
	h := Hold{
		Protocol: int(raw.Protocol), Port: raw.Port, Rate: compiler.HoldRate(&raw.Limit),
		SYN: raw.Flags&bpf.HoldSYN != 0, Requests: raw.Flags&bpf.HoldRequests != 0, Wary: raw.Flags&bpf.HoldWary != 0,
		Standby: raw.From != 0,
	}
	if families := raw.Flags & (bpf.HoldIPv4 | bpf.HoldIPv6); families != bpf.HoldIPv4|bpf.HoldIPv6 {
		h.Addresses = netip.PrefixFrom(raw.To.Addr(families == bpf.HoldIPv6), int(raw.ToLength))
	}
	return h
}

func (h Hold) isIn(raw *bpf.Hold) bool {
	return raw.Flags != 0 && holdIn(raw).Identity() == h.Identity()
}

// SetHolds replaces the holds, until the lease ends. Those that stay keep their
// debts and counts. It needs no lock, but only one process may call it.
func (m *Maps) SetHolds(g *Generation, holds []Hold, lease time.Duration) error {
	if len(holds) > MaxHolds {
		return fmt.Errorf("%d holds are too many: set at most %d", len(holds), MaxHolds)
	}
	counts, err := m.holdCounts()
	if err != nil {
		return err
	}
	return withValue(m.DirectHolds, func(all *bpf.Holds) error {
		now := m.clock.Now()
		for i := range all.Each {
			if raw := &all.Each[i]; now >= all.Until || !slices.ContainsFunc(holds, func(h Hold) bool { return h.isIn(raw) }) {
				atomic.StoreUint32(&raw.Flags, 0)
			}
		}
		for _, h := range holds {
			setHold(all, g, h, counts, now)
		}
		onlyStandby := !slices.ContainsFunc(holds, func(h Hold) bool { return !h.Standby })
		atomic.StoreUint64(&all.From, bpf.Flag(now+uint64(StandbyDelay), onlyStandby))
		atomic.StoreUint64(&all.HasRequests, bpf.Flag[uint64](1, slices.ContainsFunc(holds, func(h Hold) bool { return h.Requests })))
		atomic.StoreUint64(&all.Until, bpf.Flag(now+uint64(lease), len(holds) > 0))
		return nil
	})
}

func setHold(all *bpf.Holds, g *Generation, h Hold, counts [MaxHolds]Outcomes, now uint64) {
	place := slices.IndexFunc(all.Each[:], func(raw bpf.Hold) bool { return h.isIn(&raw) })
	if place < 0 {
		place = slices.IndexFunc(all.Each[:], func(raw bpf.Hold) bool { return raw.Flags == 0 })
		all.Each[place] = bpf.Hold{
			Protocol: uint8(h.Protocol), Port: h.Port,
			Before: bpf.Outcomes{Admitted: counts[place].Admitted, Refused: counts[place].Refused},
		}
		if raw, bits := &all.Each[place], h.Addresses.Bits(); bits >= 0 {
			raw.To, raw.ToLength = bpf.AddressOf(h.Addresses.Addr()), uint8(bits)
			raw.ToMask = bpf.Mask(bits)
		}
	}
	if h.Standby { // it counts from when it was last put off
		all.Each[place].Before = bpf.Outcomes{Admitted: counts[place].Admitted, Refused: counts[place].Refused}
		atomic.StoreUint64(&all.Each[place].From, now+uint64(StandbyDelay))
	}
	// Only the cost and the allowances can differ, and a packet may see any mix of those.
	all.Each[place].Limit = compiler.CompileHold(&g.Setting, place, h.Rate, h.SYN)
	atomic.StoreUint32(&all.Each[place].Flags, h.flags())
}

func (m *Maps) holdCounts() (counts [MaxHolds]Outcomes, err error) {
	var cpus []bpf.CPU
	err = m.Cpus.Lookup(uint32(0), &cpus)
	for _, cpu := range cpus {
		for i, outcomes := range cpu.Holds {
			counts[i] = counts[i].plus(outcomes)
		}
	}
	return counts, err
}

// Holds returns those in force.
func (m *Maps) Holds() (holds []LiveHold, err error) {
	var all bpf.Holds
	if err := m.DirectHolds.Lookup(uint32(0), &all); err != nil || m.clock.Now() >= all.Until || m.clock.Now() < all.From {
		return nil, err
	}
	counts, err := m.holdCounts()
	if err != nil {
		return nil, err
	}
	err = m.withTable(compiler.Table{First: compiler.FirstHoldLine, Lines: MaxHolds}, func(words []uint64) error {
		for i, raw := range all.Each {
			if raw.Flags != 0 && m.clock.Now() >= raw.From {
				holds = append(holds, LiveHold{
					holdIn(&raw),
					Outcomes{counts[i].Admitted - raw.Before.Admitted, counts[i].Refused - raw.Before.Refused},
					m.anyWithinASecond(words[i*bpf.LineWords+bpf.RefusedAtWord:][:1]),
				})
			}
		}
		return nil
	})
	return holds, err
}

// Reception is what one CPU has taken in.
type Reception struct {
	Outcomes // of its ranked packets
	// It took no packet for over half a millisecond so many times, and for so long in all.
	Pauses uint64
	Paused time.Duration
}

// Receptions returns each CPU's.
func (m *Maps) Receptions() ([]Reception, error) {
	var cpus []bpf.CPU
	err := m.Cpus.Lookup(uint32(0), &cpus)
	all := make([]Reception, len(cpus))
	for i, cpu := range cpus {
		all[i].Pauses, all[i].Paused = cpu.Pauses, time.Duration(cpu.Paused)
		for _, outcomes := range cpu.Ranks {
			all[i].Outcomes = all[i].plus(outcomes)
		}
	}
	return all, err
}
