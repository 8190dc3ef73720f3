package maps

import (
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/xdplimit/xdplimit/bpf"
	"github.com/xdplimit/xdplimit/maps/compiler"
)

// MaxHolds is how many holds there can be at once.
const MaxHolds = bpf.MaxHolds

// Hold is a shared bucket that "capacity: auto" puts on one service. See holds.h.
type Hold struct {
	Protocol int     `json:"protocol,omitempty"` // 0 for any
	Port     uint16  `json:"port,omitempty"`     // 0 for any
	SYN      bool    `json:"syn,omitempty"`      // only connection attempts
	Rate     float64 `json:"rate"`               // packets a second
}

// LiveHold is a hold in force, with what it has done since it was first set.
type LiveHold struct {
	Hold
	Outcomes
	Overloaded bool `json:"overloaded"` // it refused a packet within the last second
}

func (h Hold) isIn(raw *bpf.Hold) bool {
	return raw.InUse != 0 && int(raw.Protocol) == h.Protocol && raw.Port == h.Port && (raw.SYN != 0) == h.SYN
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
				atomic.StoreUint32(&raw.InUse, 0)
			}
		}
		for _, h := range holds {
			setHold(all, g, h, counts)
		}
		atomic.StoreUint64(&all.Until, bpf.Flag(now+uint64(lease), len(holds) > 0))
		return nil
	})
}

func setHold(all *bpf.Holds, g *Generation, h Hold, counts [MaxHolds]Outcomes) {
	place := slices.IndexFunc(all.Each[:], func(raw bpf.Hold) bool { return h.isIn(&raw) })
	if place < 0 {
		place = slices.IndexFunc(all.Each[:], func(raw bpf.Hold) bool { return raw.InUse == 0 })
		all.Each[place] = bpf.Hold{
			Protocol: uint8(h.Protocol), Port: h.Port, SYN: bpf.Flag[uint8](1, h.SYN),
			Before: bpf.Outcomes{Admitted: counts[place].Admitted, Refused: counts[place].Refused},
		}
	}
	// Only the cost and the allowances can differ, and a packet may see any mix of those.
	all.Each[place].Limit = compiler.CompileHold(&g.Setting, place, h.Rate)
	atomic.StoreUint32(&all.Each[place].InUse, 1)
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
	if err := m.DirectHolds.Lookup(uint32(0), &all); err != nil || m.clock.Now() >= all.Until {
		return nil, err
	}
	counts, err := m.holdCounts()
	if err != nil {
		return nil, err
	}
	err = m.withTable(compiler.Table{First: compiler.FirstHoldLine, Lines: MaxHolds}, func(words []uint64) error {
		for i, raw := range all.Each {
			if raw.InUse != 0 {
				holds = append(holds, LiveHold{
					Hold{int(raw.Protocol), raw.Port, raw.SYN != 0, compiler.HoldRate(&raw.Limit)},
					Outcomes{counts[i].Admitted - raw.Before.Admitted, counts[i].Refused - raw.Before.Refused},
					m.anyWithinASecond(words[i*bpf.LineWords+bpf.RefusedAtWord:][:1]),
				})
			}
		}
		return nil
	})
	return holds, err
}
